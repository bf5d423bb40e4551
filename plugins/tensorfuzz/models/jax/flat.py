"""A jaxpr as one list of operations, with its calls opened and its tensors named."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice, takewhile
from os.path import join
from typing import Any

import numpy as np
from jax.extend.core import Literal

from tensorfuzz.models.numerics.operations import Operation, find
from tensorfuzz.models.numerics.sites import Line, Site, framework_line, own_line, users_line
from tensorfuzz.sdk import low_precision_format

_CALLS = (
    "jit",
    "pjit",
    "closed_call",
    "core_call",
    "remat2",
    "checkpoint",
    "custom_jvp_call",
    "custom_vjp_call",
)
_BODIES = {"scan": ("jaxpr",), "while": ("cond_jaxpr", "body_jaxpr")}
_UPCASTING = {
    **dict.fromkeys(
        ("mean", "_mean", "var", "_var"), join("jax", "_src", "numpy", "reductions.py")
    ),
    **dict.fromkeys(("_compute_stats", "_normalize"), "normalization.py"),
}
"""JAX's and Flax's functions that take low-precision floats up to float32, each with its file."""
_TRANSFORM = re.compile(r"\w+\(|\)")


@dataclass(frozen=True, eq=False)
class Op:
    equation: Any
    operation: Operation
    reads: list[str]
    writes: list[str]
    site: Site
    bodies: list["Flat"]
    """A scan's body, a while's condition and body, or a cond's branches."""
    call: Hashable
    """The stack of the call that made it. The steps of its derivative have the same."""
    stays_float32: bool = False
    """It is inside a library's function that works in float32, whatever it is given."""

    def format(self, precision: str | None) -> str | None:
        """Return the format that its results are rounded to, in a copy of this precision."""
        return None if self.stays_float32 else precision

    @property
    def kind(self) -> str:
        return str(self.equation.primitive.name)

    def bind(self, arguments: Sequence[Any], in_float32: bool = False) -> list[Any]:
        """`in_float32`: give float32 wherever the operation asks for a low-precision float."""
        primitive, options = self.equation.primitive, dict(self.equation.params)
        for name, value in options.items() if in_float32 else ():
            options[name] = (
                np.dtype("f")
                if isinstance(value, np.dtype) and low_precision_format(value)
                else value
            )
        results = primitive.bind(*arguments, **primitive.get_bind_params(options))
        return list(results) if primitive.multiple_results else [results]


@dataclass(eq=False)
class Flat:
    inputs: list[str]
    constants: dict[str, Any]
    """Those of the whole program, which all its parts share."""
    outputs: list[str] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    def every_op(self) -> Iterator[Op]:
        for op in self.ops:
            for body in op.bodies:
                yield from body.every_op()
            yield op


def flatten(closed: Any) -> Flat:
    return _Flattening().body(closed, Site(operation=""))


class _Flattening:
    def __init__(self) -> None:
        self._names, self._constants = map(str, count()), dict[str, Any]()

    def body(self, closed: Any, around: Site) -> Flat:
        flat = Flat([next(self._names) for _ in closed.jaxpr.invars], self._constants)
        flat.outputs = self._open(closed, flat.inputs, flat.ops, around)
        flat.ops = _with_results_rounded(flat)
        return flat

    def _stored(self, value: Any) -> str:
        self._constants[name := next(self._names)] = value
        return name

    def _open(
        self,
        closed: Any,
        given: Sequence[str],
        ops: list[Op],
        around: Site,
        is_upcast: bool = False,
        outer_call: Hashable = None,
    ) -> list[str]:
        jaxpr = getattr(closed, "jaxpr", closed)
        names = dict(zip(jaxpr.invars, given, strict=True))
        names |= zip(jaxpr.constvars, map(self._stored, getattr(closed, "consts", ())), strict=True)

        def name_of(atom: Any) -> str:
            is_literal = isinstance(atom, Literal)
            return (
                self._stored(np.asarray(atom.val, atom.aval.dtype)) if is_literal else names[atom]
            )

        for equation in jaxpr.eqns:
            kind, options, site = (
                equation.primitive.name,
                equation.params,
                site_of(equation, around),
            )
            reads, call = list(map(name_of, equation.invars)), (outer_call, _call(equation))
            stays_float32 = is_upcast or _is_upcast(equation)
            if kind in _CALLS:
                called = options.get("jaxpr") or options["call_jaxpr"]
                writes = self._open(called, reads, ops, site, stays_float32, call)
            else:
                writes = [next(self._names) for _ in equation.outvars]
                inner = (
                    options["branches"]
                    if kind == "cond"
                    else map(options.get, _BODIES.get(kind, ()))
                )
                if writes:  # What has no result only prints or checks, as the model's own run does.
                    bodies = [self.body(each, site) for each in inner]
                    operation = find("jax", kind)
                    ops.append(
                        Op(equation, operation, reads, writes, site, bodies, call, stays_float32)
                    )
            names |= zip(equation.outvars, writes, strict=True)
        return list(map(name_of, jaxpr.outvars))


def _is_upcast(equation: Any) -> bool:
    """The model is traced in float32, so those casts are not in its jaxpr."""
    traceback = equation.source_info.traceback
    codes = traceback.raw_frames()[0] if traceback else ()
    return any(code.co_filename.endswith(_UPCASTING.get(code.co_name, ())) for code in codes)


def _call(equation: Any) -> Hashable:
    """Return its stack, from the outside in, as far as JAX's rule for its derivative."""
    traceback = equation.source_info.traceback
    frames = list(zip(*traceback.raw_frames(), strict=True)) if traceback else []
    return tuple(takewhile(lambda frame: not _is_rule(frame[0]), reversed(frames)))


def _is_rule(code: Any) -> bool:
    return bool(code.co_name.startswith("process_") and code.co_filename.endswith("ad.py"))


def _with_results_rounded(flat: Flat) -> list[Op]:
    """What leaves such a function is in low precision again."""
    leaving = {
        *flat.outputs,
        *(name for op in flat.ops if not op.stays_float32 for name in op.reads),
    }
    return [replace(op, stays_float32=False) if leaving & {*op.writes} else op for op in flat.ops]


def site_of(equation: Any, around: Site) -> Site:
    """JAX keeps no frames from outside a jitted function, so a library's have the call's line."""
    source, scopes = equation.source_info, str(equation.source_info.name_stack)
    within = "/".join(filter(None, [around.within, *_TRANSFORM.sub("", scopes).split("/")]))
    site = replace(
        around,
        operation=equation.primitive.name,
        within=within or None,
        backward=around.backward or "transpose(" in scopes,
    )
    frames = list(zip(*source.traceback.raw_frames(), strict=True)) if source.traceback else []
    places = [next(islice(code.co_positions(), at // 2, None), [0] * 4) for code, at in frames]
    lines = [
        Line(code.co_filename, place[0] or 0)
        for (code, _), place in zip(frames, places, strict=True)
    ]
    if (line := users_line(lines)) is None:
        return replace(site, framework_line=framework_line(lines) or around.framework_line)
    site = replace(site, framework_line=framework_line(lines))
    own = own_line(lines) or around.caller or around.line
    return replace(
        site, line=line, column=places[lines.index(line)][3], caller=None if own == line else own
    )
