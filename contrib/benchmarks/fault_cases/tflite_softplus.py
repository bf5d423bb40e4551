"""The TFLite converter writes softplus as log(1 + exp(x)), which overflows above 88, where Keras
returns x. The report saw inf; LiteRT 2.4's default interpreter silently sticks at 88.376.

https://github.com/tensorflow/tensorflow/issues/120300
"""

import functools
import pathlib
import tempfile
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

WIDTH = 64
_FOLDER = tempfile.TemporaryDirectory()
_KERNEL = np.random.default_rng(1).normal(0, 0.52, (WIDTH, 4)).astype(np.float32)


def _safe_softplus(x: Any) -> Any:
    return keras.ops.relu(x) + keras.ops.softplus(-keras.ops.abs(x))


@functools.cache
def _models(fixed: bool) -> Any:
    features = keras.Input((WIDTH,), name="features")
    head = keras.layers.Dense(4, _safe_softplus if fixed else "softplus", use_bias=False)
    model = keras.Model(features, head(features))
    head.set_weights([_KERNEL])
    path = pathlib.Path(_FOLDER.name, f"rate_{fixed}.tflite")
    path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    return model, str(path)


def settings(fixed: bool = False) -> dict[str, Any]:
    model, path = _models(fixed)
    features = np.random.default_rng(0).normal(size=(16, WIDTH)).clip(-4, 4).astype(np.float32)
    return {
        "model": path,
        "reference": model,
        "seeds": {"features": features},
        "inputs": {"features": {"range": (-4, 4)}},
    }


def witness() -> dict[str, Any]:
    return {"features": 4 * np.sign(_KERNEL[:, np.abs(_KERNEL).sum(0).argmax()])}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    model, path = _models(fixed)
    lite = Interpreter(path)
    lite.allocate_tensors()
    lite.set_tensor(lite.get_input_details()[0]["index"], row["features"][None])
    lite.invoke()
    converted = lite.get_tensor(lite.get_output_details()[0]["index"])
    return not np.allclose(converted, model(row["features"][None]), rtol=1e-3, atol=1e-3)
