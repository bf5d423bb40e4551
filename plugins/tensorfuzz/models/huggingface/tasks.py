"""Runs text through a transformer, to outputs whose shapes do not depend on its length."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tensorfuzz import Array, Arrays, ConfigError
from tensorfuzz.models.torch.tensors import to_numpy


class TextModel:
    def __init__(self, model: Any, tokenizer: Any, task: str, max_new_tokens: int) -> None:
        self._model, self._tokenizer, self._task = model, tokenizer, task
        self._max_new_tokens = max_new_tokens
        config, self.submodules = model.config, dict(model.named_modules())
        self.layers = [f"hidden_{depth}" for depth in range(config.num_hidden_layers + 1)]
        dtype = str(model.dtype).removeprefix("torch.")
        self.mode = f"Hugging Face {task}, {dtype}, {model.device}"
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = tokenizer.pad_token_id
        # A causal model goes on from the last position, so that must hold a real token.
        tokenizer.padding_side = "left" if task == "causal" else "right"
        positions = getattr(config, "max_position_embeddings", None) or 2**16
        self._room = min(positions, tokenizer.model_max_length)
        self._room -= max_new_tokens if task == "causal" else 0
        if self._room < 1:
            raise ConfigError(
                f"max_new_tokens must be less than the model's {positions} positions."
            )

    def predict(self, inputs: Arrays, layers: Sequence[str]) -> dict[str, Array]:
        tokens = {name: each.to(self._model.device) for name, each in self._tokens(inputs).items()}
        with torch.inference_mode():
            if self._task in ("causal", "seq2seq"):
                outputs, states = self._generate(tokens)
            else:
                result = self._model(**tokens, output_hidden_states=True)
                every = result.get("hidden_states") or result["encoder_hidden_states"]
                states = [_mean(state, tokens["attention_mask"]) for state in every]
                if self._task == "classifier":
                    outputs = {"logits": result.logits}
                else:
                    outputs = {
                        "embedding": _mean(result.last_hidden_state, tokens["attention_mask"])
                    }
        outputs |= {name: states[self.layers.index(name)] for name in layers}
        return {name: to_numpy(output) for name, output in outputs.items()}

    def _tokens(self, inputs: Arrays) -> dict[str, Any]:
        given = inputs.get("input_ids", inputs.get("text"))
        if given is not None and given.dtype.kind in "iu" and given.ndim == 2:
            mask = inputs.get("attention_mask", np.ones_like(given))
            arrays = {"input_ids": given, "attention_mask": mask}
            return {name: torch.tensor(each.astype(np.int64)) for name, each in arrays.items()}
        if given is None or given.dtype.kind != "T" or given.ndim != 1:
            raise ConfigError("A Hugging Face model takes a text, or token ids, in each row.")
        tokenizer = self._tokenizer
        rows = tokenizer(given.tolist(), truncation=True, max_length=self._room)["input_ids"]
        # A text of no tokens starts from the token that begins a text.
        start = tokenizer.pad_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        padded = tokenizer.pad(
            {"input_ids": [row or [start] for row in rows]},
            return_attention_mask=True,
            return_tensors="pt",
            verbose=False,
        )
        return dict(padded)

    def _generate(self, tokens: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
        result = self._model.generate(
            **tokens,
            do_sample=False,
            num_beams=1,
            max_new_tokens=self._max_new_tokens,
            pad_token_id=self._tokenizer.pad_token_id,
            output_hidden_states=True,
            return_dict_in_generate=True,
        )
        if self._task == "causal":
            written = result.sequences[:, tokens["input_ids"].shape[1] :]
            states = [state[:, -1] for state in result.hidden_states[0]]
        else:
            written = result.sequences
            states = [
                _mean(each, tokens["attention_mask"]) for each in result.encoder_hidden_states
            ]
        texts = self._tokenizer.batch_decode(written, skip_special_tokens=True)
        return {"text": np.array(texts, "T"), "state": states[-1]}, states


def _mean(states: Any, mask: Any) -> Any:
    """Average over the real tokens. What padding holds, even NaN, stays out."""
    real = mask.bool().unsqueeze(-1)
    total = torch.where(real, states.float(), 0).sum(dim=1)
    return (total / real.sum(dim=1).clamp(min=1)).to(states.dtype)
