"""Chooses the risky operations and the decisions to watch in a flat program."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from tensorfuzz.metrics.formats import format_of
from tensorfuzz.models.jax.flat import Flat, Op
from tensorfuzz.models.numerics import graphs
from tensorfuzz.models.numerics.decisions import Use
from tensorfuzz.models.numerics.edges import Call, Edge
from tensorfuzz.models.numerics.operations import find

_HANDING_IN = find("jax", "handing in")


def is_float(value: Any) -> bool:
    return bool(jnp.issubdtype(value.dtype, jnp.floating))


def real(value: Any) -> Any:
    array = jnp.abs(value) if jnp.iscomplexobj(value) else jnp.asarray(value)
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


class TapPlan:
    def __init__(self, flat: Flat, watch: Collection[str], precision: str | None) -> None:
        self.watch, self._precision, self._visits = watch, precision, Counter[str]()
        small = {
            n: c for n, c in flat.constants.items() if is_float(c) and c.size <= graphs.LARGEST_MASK
        }
        self._masks = [
            name for name, each in small.items() if np.isinf(np.asarray(each, float)).any()
        ]
        self._fixed = small
        nodes = list(self._nodes(flat))
        self.edges: dict[Op, dict[str, tuple[Edge, list[str]]]] = {}
        for node, edge in (
            graphs.watched_edges(nodes, flat.inputs, self._masks, self._call)
            if "risks" in watch
            else ()
        ):
            name = self._title(node.own, edge)
            self.edges.setdefault(node.own, {})[name] = edge, node.tensors(edge)
        self.measures = {
            n: edge.measure for each in self.edges.values() for n, (edge, _) in each.items()
        }
        deciding = graphs.deciding_nodes(nodes, flat.inputs, watch)
        self._deciding = {
            node.own: (str(node.operation.decision), self._title(node.own)) for node in deciding
        }

    def __bool__(self) -> bool:
        return bool(self.edges or self._deciding)

    def use(
        self, op: Op, given: Sequence[Any], results: Sequence[Any], margins: Sequence[Any]
    ) -> Use | None:
        if op not in self._deciding or not all(
            jnp.issubdtype(each.dtype, jnp.number) or each.dtype == bool for each in given
        ):
            return None
        (role, title), axes = self._deciding[op], op.equation.params.get("axes")
        axis = (
            axes[0]
            if op.kind.startswith("arg")
            else op.equation.params.get("axis", -1)
            if op.kind == "top_k"
            else axes
        )
        return Use(
            role=role,
            site=lambda: title,
            arguments=[given[at] for at in (1, 0, 2)] if op.kind == "clamp" else given,
            results=results,
            margins=margins,
            axis=axis,
            redo=lambda margin: op.bind([margin, *given[1:]])[0],
        )

    def _nodes(self, flat: Flat) -> Iterator[graphs.Node]:
        for op in flat.ops:
            for body in op.bodies:
                yield graphs.Node(_HANDING_IN, op.reads, body.inputs or [""], op)
                yield from self._nodes(body)
            # Of a decomposition's parts, the values go before the vectors.
            writes = op.writes[::-1] if op.kind == "eigh" else op.writes
            yield graphs.Node(op.operation._replace(decision=self._role(op)), op.reads, writes, op)

    def _role(self, op: Op) -> str | None:
        fixed = [self._fixed[name] for name in op.reads if name in self._fixed]
        if op.kind in ("slice", "transpose"):
            return "move"
        if op.kind == "max" and any(not np.any(each) for each in fixed):
            return "activation"
        # JAX's own functions test for NaN and infinity, which is no decision of the model's.
        is_guard = op.kind in ("max", "eq", "ne") and (
            op.reads[0] == op.reads[1] or set(op.reads) & set(self._masks)
        )
        return None if is_guard or op.kind in ("select_n", "cond") else op.operation.decision

    def _title(self, op: Op, edge: Edge | None = None) -> str:
        site = op.site
        place = ", ".join(map(str, filter(None, [site.within, site.caller or site.line])))
        what = f"the gradient of {op.kind}" if site.backward else op.kind
        title = f"{place} ({what})".strip()
        self._visits[title := edge.named(title) if edge else title] += 1
        return title + (f" #{self._visits[title]}" if self._visits[title] > 1 else "")

    def _call(self, node: graphs.Node) -> Call | None:
        equation = node.own.equation
        source, result = equation.invars[0].aval, equation.outvars[0].aval
        if not (is_float(result) or node.operation.kind == "div") or not jnp.issubdtype(
            source.dtype, jnp.number
        ):
            return None
        exponent = equation.params.get("y", self._fixed.get(node.reads[-1]))
        formats = (format_of(self._precision or each.dtype.name) for each in (result, source))
        return Call(next(formats), next(formats), exponent, has_denormals=False)
