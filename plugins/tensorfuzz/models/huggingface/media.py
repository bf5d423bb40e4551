"""Runs photos or sound through a transformer, with its own processor."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from tensorfuzz import Arrays, ConfigError, InputSpec, ModelInfo
from tensorfuzz.models.common.processors import fitted_to
from tensorfuzz.models.huggingface.loading import Loaded, quiet
from tensorfuzz.models.huggingface.outputs import STEPS, Part, extremes, holds_values, own_outputs
from tensorfuzz.sdk import row_count

_MASKS = ("attention_mask", "pixel_mask")


class MediaModel:
    def __init__(self, loaded: Loaded, max_new_tokens: int) -> None:
        self._model, self._tokenizer, self._task = model, _, task = (
            loaded.model,
            loaded.tokenizer,
            loaded.task,
        )
        self._max_new_tokens, self.submodules = max_new_tokens, dict(model.named_modules())
        taken = inspect.signature(model.forward).parameters
        exported = (loaded.export and loaded.export.inputs) or {}
        more = [name for name in taken if name in _MASKS or name in exported]
        names = list(dict.fromkeys([model.main_input_name, *more]))
        tensors = ModelInfo(inputs={n: InputSpec(required=n == names[0]) for n in names})
        self._processor, self.most_tokens = fitted_to(tensors, loaded.processor, ""), None
        if loaded.processor is not None and self._processor is None:
            raise ConfigError(f"The model takes {names[0]!r}, which is not text, a photo or sound.")
        # Beside an export it takes tensors too, and both borrow its processor for the same seeds.
        self._is_raw = bool(self._processor) and not loaded.export
        self.takes = self._processor.takes if self._processor and self._is_raw else tensors
        depth = getattr(model.config, "num_hidden_layers", -1) if task != "seq2seq" else -1
        self.layers = [f"hidden_{n}" for n in range(depth + 1)]
        self.precision = str(model.dtype).removeprefix("torch.")
        self.mode = f"Hugging Face {task}, {self.precision}, {model.device}"
        self.diagnostics = (STEPS,) if task in ("seq2seq", "ctc") else ()
        self.summaries = {"ctc": ("text", "state"), "encoder": ("embedding", "pooled")}.get(
            task, ()
        )
        self.values = holds_values(model, task)
        self.vocabularies: dict[str, tuple[str, ...]] = {}

    def feeds(self, inputs: Arrays) -> Iterator[tuple[list[int], dict[str, Any]]]:
        # A `preprocess` function may give photos where the export's gives pixel values.
        is_photo = any(each.ndim == 4 and each.shape[3] == 3 for each in inputs.values())
        is_raw = self._is_raw or is_photo
        arrays = self._processor.process(inputs) if self._processor and is_raw else inputs
        tensors = {n: torch.tensor(c, device=self._model.device) for n, c in arrays.items()}
        fed = {
            n: t.to(self._model.dtype) if t.is_floating_point() else t for n, t in tensors.items()
        }
        yield list(range(row_count(inputs))), fed

    def parts(self, inputs: Arrays, layers: Sequence[str]) -> Iterator[Part]:
        ((rows, fed),) = self.feeds(inputs)
        # A speech model writes for each row alone, since it picks a language and may start again.
        for some in [[at] for at in rows] if self._task == "seq2seq" else [rows]:
            with torch.inference_mode(), quiet():
                outputs = (
                    self._generate({name: each[some] for name, each in fed.items()})
                    if self._task == "seq2seq"
                    else self._read(fed, layers)
                )
            yield some, outputs

    def _read(self, fed: dict[str, Any], layers: Sequence[str]) -> dict[str, Any]:
        result = self._model(**fed, output_hidden_states=bool(layers))
        outputs = own_outputs(result)
        if self._task == "ctc":
            texts = self._tokenizer.batch_decode(result.logits.argmax(dim=-1))
            outputs["text"], outputs["state"] = np.array(texts, "T"), _mean(result.logits)
            outputs[STEPS] = extremes(result.logits.flatten(1))
        elif self._task == "encoder":
            outputs["embedding"] = _mean(result.last_hidden_state)
            if "pooler_output" in outputs:
                outputs["pooled"] = result.pooler_output.flatten(1)
        return outputs | {n: _mean(result.hidden_states[self.layers.index(n)]) for n in layers}

    def _generate(self, fed: dict[str, Any]) -> dict[str, Any]:
        states, steps = list[Any](), list[Any]()
        watched = {
            self._model.get_encoder(): lambda *call: states.append(_mean(call[2][0])),
            # Greedy decoding takes the argmax of NaN without a word, so the text does not show one.
            self._model.get_output_embeddings(): lambda *call: steps.append(
                extremes(call[2].flatten(1))
            ),
        }
        with ExitStack() as hooks:
            for module, hook in watched.items():
                hooks.enter_context(module.register_forward_hook(hook))
            written = self._model.generate(
                **fed, do_sample=False, num_beams=1, max_new_tokens=self._max_new_tokens
            )
        text = self._tokenizer.batch_decode(written, skip_special_tokens=True)
        return {
            "text": np.array(text, "T"),
            "state": states[0],
            STEPS: extremes(torch.cat(steps, 1)),
        }


def _mean(states: Any) -> Any:
    """Average over the patches or frames, or over the sides of a feature map."""
    return states.float().mean(dim=(2, 3) if states.dim() == 4 else 1).to(states.dtype)
