"""Takes out what a model gives at the positions that its mask marks as padding."""

import re
from collections.abc import Collection

import numpy as np

from tensorfuzz_core.spec.arrays import Array, as_rows

# A vector may be as long as the text by chance, so only its name tells that it goes by token.
_ONE_FOR_EACH_TOKEN = re.compile(r"(?<![a-z])(start|end|tags?)(?![a-z])", re.IGNORECASE)


def goes_by_token(output: Array, names: Collection[str], mask: Array) -> bool:
    if output.shape[:2] != mask.shape:
        return False
    return output.ndim > 2 or any(map(_ONE_FOR_EACH_TOKEN.search, names))


def without_padding(output: Array, mask: Array, is_cut: bool) -> Array:
    """Cut those positions off, or else set them to 0. A row that is all padding stays whole."""
    is_real = (mask != 0) | ~mask.any(axis=1, keepdims=True)
    if is_real.all():
        return output
    if is_cut:
        return as_rows([row[real] for row, real in zip(output, is_real, strict=True)])
    cleared = output.copy()
    cleared[~is_real] = np.zeros((), output.dtype)
    return cleared
