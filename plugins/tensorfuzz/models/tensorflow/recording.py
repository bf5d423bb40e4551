"""Records the results of eager TensorFlow code, and the gradient that comes back to each."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.framework import op_callbacks

from tensorfuzz import Arrays
from tensorfuzz.models.numerics.places import RunningPlaces
from tensorfuzz.models.tensorflow.program import Tensors
from tensorfuzz.sdk.inspection import WEIGHT, Recorded

_ROLES = {"StopGradient": "stop", "PyFunc": "escape", "PyFuncStateless": "escape"}


class Recorder:
    def __init__(self, sources: Tensors, places: RunningPlaces) -> None:
        self._sources, self._places = dict(sources), places
        self._tape = tf.GradientTape(persistent=True, watch_accessed_variables=False)
        self._results: list[tuple[Recorded, Any]] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        op_callbacks.add_op_callback(self._note)
        try:
            with self._tape:
                self._tape.watch(self._sources)
                yield
        finally:
            op_callbacks.remove_op_callback(self._note)

    def results(self, targets: list[Any], weights: list[Any]) -> list[Recorded]:
        floats = [tensor for _, tensor in self._results if tensor.dtype.is_floating]
        slopes = iter(self._tape.gradient(targets, floats, weights) if targets and floats else [])
        found = []
        for result, tensor in self._results:
            if tensor.dtype.is_floating and (slope := next(slopes, None)) is not None:
                slope = tf.convert_to_tensor(slope)
                pull = partial(self._pull, tensor, slope)
                result = replace(result, incoming=np.asarray(slope), pull=pull)
            found.append(result)
        return found

    def _pull(self, tensor: Any, incoming: Any) -> Arrays:
        slopes = self._tape.gradient(tensor, self._sources, incoming)
        found = {n: np.asarray(tf.convert_to_tensor(s)) for n, s in slopes.items() if s is not None}
        return {
            name: each[None] if name.startswith(WEIGHT) else each for name, each in found.items()
        }

    def _note(self, kind: Any, inputs: Any, attrs: Any, outputs: Any, *_: Any, **rest: Any) -> None:
        if rest.get("graph") is not None:
            return
        name = tf.compat.as_str(kind)
        role: Any = _ROLES.get(name, "operation")
        if custom := _custom_function():
            if "grad_fn" not in custom:  # Its forward pass is still running.
                return
            name, role = f"the custom_gradient of {custom['f'].__name__}", "custom"
        key, place = self._places.here(name)
        for tensor in (each for each in outputs if each.dtype.is_floating or each.dtype.is_bool):
            if role == "stop":
                self._watch_stopped(tensor)
            result = Recorded(place=place, key=key, role=role, value=np.asarray(tensor))
            self._results.append((result, tensor))

    def _watch_stopped(self, tensor: Any) -> None:
        """Its gradient shows how much was lost there. `stop_gradient` has paused every tape."""
        is_paused = pywrap_tfe.TFE_Py_TapeSetIsStopped()
        pywrap_tfe.TFE_Py_TapeSetRestartOnThread()
        self._tape.watch(tensor)
        if is_paused:
            pywrap_tfe.TFE_Py_TapeSetStopOnThread()


def _custom_function() -> dict[str, Any] | None:
    """Return the variables of the outermost `tf.custom_gradient` that is running."""
    frame: Any = sys._getframe()
    found = None
    while frame := frame.f_back:
        if frame.f_code.co_name == "_eager_mode_decorator":
            found = frame.f_locals
    return found
