"""Runs a flat program as JAX code, to be compiled and differentiated with taps in it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from tensorfuzz import Decision
from tensorfuzz.models.jax.flat import Flat, Op
from tensorfuzz.models.jax.taps import TapPlan, is_float, real
from tensorfuzz.models.numerics.decision_log import Tensors
from tensorfuzz.models.numerics.decisions import Decider
from tensorfuzz.models.numerics.edges import reduce_by_row

Readings = dict[str, Any]
"""`(n, branches)` distances by name. A risk has two: its headroom, and 0 if it was reached."""


def rounded(value: Any, precision: str | None) -> Any:
    """The barrier keeps XLA from merging the two conversions away."""
    if precision is None or not is_float(value):
        return value
    return lax.optimization_barrier(jnp.asarray(value).astype(precision)).astype(value.dtype)


def stored(constant: Any, precision: str | None) -> Any:
    """The model is traced in float32, so what it asks of `finfo(x.dtype)` is that format's."""
    if precision is None or not is_float(constant):
        return constant
    full, own, held = jnp.finfo(constant.dtype), jnp.finfo(precision), rounded(constant, precision)
    limits = [(full.max, own.max), (full.min, own.min)]
    if not constant.ndim:
        limits += [(full.tiny, own.tiny), (full.eps, own.eps), (1 - full.eps, 1 - float(own.eps))]
    for theirs, ours in limits:
        held = jnp.where(constant == theirs, float(ours), held)
    return held


class Evaluation:
    def __init__(
        self,
        plan: TapPlan,
        constants: Mapping[str, Any],
        precision: str | None,
        guarded: bool = False,
    ) -> None:
        self._plan, self._precision, self._guarded = plan, precision, guarded
        self._constants = {name: stored(each, precision) for name, each in constants.items()}
        self.decisions: dict[str, Decision] = {}
        """What the readings that are decisions stand for."""

    def run(self, flat: Flat, arguments: Sequence[Any], count: int) -> tuple[list[Any], Readings]:
        values = self._constants | dict(zip(flat.inputs, arguments, strict=True))
        decider, margins = (
            Decider(Tensors(jnp, count, real, None), self._plan.watch),
            dict[str, Any](),
        )
        readings: Readings = {}
        for op in flat.ops:
            given = [values[name] for name in op.reads]
            if op.bodies:
                results, inner = getattr(self, f"_{op.kind}")(op, given, count)
                readings = _nearer(readings, inner)
            else:
                is_guarded = self._guarded and op.operation.limited
                results = op.bind(
                    [_finite_gradient(g) if is_guarded and is_float(g) else g for g in given]
                )
                results = [rounded(each, op.format(self._precision)) for each in results]
            values.update(zip(op.writes, results, strict=True))
            for name, (edge, read) in self._plan.edges.get(op, {}).items():
                distance = edge.distance(jnp, *(real(values[each]) for each in read))
                headroom, reached = reduce_by_row(distance, count, jnp)
                readings[name] = jnp.stack([headroom, jnp.where(reached, 0.0, 1.0)], axis=1)
            if use := self._plan.use(op, given, results, [margins.get(name) for name in op.reads]):
                margins[op.writes[0]] = decider.see(use)
        found = decider.log.decisions()
        self.decisions |= {name: replace(each, distances=None) for name, each in found.items()}  # type: ignore[arg-type]
        return [values[n] for n in flat.outputs], _nearer(
            readings, {n: d.distances for n, d in found.items()}
        )

    def _scan(self, op: Op, given: list[Any], count: int) -> tuple[list[Any], Readings]:
        options, (body,) = op.equation.params, op.bodies
        fixed, carried = options["num_consts"], options["num_carry"]
        inside = options["jaxpr"].in_avals
        takes_rows = options["length"] == count and not any(
            each.shape[:1] == (count,) for each in inside
        )

        def turn(carry: list[Any], sliced: list[Any]) -> tuple[list[Any], Any]:
            results, readings = self.run(
                body, [*given[:fixed], *carry, *sliced], 1 if takes_rows else count
            )
            return results[:carried], (results[carried:], readings)

        carry, (stacked, readings) = lax.scan(
            turn,
            given[fixed : fixed + carried],
            given[fixed + carried :],
            options["length"],
            options["reverse"],
        )
        return [*carry, *stacked], {
            n: each.min(axis=int(takes_rows), initial=math.inf) for n, each in readings.items()
        }

    def _while(self, op: Op, given: list[Any], count: int) -> tuple[list[Any], Readings]:
        (test, body), first = op.bodies, op.equation.params["cond_nconsts"]
        second = first + op.equation.params["body_nconsts"]

        def tested(carry: list[Any], readings: Readings) -> tuple[Any, list[Any], Readings]:
            (goes_on,), own = self.run(test, [*given[:first], *carry], count)
            return goes_on, carry, _nearer(readings, own)

        def turn(state: tuple[Any, list[Any], Readings]) -> tuple[Any, list[Any], Readings]:
            goes_on, carry, readings = state
            results, own = self.run(body, [*given[first:second], *carry], count)
            # Under vmap each row has a condition of its own, and stands still once that is false.
            results = [
                jnp.where(
                    goes_on.reshape(goes_on.shape + (1,) * (new.ndim - goes_on.ndim)), new, old
                )
                if goes_on.ndim
                else new
                for new, old in zip(results, carry, strict=True)
            ]
            return tested(results, _nearer(readings, own))

        goes_on, carry, readings = tested(given[second:], {})
        readings = _nearer(readings, _unvisited(lambda: turn((goes_on, carry, {}))[2]))
        _, carry, readings = lax.while_loop(
            lambda state: state[0].any(), turn, (goes_on, carry, readings)
        )
        return carry, readings

    def _cond(self, op: Op, given: list[Any], count: int) -> tuple[list[Any], Readings]:
        far: Readings = {}
        for body in op.bodies:
            far = _nearer(far, _unvisited(lambda: self.run(body, given[1:], count)[1]))  # noqa: B023

        def branch(body: Flat) -> tuple[list[Any], Readings]:
            results, own = self.run(body, given[1:], count)
            return results, _nearer(far, own)

        results, readings = lax.switch(given[0], [lambda b=body: branch(b) for body in op.bodies])
        return results, readings


def _unvisited(readings: Callable[[], Readings]) -> Readings:
    return {
        n: jnp.full(each.shape, math.inf, each.dtype)
        for n, each in jax.eval_shape(readings).items()
    }


def _nearer(ours: Readings, theirs: Readings) -> Readings:
    shared = {
        n: jnp.minimum(ours[n], each)
        for n, each in theirs.items()
        if n in ours and ours[n].shape == each.shape
    }
    return {n: each.astype(jnp.float32) for n, each in (theirs | ours | shared).items()}


@jax.custom_vjp
def _finite_gradient(value: Any) -> Any:
    """One harmless sqrt(0) would otherwise turn the gradient of every signal into NaN."""
    return value


_finite_gradient.defvjp(
    lambda value: (value, None), lambda _, slope: (jnp.where(jnp.isfinite(slope), slope, 0),)
)
