"""Takes out what a model gives at the positions that its mask marks as padding."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays, ModelInfo, Plugin, Processor, hookimpl
from tensorfuzz._text import ATTENTION_MASK

# A vector may be as long as the text by chance, so only its name tells that it goes by token.
_ONE_FOR_EACH_TOKEN = re.compile(r"(?<![a-z])(start|end|tags?)(?![a-z])", re.IGNORECASE)


class Padding(Plugin):
    """Leaves out a model's results at padded positions, where they are compared or summed up."""

    _mask: str = ATTENTION_MASK
    _diagnostics: tuple[str, ...] = ()

    @hookimpl
    def attach(
        self,
        model: ModelInfo,
        options: Mapping[str, Any],
        processor: Processor | None,
        is_paired: bool,
    ) -> bool:
        self._mask = (processor and processor.mask) or ATTENTION_MASK
        self._diagnostics = model.diagnostics
        may_take_mask = model.inputs is None or self._mask in model.inputs
        is_summed_up = bool(model.summaries) and not options["postprocess"]
        return may_take_mask and (is_paired or is_summed_up)

    @hookimpl
    def read(
        self,
        outputs: Arrays,
        inputs: Arrays,
        columns: Arrays,
        layers: tuple[str, ...],
        partners: Mapping[str, str],
    ) -> Arrays:
        # What a decoder gives goes by its own positions.
        if self._mask not in inputs or "decoder_input_ids" in inputs:
            return outputs
        mask = inputs[self._mask]
        # A text has no padding of its own, and the other model may have been given none.
        is_cut = any(each.dtype.kind == "T" for each in columns.values())
        unpadded = {
            name: _without_padding(output, mask, is_cut)
            for name, output in outputs.items()
            if _goes_by_token(output, (name, partners.get(name, "")), mask)
            and name not in (*layers, *self._diagnostics)
        }
        return {**outputs, **unpadded}


def _goes_by_token(output: Array, names: Collection[str], mask: Array) -> bool:
    if output.shape[:2] != mask.shape:
        return False
    return output.ndim > 2 or any(map(_ONE_FOR_EACH_TOKEN.search, names))


def _without_padding(output: Array, mask: Array, is_cut: bool) -> Array:
    """Cut those positions off, or else set them to 0. A row that is all padding stays whole."""
    is_real = (mask != 0) | ~mask.any(axis=1, keepdims=True)
    if is_real.all():
        return output
    if is_cut:
        rows = [row[real] for row, real in zip(output, is_real, strict=True)]
        return np.stack(rows) if len(set(map(len, rows))) == 1 else np.fromiter(rows, object)
    cleared = output.copy()
    cleared[~is_real] = np.zeros((), output.dtype)
    return cleared
