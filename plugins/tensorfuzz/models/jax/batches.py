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

_USUAL_SIZE = 32
_SIZES = (1, 2, 8, _USUAL_SIZE)
# In elements, for one row. So small a model runs 32 rows in the time that it takes to be called.
_MOST_WORK_IF_SMALL = 20_000


def _least_of(sizes: tuple[int, ...], count: int) -> int:
    return next((size for size in sizes if size >= count), 1 << (count - 1).bit_length())


class Batches:
    def __init__(
        self, subject: Subject, watch_gradients: bool, precision: str | None, device: str | None
    ) -> None:
        self._subject, self._watch_gradients, self._precision = subject, watch_gradients, precision
        self._passes: dict[tuple[Any, ...], Passes] = {}
        self.is_small = False
        try:
            self._device = jax.devices(device)[0] if device else None
        except RuntimeError as error:
            raise ConfigError(f"JAX has no device {device!r} here: {error}") from error

    def check(self, row: Arrays) -> None:
        """Raise whatever tracing the model does."""
        with self._padded(row, 1) as (passes, _):
            self.is_small = passes.work <= _MOST_WORK_IF_SMALL

    def predict(self, inputs: Arrays) -> Arrays:
        with self._padded(inputs, size := self._size_for(inputs)) as (passes, tensors):
            outputs = _cut(passes.predict(tensors), inputs, size)
        return attribute_weight_gradients(outputs, inputs, self.predict)

    def estimate(self, inputs: Arrays) -> Arrays:
        with self._padded(inputs, size := self._size_for(inputs)) as (passes, tensors):
            return _cut(passes.estimate(tensors), inputs, size)

    def trace(self, inputs: Arrays, watch: frozenset[str], may_pad: bool) -> Trace:
        """`may_pad`: even a lone row can run among copies of itself."""
        with self._padded(inputs, self._size_for(inputs, may_pad)) as (passes, tensors):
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
        self,
        watch: frozenset[str],
        may_pad: bool,
        inputs: Arrays,
        by_output: Arrays,
        by_reading: Arrays,
    ) -> Arrays:
        lacking = (size := self._size_for(inputs, may_pad)) - row_count(inputs)
        weights = (
            {n: np.pad(w, [(0, lacking), *[(0, 0)] * (w.ndim - 1)]) for n, w in each.items()}
            for each in (by_output, by_reading)
        )
        with self._padded(inputs, size) as (passes, tensors):
            return _cut(passes.gradient(tensors, watch, *weights), inputs, size)

    def explain(self, inputs: Arrays, wanted: Collection[str]) -> dict[str, str]:
        with self._padded(inputs, self._size_for(inputs)) as (passes, tensors):
            return passes.explain(tensors, wanted)

    def walk(self, visit: Visit | None, as_stored: bool, inputs: Arrays) -> Arrays:
        size = _least_of(_SIZES, row_count(inputs))  # A visitor keeps values, so few are copies.
        with self._padded(inputs, size) as (passes, tensors):
            return _cut(passes.walk(tensors, visit, as_stored), inputs, size)

    def _size_for(self, inputs: Arrays, may_pad: bool = False) -> int:
        if not self.is_small:
            return _least_of(_SIZES, row_count(inputs))
        return _least_of((_USUAL_SIZE,) if may_pad else (1, _USUAL_SIZE), row_count(inputs))

    @contextmanager
    def _padded(self, inputs: Arrays, size: int) -> Iterator[tuple[Passes, Tensors]]:
        count, is_float64 = row_count(inputs), self._precision == "float64"
        rows = np.arange(size) % count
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


def _cut(results: Tensors, inputs: Arrays, size: int) -> dict[str, Array]:
    arrays = {name: as_array(name, each) for name, each in results.items()}
    return {n: a[: row_count(inputs)] if a.shape[:1] == (size,) else a for n, a in arrays.items()}
