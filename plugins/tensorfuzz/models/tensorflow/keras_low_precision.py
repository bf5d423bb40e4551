"""Checks a low-precision Keras copy, and says what it can keep in float32."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

from tensorfuzz import Narrowing
from tensorfuzz.models.tensorflow import keras_copy
from tensorfuzz.sdk import choose_layers, low_precision_format
from tensorfuzz.sdk.copies import KEPT_INPUTS, check_converted, copy_refusal

_USAGE = '''

def convert(model):
    """Return a {precision} copy of a float32 model.

    Keras does not save the type of a layer that your own class makes. If there are such layers,
    load a saved copy with `convert(keras.saving.load_model(path))`.
    """
    return copy_of(model, {precision!r}, keep={kept!r})
'''


def checked_copy(model: Any, precision: str | None, kept: Sequence[str] = ()) -> Any:
    try:
        copy = keras_copy.copy_of(model, precision, kept)
    except Exception as error:
        raise copy_refusal(precision or "plain", error) from error
    if precision and not kept:
        computing = (
            each
            for each in copy._flatten_layers()
            if each.weights and not hasattr(each, "get_vocabulary")
        )
        check_converted(precision, {each.name: each.compute_dtype for each in computing})
    return copy


def low_precision_copy(model: Any, precision: str, keep: Sequence[str]) -> tuple[Any, Narrowing]:
    layers = {KEPT_INPUTS: 0} | {
        n: _count(each.weights) for n, each in keras_copy.named_layers(model)
    }
    copy = checked_copy(model, precision, kept := choose_layers(keep, layers))
    return copy, Narrowing(
        layers=layers,
        narrow=_count([each for each in copy.weights if low_precision_format(each.dtype)]),
        total=_count(copy.weights),
        code=inspect.getsource(keras_copy) + _USAGE.format(precision=precision, kept=kept),
    )


def _count(weights: Sequence[Any]) -> int:
    return sum(math.prod(each.shape) for each in weights if "float" in each.dtype)
