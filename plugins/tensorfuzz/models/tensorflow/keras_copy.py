"""Makes a true low-precision copy of a Keras model. It needs only Keras."""

from collections.abc import Collection, Iterator
from tempfile import TemporaryDirectory
from typing import Any

import keras
import numpy as np


def copy_of(model: Any, precision: str | None, keep: Collection[str] = ()) -> Any:
    """Setting a policy on a built model, or globally, silently leaves it in float32.

    `keep` holds the paths of the layers that stay in float32. "inputs" is the model's own code.
    """
    classes = {type(layer).__name__: type(layer) for layer in _every_layer(model)}
    own = {n: kind for n, kind in classes.items() if not kind.__module__.startswith("keras.")}
    before = keras.config.dtype_policy()
    # For the layers that a subclassed model makes itself, which its config does not list.
    keras.config.set_dtype_policy(precision or before)
    try:
        config = keras.saving.serialize_keras_object(model)
        config = _with_policy(config, precision) if precision else config
        # Any code in it has been loaded already.
        copy = keras.saving.deserialize_keras_object(config, own, safe_mode=False)
        if keep:
            _keep_in_float32(copy, keep)
        with np.errstate(over="ignore"):
            for source, target in zip(_every_layer(model), _every_layer(copy), strict=True):
                _copy_state(source, target)
    finally:
        keras.config.set_dtype_policy(before)
    return copy


def named_layers(model: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for layer in getattr(model, "layers", ()):
        if type(layer).__name__ != "InputLayer":
            yield prefix + layer.name, layer
            yield from named_layers(layer, f"{prefix}{layer.name}/")


def _keep_in_float32(copy: Any, keep: Collection[str]) -> None:
    kept = [each for n, layer in named_layers(copy) if n in keep for each in _every_layer(layer)]
    for layer in ([copy] if "inputs" in keep else []) + kept:
        layer.dtype_policy = "float32"
        for old in (*layer._trainable_variables, *layer._non_trainable_variables):
            if "float" in old.dtype:  # In place, since the layer holds it under names of its own.
                old.__init__("zeros", old.shape, "float32", old.trainable, name=old.name)
    for layer in _every_layer(copy):
        if isinstance(layer, keras.Sequential | keras.Function):  # It only hands values on.
            layer.autocast = False


def _copy_state(source: Any, target: Any) -> None:
    """As saving and loading do. `set_weights` loses vocabularies and a Normalization's mean."""
    store: dict[str, Any] = {}
    source.save_own_variables(store)
    target.load_own_variables(
        {k: np.asarray(v) if hasattr(v, "numpy") else v for k, v in store.items()}
    )
    if hasattr(source, "save_assets"):
        with TemporaryDirectory() as folder:
            source.save_assets(folder)
            target.load_assets(folder)


def _every_layer(model: Any) -> Iterator[Any]:
    yield from model._flatten_layers()  # `layers` leaves out what a custom layer holds.


def _with_policy(config: Any, precision: str) -> Any:
    if isinstance(config, list | tuple):
        return type(config)(_with_policy(each, precision) for each in config)
    # The inputs stay as they are, so that the reference is not given rounded ones.
    if not isinstance(config, dict) or config.get("class_name") == "InputLayer":
        return config
    changed = {key: _with_policy(value, precision) for key, value in config.items()}
    policy = config.get("dtype")
    name = policy.get("config", {}).get("name") if isinstance(policy, dict) else policy
    if "trainable" in config and "float" in str(name):
        changed["dtype"] = precision
    return changed
