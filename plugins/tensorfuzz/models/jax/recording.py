"""Records the results of a jaxpr, and the gradient that comes back to each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from tensorfuzz import Array, Arrays
from tensorfuzz.models.jax.flat import site_of
from tensorfuzz.models.jax.subject import Tensors
from tensorfuzz.models.jax.taps import is_float
from tensorfuzz.models.numerics.places import place_of
from tensorfuzz.models.numerics.sites import Site
from tensorfuzz.sdk.inspection import Place, Recorded

_CALLS = ("jit", "pjit", "closed_call", "core_call", "remat2", "checkpoint")
_CUSTOM = ("custom_jvp_call", "custom_vjp_call")
_LIBRARY_FORMULAS = re.compile(r"/jax/_src/(scipy|nn|ops|third_party|image)/|/linalg\.py")


class _Held(NamedTuple):
    value: Any
    number: int | None = None
    """It has one if it depends on an input that is differentiated."""


class _Entry(NamedTuple):
    reads: list[int]
    writes: list[_Held]
    pullback: Any
    equation: Any
    site: Site


class Tape:
    """Calls are opened. A custom function or a loop is one entry, with its own backward pass."""

    def __init__(self, closed: Any, inputs: Tensors, wanted: Sequence[str]) -> None:
        self._entries: list[_Entry] = []
        self._wanted, self._count = list(wanted), len(wanted)
        given = [_Held(t, wanted.index(n) if n in wanted else None) for n, t in inputs.items()]
        self._outputs = self._run(closed, given, Site(operation=""))

    def results(self, incoming: Sequence[Array | None]) -> list[Recorded]:
        seeds: dict[int, Any] = {}
        for output, slope in zip(self._outputs, incoming, strict=True):
            if slope is not None and output.number is not None:
                slope = jnp.asarray(slope, output.value.dtype)
                seeds[output.number] = seeds.get(output.number, 0) + slope
        slopes, found = self._backward(seeds), []
        for entry in self._entries:
            special = next(_special(entry.equation, entry.site), (entry.equation, entry.site))
            kind = special[0].primitive.name
            role: Any = "custom" if kind in _CUSTOM and not _is_jaxs(special[0]) else "operation"
            for value, number in entry.writes:
                if not (is_float(value) or value.dtype == bool):
                    continue
                result = Recorded(
                    place=partial(_place, *special),
                    key=entry.site.place,
                    role="stop" if kind == "stop_gradient" else role,
                    value=np.asarray(value),
                )
                if number in slopes:
                    pull = partial(self._pull, number, slopes[number])
                    result = replace(result, incoming=np.asarray(slopes[number]), pull=pull)
                found.append(result)
        return found

    def _pull(self, number: int, incoming: Any) -> Arrays:
        slopes = self._backward({number: incoming})
        return {n: np.asarray(slopes[at]) for at, n in enumerate(self._wanted) if at in slopes}

    def _backward(self, seeds: dict[int, Any]) -> dict[int, Any]:
        slopes = dict(seeds)
        for entry in reversed(self._entries):
            floats = [each for each in entry.writes if each.number is not None]
            if any(each.number in slopes for each in floats):
                incoming = [slopes.get(n or 0, jnp.zeros_like(value)) for value, n in floats]
                for number, slope in zip(entry.reads, entry.pullback(incoming), strict=True):
                    slopes[number] = slopes[number] + slope if number in slopes else slope
        return slopes

    def _run(self, closed: Any, given: Sequence[_Held], around: Site) -> list[_Held]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(jaxpr.invars, given, strict=True))
        values |= zip(jaxpr.constvars, map(_Held, getattr(closed, "consts", ())), strict=True)

        def read(atom: Any) -> _Held:
            is_literal = isinstance(atom, Literal)
            return _Held(jnp.asarray(atom.val, atom.aval.dtype)) if is_literal else values[atom]

        for equation in jaxpr.eqns:
            arguments, site = list(map(read, equation.invars)), site_of(equation, around)
            if equation.primitive.name in _CALLS:
                called = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
                results = self._run(called, arguments, site)
            else:
                results = self._apply(equation, arguments, site)
            values |= zip(equation.outvars, results, strict=True)
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Any, arguments: list[_Held], site: Site) -> list[_Held]:
        live = {at: each.number for at, each in enumerate(arguments) if each.number is not None}

        def call(*varied: Any) -> tuple[list[Any], list[Any]]:
            swapped = dict(zip(live, varied, strict=True))
            given = [swapped.get(at, each.value) for at, each in enumerate(arguments)]
            primitive = equation.primitive
            results = primitive.bind(*given, **primitive.get_bind_params(equation.params))
            results = list(results) if primitive.multiple_results else [results]
            return list(filter(_is_inexact, results)), results

        if not live:
            return [_Held(each) for each in call()[1]]
        _, pullback, results = jax.vjp(call, *(arguments[at].value for at in live), has_aux=True)
        writes = [
            _Held(each, self._count + at if _is_inexact(each) else None)
            for at, each in enumerate(results)
        ]
        self._count += len(writes)
        self._entries.append(_Entry(list(live.values()), writes, pullback, equation, site))
        return writes


def _is_inexact(value: Any) -> bool:
    return bool(jnp.issubdtype(value.dtype, jnp.inexact))


def _special(equation: Any, site: Site) -> Iterator[tuple[Any, Site]]:
    """Yield what has a backward pass of its own: this, or what is in its loop or branches."""
    if equation.primitive.name in (*_CUSTOM, "stop_gradient"):
        yield equation, site
        return
    for jaxpr in jaxprs_in_params(equation.params):
        for each in jaxpr.eqns:
            inner = _special(each, site_of(each, site))
            yield from (found for found in inner if not _is_jaxs(found[0]))


def _is_jaxs(equation: Any) -> bool:
    """Such as the rule of `relu`, or the stop in a softmax."""
    if equation.primitive.name not in _CUSTOM:
        return bool(_library_function(equation))
    source = equation.params["call_jaxpr"].jaxpr.debug_info.func_src_info
    return "/jax/_src/" in Path(source).as_posix()


def _place(equation: Any, site: Site) -> Place:
    if (kind := equation.primitive.name) in _CUSTOM:
        name = equation.params["call_jaxpr"].jaxpr.debug_info.func_name
        site = replace(site, operation=f"the {kind.removesuffix('_call')} rule of {name}")
    return place_of(site, _library_function(equation))


def _library_function(equation: Any) -> str:
    """Name the formula of JAX's own that an operation is part of, if any."""
    traceback = equation.source_info.traceback
    for frame in traceback.frames if traceback else ():
        if _LIBRARY_FORMULAS.search((path := Path(frame.file_name)).as_posix()):
            return f" in JAX's {frame.function_name} ({path.name}:{frame.line_num})"
    return ""
