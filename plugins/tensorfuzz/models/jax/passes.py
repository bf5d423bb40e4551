"""Runs a traced JAX model on one shape of batch: plainly, with taps, or backwards."""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from tensorfuzz import Arrays, Decision, Risk, Trace, Visit
from tensorfuzz.models.jax import stepping
from tensorfuzz.models.jax.compiled import Evaluation, Readings, rounded
from tensorfuzz.models.jax.compiling import as_written, jit_quickly, work_of
from tensorfuzz.models.jax.flat import Flat, flatten
from tensorfuzz.models.jax.subject import Subject, Tensors
from tensorfuzz.models.jax.taps import TapPlan, is_float

_RISKS = frozenset({"risks"})
# About a millisecond of unoptimised code. A search is unlikely to repay more compiling for that.
_MOST_UNOPTIMISED_WORK = 500_000


def _traced(function: Callable[[Tensors], Tensors], example: Tensors) -> tuple[Any, list[str]]:
    names = list[str]()

    def listed(*columns: Any) -> list[Any]:
        outputs = function(dict(zip(example, columns, strict=True)))
        names[:] = outputs
        return [jnp.asarray(each) for each in outputs.values()]

    return jax.make_jaxpr(listed)(*example.values()), names


def _is_finite(value: Any) -> bool:
    return not jnp.issubdtype(value.dtype, jnp.inexact) or bool(np.isfinite(value).all())


class Passes:
    """`precision` is a low-precision format, to which every weight and every result is rounded."""

    def __init__(
        self, subject: Subject, example: Tensors, watch_gradients: bool, precision: str | None
    ) -> None:
        self._subject, self._precision, self._watch_gradients = subject, precision, watch_gradients
        self._jaxpr, self._names = _traced(subject.forward, example)
        self._forward = self._whole = flatten(self._jaxpr)
        self._forward_names = self._names
        if watch_gradients:
            self._jaxpr, self._names = _traced(subject.with_gradients, example)
            self._whole = flatten(self._jaxpr)
        self.work = work_of(self._whole)
        self._jit = jit_quickly if self.work <= _MOST_UNOPTIMISED_WORK else jax.jit
        """For the programs that only steer or explain."""
        self._count, self._inputs = len(next(iter(example.values()))), list(example)
        self._decisions: dict[str, Decision] = {}
        self._plans, self._tapped = cache(self._plan), cache(self._tap)
        self._backward = self._jit(self._slopes, static_argnums=0)

    def predict(self, inputs: Tensors) -> dict[str, Any]:
        if self._precision:
            outputs = zip(self._names, self._rounding(self._constants, inputs), strict=True)
            return {
                n: each.astype(self._precision) if is_float(each) else each for n, each in outputs
            }
        if self._is_slow_to_call:
            results = jaxpr_as_fun(self._jaxpr)(*self._ordered(inputs))
            # A lone row that fails is being confirmed, and that needs the function itself.
            if self._count > 1 or all(map(_is_finite, results)):
                return dict(zip(self._names, results, strict=True))
        with jax.disable_jit() if self._subject.eager else nullcontext():
            if not self._watch_gradients:
                return self._subject.forward(inputs)
            outputs = self._differentiating(inputs)
        return {name: outputs[name] for name in self._names}

    def estimate(self, inputs: Tensors) -> dict[str, Any]:
        """Like `predict`, but compiled as one program, and so not true to the last bit."""
        results = self._as_one_program(self._jaxpr.consts, *self._ordered(inputs))
        return dict(zip(self._names, results, strict=True))

    def trace(self, inputs: Tensors, watch: frozenset[str]) -> Trace:
        plans = self._plans(watch)
        readings = (
            jax.device_get(self._tapped(watch)(self._constants, inputs)) if any(plans) else {}
        )
        risks = {
            name: Risk(
                headroom=readings[name][:, 0], reached=readings[name][:, 1] == 0, measure=measure
            )
            for name, measure in plans[0].measures.items()
        }
        return Trace(
            {},
            risks,
            {
                n: replace(d, distances=readings[n])
                for n, d in self._decisions.items()
                if n in readings
            },
        )

    def gradient(
        self, inputs: Tensors, watch: frozenset[str], by_output: Arrays, by_reading: Arrays
    ) -> Arrays:
        """Weights are filled out to one form, since each other form would be compiled again."""
        shapes = self._tapped(watch).eval_shape(self._constants, inputs)
        for_readings = {name: np.zeros(each.shape, np.float32) for name, each in shapes.items()}
        for name in for_readings.keys() & by_reading.keys():
            weights = by_reading[name].reshape(self._count, -1)[:, : shapes[name].shape[1]]
            for_readings[name][:, : weights.shape[1]] = weights
        for_outputs = {
            n: w.astype(np.float32).ravel()
            for n, w in by_output.items()
            if n in self._forward_names
        }
        slopes: Arrays = jax.device_get(
            self._backward(watch, self._constants, inputs, for_outputs, for_readings)
        )
        return slopes

    def explain(self, inputs: Tensors, wanted: Collection[str]) -> dict[str, str]:
        return stepping.find_causes(
            self._whole, self._ordered(inputs), self._names, wanted, self._precision
        )

    def walk(self, inputs: Tensors, visit: Visit | None, as_stored: bool) -> Arrays:
        outputs = stepping.walk(
            self._whole, self._ordered(inputs), visit, self._precision, as_stored
        )
        return dict(zip(self._names, outputs, strict=True))

    def _ordered(self, inputs: Tensors) -> list[Any]:
        return [inputs[name] for name in self._inputs]

    @cached_property
    def _is_slow_to_call(self) -> bool:
        """Outside jit, JAX transforms the function, or compiles its loops, anew on every call.
        Running the jaxpr an operation at a time computes the same, and does neither."""
        if self._subject.eager or self._subject.is_jitted:
            return False
        is_mapped = self._subject.maps and self._count > 1
        return self._watch_gradients or is_mapped or any(op.bodies for op in self._whole.ops)

    @cached_property
    def _as_one_program(self) -> Any:
        return self._jit(as_written(self._jaxpr))

    @cached_property
    def _constants(self) -> Any:
        """Weights go in as arguments, or each program would hold a copy of them."""
        flats = (self._whole, self._forward)
        return [{n: jnp.asarray(c) for n, c in flat.constants.items() if c.ndim} for flat in flats]

    @cached_property
    def _differentiating(self) -> Any:
        function = self._subject.with_gradients
        return jax.jit(function) if self._subject.is_jitted else function

    @cached_property
    def _rounding(self) -> Any:
        plan = TapPlan(self._whole, (), self._precision)
        return jax.jit(
            lambda constants, inputs: self._run(self._whole, plan, constants[0], inputs)[0]
        )

    def _plan(self, watch: frozenset[str]) -> tuple[TapPlan, TapPlan]:
        """A backward pass has risky operations of its own, but it only repeats the decisions."""
        return TapPlan(self._whole, watch & _RISKS, self._precision), TapPlan(
            self._forward, watch - _RISKS, self._precision
        )

    def _tap(self, watch: frozenset[str]) -> Any:
        return self._jit(lambda constants, inputs: self._both(watch, constants, inputs, False)[1])

    def _run(
        self, flat: Flat, plan: TapPlan, constants: Any, inputs: Tensors, guarded: bool = False
    ) -> tuple[list[Any], Readings]:
        evaluation = Evaluation(plan, flat.constants | constants, self._precision, guarded)
        arguments = [rounded(each, self._precision) for each in self._ordered(inputs)]
        results = evaluation.run(flat, arguments, self._count)
        self._decisions |= evaluation.decisions
        return results

    def _both(
        self, watch: frozenset[str], constants: Any, inputs: Tensors, guarded: bool
    ) -> tuple[list[Any], Readings]:
        """XLA computes only once what the two have in common."""
        run = partial(self._run, inputs=inputs, guarded=guarded)
        (_, risks), (outputs, decisions) = map(
            run, (self._whole, self._forward), self._plans(watch), constants
        )
        return outputs, risks | decisions

    def _slopes(
        self,
        watch: frozenset[str],
        constants: Any,
        inputs: Tensors,
        by_output: Arrays,
        by_reading: Arrays,
    ) -> Any:
        def total(floats: Tensors) -> Any:
            outputs, readings = self._both(watch, constants, {**inputs, **floats}, True)
            named = dict(zip(self._forward_names, outputs, strict=True))
            terms = [named[name].ravel() * weight for name, weight in by_output.items()]
            terms += [readings[name] * weight for name, weight in by_reading.items()]
            return sum(
                (each.sum().astype(jnp.float32) for each in terms), jnp.zeros((), jnp.float32)
            )

        return jax.grad(total)({name: each for name, each in inputs.items() if is_float(each)})
