"""Runs text through a transformer: in one pass, or to a reply."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch

from tensorfuzz import Arrays, InputSpec, ModelInfo
from tensorfuzz.models.common.tokenising import TEXT_INPUTS, characters_for
from tensorfuzz.models.huggingface.loading import Loaded
from tensorfuzz.models.huggingface.outputs import STEPS, Part, extremes, holds_values, own_outputs
from tensorfuzz.models.huggingface.sentences import SENTENCE
from tensorfuzz.models.huggingface.tokens import Tokens

_HEAD, _TOKENS = "head_logits", "token_log_probabilities"


class TextModel:
    def __init__(self, loaded: Loaded, max_new_tokens: int) -> None:
        model, tokenizer, task = loaded.model, loaded.tokenizer, loaded.task
        self._model, self._tokenizer, self._task = model, tokenizer, task
        self._max_new_tokens, self.submodules = max_new_tokens, dict(model.named_modules())
        self._tokens = Tokens(loaded, max_new_tokens)
        self.most_tokens = self._tokens.room
        inputs = dict.fromkeys((*TEXT_INPUTS, *self._tokens.names), InputSpec(required=False))
        self.takes = ModelInfo(
            inputs=inputs,
            max_length=characters_for(self._tokens.room) if self._tokens.has_limit else None,
        )
        config = getattr(model.config, "encoder", None) or model.config.get_text_config()
        self.layers = [
            f"hidden_{depth}" for depth in range(getattr(config, "num_hidden_layers", -1) + 1)
        ]
        self.precision = str(model.dtype).removeprefix("torch.")
        self.mode = f"Hugging Face {task}, {self.precision}, {model.device}"
        self._generates = task in ("causal", "seq2seq")
        self._sentence_head = getattr(model, "sentence_head", None)
        self._has_choices = type(model).__name__.endswith("ForMultipleChoice")
        # The export of a sentence model is to pool as the folder says, and in no other way.
        is_pooled = task == "classifier" or (loaded.export and self._sentence_head)
        self.summaries = () if self._generates or is_pooled else ("embedding",)
        self.diagnostics: tuple[str, ...] = (STEPS,) if self._generates else ()
        if task == "forward":
            self.diagnostics += (_HEAD,)
        self.values = holds_values(model, task)

    @cached_property
    def vocabularies(self) -> dict[str, tuple[str, ...]]:
        if not self._generates:
            return {}
        ids = [[number] for number in range(len(self._tokenizer))]
        return {_TOKENS: tuple(self._tokenizer.batch_decode(ids, skip_special_tokens=True))}

    def feeds(self, inputs: Arrays) -> Iterator[tuple[list[int], dict[str, Any]]]:
        """Yield the positions of some rows, and their tensors."""
        for rows, given in self._tokens.batches(inputs):
            yield rows, {name: each.to(self._model.device) for name, each in given.items()}

    def parts(self, inputs: Arrays, layers: Sequence[str]) -> Iterator[Part]:
        for rows, tokens in self.feeds(inputs):
            with torch.inference_mode():
                outputs, states = (
                    self._generate(tokens, _TOKENS in layers)
                    if self._generates
                    else self._read(tokens, bool(layers))
                )
            yield rows, outputs | {n: states[self.layers.index(n)] for n in layers if n != _TOKENS}

    def _read(self, tokens: dict[str, Any], with_layers: bool) -> tuple[dict[str, Any], list[Any]]:
        mask, has_head = tokens["attention_mask"], self._task == "forward"
        if self._has_choices and mask.dim() == 2:  # A text is a question with one choice.
            tokens = {name: each.unsqueeze(1) for name, each in tokens.items()}
        result = self._model(**tokens, output_hidden_states=with_layers or has_head)
        outputs = own_outputs(result)
        every = result.get("hidden_states") or result.get("encoder_hidden_states") or ()
        if has_head:
            ends = [_extremes_of_real(each, mask) for n, each in outputs.items() if "logits" in n]
            outputs[_HEAD] = extremes(torch.cat(ends or [torch.zeros(len(mask), 1)], dim=1))
        if self._sentence_head:
            outputs[SENTENCE] = self._sentence_head(result.last_hidden_state, mask)
        if self.summaries:
            last = result.get("decoder_hidden_states", every)[-1] if has_head else result[0]
            outputs["embedding"] = _mean(last, mask)
        return outputs, [_mean(state, mask) for state in every] if with_layers else []

    def _generate(
        self, tokens: dict[str, Any], with_scores: bool
    ) -> tuple[dict[str, Any], list[Any]]:
        result = self._model.generate(
            **tokens,
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            max_new_tokens=self._max_new_tokens,
            pad_token_id=self._tokens.pad_id,
            output_hidden_states=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        if self._task == "causal":
            states = [state[:, -1] for state in result.hidden_states[0]]
        else:
            states = [
                _mean(each, tokens["attention_mask"]) for each in result.encoder_hidden_states
            ]
        written = result.sequences[:, -len(result.logits) :]
        ends = self._model.generation_config.eos_token_id
        is_end = torch.isin(
            written, torch.tensor(-1 if ends is None else ends, device=written.device)
        )
        live = is_end.cumsum(dim=1) - is_end.long() == 0  # A row that has ended only keeps company.
        texts = [
            self._tokenizer.decode(row[kept], skip_special_tokens=True)
            for row, kept in zip(written, live, strict=True)
        ]
        # Greedy decoding takes the argmax of NaN without a word, so the text does not show one.
        steps = torch.stack(
            [extremes(each, live[:, at]) for at, each in enumerate(result.logits)], dim=1
        )
        steps = torch.nn.functional.pad(steps, (0, 0, 0, self._max_new_tokens - len(result.logits)))
        outputs = {"text": np.array(texts, "T"), "state": states[-1], STEPS: steps}
        if with_scores:  # Each token's best step.
            outputs[_TOKENS] = reduce(
                torch.fmax,
                (
                    torch.where(live[:, at, None], each.float().log_softmax(dim=1), -math.inf)
                    for at, each in enumerate(result.logits)
                ),
            )
        return outputs, states


def _extremes_of_real(logits: Any, mask: Any) -> Any:
    if logits.shape[:2] != mask.shape:
        return logits.reshape(len(mask), -1).float()
    return extremes(logits.reshape(*mask.shape, -1), mask.bool()).flatten(1)


def _mean(states: Any, mask: Any) -> Any:
    """Average over the real tokens. What padding holds, even NaN, stays out."""
    states = states.reshape(len(mask), -1, states.shape[-1])
    # Some models shorten the sequence in their inner layers.
    fits = states.shape[:2] == mask.shape
    real = (mask if fits else torch.ones_like(states[..., 0])).bool().unsqueeze(-1)
    total = torch.where(real, states.float(), 0).sum(dim=1)
    return (total / real.sum(dim=1).clamp(min=1)).to(states.dtype)
