"""Pads batches to a few sizes, since JAX compiles its programs again for each."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorfuzz import Array, Arrays, ConfigError, Risk, Trace, Visit
from tensorfuzz.models.common.weight_gradients import attribute_weight_gradients
from tensorfuzz.models.jax.passes import Passes
from tensorfuzz.models.jax.subject import Subject, Tensors
from tensorfuzz.models.numerics.epsilons import epsilons_of, own_type
from tensorfuzz.sdk import as_array, low_precision_format, row_count

_SMALL_SIZES = (1, 2, 8, 32)


def _size_for(count: int) -> int:
    return next((size for size in _SMALL_SIZES if size >= count), 1 << (count - 1).bit_length())


class Batches:
    def __init__(
        self, subject: Subject, watch_gradients: bool, precision: str | None, device: str | None
    ) -> None:
        self._subject, self._watch_gradients, self._precision = subject, watch_gradients, precision
        self._passes: dict[tuple[Any, ...], Passes] = {}
        try:
            self._device = jax.devices(device)[0] if device else None
        except RuntimeError as error:
            raise ConfigError(f"JAX has no device {device!r} here: {error}") from error

    def check(self, inputs: Arrays) -> None:
        """Raise whatever tracing the model does."""
        with self._padded(inputs):
            pass

    def predict(self, inputs: Arrays) -> Arrays:
        with self._padded(inputs) as (passes, tensors):
            outputs = _cut({n: as_array(n, o) for n, o in passes.predict(tensors).items()}, inputs)
        return attribute_weight_gradients(outputs, inputs, self.predict)

    def trace(self, inputs: Arrays, watch: frozenset[str]) -> Trace:
        with self._padded(inputs) as (passes, tensors):
            trace, rows = passes.trace(tensors, watch), slice(row_count(inputs))
        risks = {
            n: Risk(headroom=r.headroom[rows], reached=r.reached[rows], measure=r.measure)
            for n, r in trace.risks.items()
        }
        return Trace(
            {},
            risks,
            {n: replace(d, distances=d.distances[rows]) for n, d in trace.decisions.items()},
        )

    def gradient(
        self, watch: frozenset[str], inputs: Arrays, by_output: Arrays, by_reading: Arrays
    ) -> Arrays:
        lacking = _size_for(count := row_count(inputs)) - count
        weights = (
            {n: np.pad(w, [(0, lacking), *[(0, 0)] * (w.ndim - 1)]) for n, w in each.items()}
            for each in (by_output, by_reading)
        )
        with self._padded(inputs) as (passes, tensors):
            return _cut(passes.gradient(tensors, watch, *weights), inputs)

    def explain(self, inputs: Arrays, wanted: Collection[str]) -> dict[str, str]:
        with self._padded(inputs) as (passes, tensors):
            return passes.explain(tensors, wanted)

    def walk(self, visit: Visit | None, as_stored: bool, inputs: Arrays) -> Arrays:
        with self._padded(inputs) as (passes, tensors):
            return _cut(passes.walk(tensors, visit, as_stored), inputs)

    @contextmanager
    def _padded(self, inputs: Arrays) -> Iterator[tuple[Passes, Tensors]]:
        count, is_float64 = row_count(inputs), self._precision == "float64"
        rows = np.arange(_size_for(count)) % count
        own = own_type(inputs) if jax.config.jax_enable_x64 else "float32"
        with (
            jax.default_device(self._device),
            jax.enable_x64(is_float64 or jax.config.jax_enable_x64),
            epsilons_of(own) if is_float64 else nullcontext(),
        ):
            tensors = {
                n: jnp.asarray(c[rows], "float64" if is_float64 and c.dtype.kind == "f" else None)
                for n, c in inputs.items()
            }
            if (key := tuple(each.shape for each in tensors.values())) not in self._passes:
                self._passes[key] = Passes(
                    self._subject,
                    tensors,
                    self._watch_gradients,
                    low_precision_format(self._precision),
                )
            yield self._passes[key], tensors


def _cut(columns: Arrays, inputs: Arrays) -> dict[str, Array]:
    size = _size_for(count := row_count(inputs))
    return {
        name: each[:count] if each.shape[:1] == (size,) else each for name, each in columns.items()
    }
