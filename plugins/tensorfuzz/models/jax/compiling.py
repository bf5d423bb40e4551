"""Keeps down the time spent compiling, which for a small function is nearly all of a run."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Literal

from tensorfuzz.models.jax.flat import Flat

# Together these compile five times as fast. The code is slower, and rounds a little otherwise.
_UNOPTIMISED = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_use_fusion_emitters": False,
}
_TURNS_OF_A_WHILE = 32


def work_of(flat: Flat) -> int:
    """Return about how many elements a program reads and writes."""
    total = 0
    for op in flat.ops:
        tensors = (*op.equation.invars, *op.equation.outvars)
        turns = op.equation.params.get("length", _TURNS_OF_A_WHILE if op.kind == "while" else 1)
        total += sum(math.prod(getattr(each.aval, "shape", ())) for each in tensors)
        total += sum(turns * work_of(body) for body in op.bodies)
    return total


def jit_quickly(function: Callable[..., Any], **options: Any) -> Any:
    """Like `jax.jit`, for a program whose results need not be the model's own to the last bit."""
    return jax.jit(function, compiler_options=_known_options(), **options)


@cache
def _known_options() -> dict[str, Any]:
    """XLA's options come and go with its versions, and it refuses one that it does not know."""
    names = list(_UNOPTIMISED)
    while names:
        options = {name: _UNOPTIMISED[name] for name in names}
        try:
            jax.jit(lambda x: x, compiler_options=options).lower(np.float32(0)).compile()
        except jax.errors.JaxRuntimeError:
            names.pop()
        else:
            return options
    return {}


def as_written(closed: Any) -> Callable[..., list[Any]]:
    """Return a jaxpr as a function that XLA may compile, but cannot rewrite across its steps."""
    jaxpr = closed.jaxpr

    def run(constants: Sequence[Any], *arguments: Any) -> list[Any]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atom: Any) -> Any:
            if isinstance(atom, Literal):
                return lax.optimization_barrier(np.asarray(atom.val, atom.aval.dtype))
            return values[atom]

        for equation in jaxpr.eqns:
            primitive = equation.primitive
            options = primitive.get_bind_params(equation.params)
            results = primitive.bind(*map(read, equation.invars), **options)
            results = results if primitive.multiple_results else [results]
            values.update(zip(equation.outvars, lax.optimization_barrier(results), strict=True))
        return list(map(read, jaxpr.outvars))

    return run
