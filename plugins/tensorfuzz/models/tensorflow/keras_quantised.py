"""Makes the layers that Keras has quantised compute in floats, for a walk to be traced."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorfuzz import Array
from tensorfuzz.models.tensorflow.quantisers import marked_as_rounded
from tensorfuzz.models.tensorflow.state import overridden


@contextmanager
def in_floats(model: Any) -> Iterator[dict[Any, Array]]:
    """Give the spacing of each variable that stands for a quantised weight, by its `ref()`."""
    spacings = {}
    with ExitStack() as stack:
        for layer in (each for each in model._flatten_layers() if each.quantization_mode):
            view = layer._quantized_weight()
            if view is None or not getattr(layer, "tie_weights", True):
                mode = layer.quantization_mode
                raise NotImplementedError(f"its {mode} layer {layer.name!r} has no float form here")
            values = np.asarray(view.dequantize("float32"))
            weight = tf.Variable(values, trainable=False, name=view.codes.path)
            spacings[weight.ref()] = np.abs(_a_level_up(view) - values)
            call = partial(_call, layer, weight)
            stack.enter_context(overridden(layer, quantized_call=call))
        yield spacings


def _a_level_up(view: Any) -> Array:
    def unpack(codes: Any) -> Any:
        return keras.ops.cast(view.layout.unpack(codes), "float32") + 1

    other = copy.copy(view)
    other.layout = SimpleNamespace(unpack=unpack)
    return np.asarray(other.dequantize("float32"))


def _call(layer: Any, weight: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
    """The layer's own float code, on the numbers that its codes stand for."""
    quantiser = getattr(layer, "inputs_quantizer", None)
    if quantiser and not isinstance(quantiser, keras.quantizers.AbsMaxQuantizer):
        raise NotImplementedError(f"its {type(quantiser).__name__} has no float form here")
    is_table = isinstance(layer, keras.layers.Embedding)
    if quantiser and (not is_table or any(arguments) or options.get("reverse")):
        axis = -1 if is_table else layer._quantization_geometry().inputs_quantization_axis
        axes = np.atleast_1d(quantiser.axis if axis is None else axis).tolist()
        inputs = marked_as_rounded(inputs, axes, quantiser.value_range[1])
    held = {"_embeddings" if is_table else "_kernel": tf.cast(weight, layer.compute_dtype)}
    with overridden(layer, _quantized_weight=lambda: None, **held):
        return layer.call(inputs, *arguments, **options)
