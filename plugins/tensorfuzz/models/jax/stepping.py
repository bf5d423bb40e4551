"""Runs a flat program an operation at a time: to find a NaN's cause, or for a walk."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from tensorfuzz import Array, Step, Visit
from tensorfuzz.models.jax.compiled import rounded, stored
from tensorfuzz.models.jax.derivatives import derivatives
from tensorfuzz.models.jax.flat import Flat, Op
from tensorfuzz.models.jax.taps import is_float
from tensorfuzz.models.numerics.provenance import Forward, Provenance, Value, is_finite, spread
from tensorfuzz.sdk import low_precision_format


class Held(NamedTuple):
    value: Any
    label: Any = None


class Stepper:
    """`merged` gives the label of a tensor that a loop has cut up or stacked."""

    def __init__(
        self,
        run_op: Callable[[Op, list[Held]], list[Held]],
        merged: Callable[[Iterable[Any]], Any],
        precision: str | None,
    ) -> None:
        self._run_op, self._merged, self._precision = run_op, merged, precision

    def start(self, flat: Flat, arguments: Sequence[Any]) -> list[Held]:
        self._constants = {n: Held(stored(c, self._precision)) for n, c in flat.constants.items()}
        return self._run(flat, [Held(each) for each in arguments])

    def _run(self, flat: Flat, arguments: Sequence[Held]) -> list[Held]:
        values = self._constants | dict(zip(flat.inputs, arguments, strict=True))
        for op in flat.ops:
            given = [values[name] for name in op.reads]
            run = getattr(self, f"_{op.kind}") if op.bodies else self._run_op
            values.update(zip(op.writes, run(op, given), strict=True))
        return [values[name] for name in flat.outputs]

    def _cond(self, op: Op, given: list[Held]) -> list[Held]:
        return self._run(op.bodies[int(given[0].value)], given[1:])

    def _while(self, op: Op, given: list[Held]) -> list[Held]:
        (test, body), first = op.bodies, op.equation.params["cond_nconsts"]
        carry = given[(second := first + op.equation.params["body_nconsts"]) :]
        while (goes_on := np.asarray(self._run(test, given[:first] + carry)[0].value)).any():
            results = self._run(body, given[first:second] + carry)
            carry = (
                results
                if goes_on.all()
                else [
                    Held(
                        jnp.where(goes_on.T, new.value.T, old.value.T).T,
                        self._merged([new.label, old.label]),
                    )
                    for new, old in zip(results, carry, strict=True)
                ]
            )
        return carry

    def _scan(self, op: Op, given: list[Held]) -> list[Held]:
        options = op.equation.params
        if not options["length"]:
            return self._run_op(op, given)
        fixed, carried, order = (
            options["num_consts"],
            options["num_carry"],
            -1 if options["reverse"] else 1,
        )
        carry, turns = given[fixed : fixed + carried], []
        for at in range(options["length"])[::order]:
            sliced = [
                Held(each.value[at], self._merged([each.label]))
                for each in given[fixed + carried :]
            ]
            results = self._run(op.bodies[0], given[:fixed] + carry + sliced)
            carry = results[:carried]
            turns.append(results[carried:])
        return carry + [
            Held(
                jnp.stack([each.value for each in parts]),
                self._merged(each.label for each in parts),
            )
            for parts in zip(*turns[::order], strict=True)
        ]


def find_causes(
    flat: Flat,
    arguments: Sequence[Any],
    names: Sequence[str],
    wanted: Collection[str],
    precision: str | None,
) -> dict[str, str]:
    provenance, given_to = Provenance(), dict[Op, list[Held]]()
    own = [
        each
        for each, name in zip(flat.outputs, names, strict=True)
        if not name.startswith("gradient/")
    ]
    sources = derivatives(flat, own) if len(own) < len(names) else {}

    def forward(op: Op) -> Forward | None:
        if not (source := sources[op]) or source not in given_to:
            return None
        return Forward(source.kind, source.operation, [value(g).array for g in given_to[source]])

    def value(held: Held) -> Value:
        if not jnp.issubdtype(held.value.dtype, jnp.inexact):
            return Value(np.zeros((), int))
        array = np.asarray(held.value)
        shown = "float16" if precision == "float16" and is_float(array) else array.dtype.name
        return Value(array.astype("float32" if shown == "bfloat16" else shown), held.label or {})

    def run_op(op: Op, given: list[Held]) -> list[Held]:
        given_to[op], in_gradient = given, partial(forward, op) if op in sources else None
        results = [
            Held(rounded(each, op.format(precision)))
            for each in op.bind([each.value for each in given])
        ]
        return [
            each
            if is_finite(array := value(each).array)
            else each._replace(
                label=provenance.step(
                    op.operation, op.site, [*map(value, given)], array, in_gradient
                )
            )
            for each in results
        ]

    stepper = Stepper(run_op, lambda labels: spread(filter(None, labels)), precision)
    outputs = stepper.start(flat, [rounded(each, precision) for each in arguments])
    return provenance.causes(dict(zip(names, map(value, outputs), strict=True)), wanted)


def walk(
    flat: Flat,
    arguments: Sequence[Any],
    visit: Visit | None,
    precision: str | None,
    as_stored: bool,
) -> list[Array]:
    if any(op.kind == "bitcast_convert_type" and _has_half_floats(op) for op in flat.every_op()):
        raise NotImplementedError("it reads the bits of a low-precision float")
    visits = Counter[str]()

    def merged(labels: Iterable[Any]) -> tuple[str, ...]:
        return tuple({name: 0 for label in labels for name in label or ()})

    def shown(op: Op, result: Any, reads: tuple[str, ...]) -> Held:
        own = low_precision_format(op.equation.outvars[0].aval.dtype)
        only_moves = op.operation.decision == "move" or (
            op.operation.decision == "cast" and not own
        )
        if not (visit and is_float(result)) or only_moves:
            return Held(result, reads)
        line = op.site.caller or op.site.line
        node = f"{op.kind} at {line}" if line else op.kind
        visits[node] += 1
        step = Step(
            name=f"{node} #{visits[node]}",
            node=node,
            operation=op.kind,
            layer=op.site.within,
            reads=reads,
            format=own or op.format(precision),
        )
        return Held(jnp.asarray(visit(step, np.asarray(result)), result.dtype), (step.name,))

    def run_op(op: Op, given: list[Held]) -> list[Held]:
        reads = merged(each.label for each in given)
        results = op.bind([_upcast(each.value) for each in given], in_float32=True)
        return [shown(op, each, reads) for each in results]

    outputs = Stepper(run_op, merged, precision if as_stored else None).start(flat, arguments)
    return [np.asarray(_upcast(each.value)) for each in outputs]


def _has_half_floats(op: Op) -> bool:
    return any(
        low_precision_format(each.aval.dtype)
        for each in (*op.equation.invars, *op.equation.outvars)
    )


def _upcast(value: Any) -> Any:
    return (
        jnp.asarray(value, jnp.float32)
        if low_precision_format(getattr(value, "dtype", None))
        else value
    )
