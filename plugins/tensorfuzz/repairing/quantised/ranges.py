"""Fits the ranges of a graph's calibrated quantisers to the values that they are given."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz.comparing.ranges import Usage, too_wide, usage_by
from tensorfuzz.comparing.twin.twin import Twin
from tensorfuzz.metrics.thresholds import FEW_CONSTANTS, LEAST_MASK
from tensorfuzz.models.numerics.operations import Role, role_of
from tensorfuzz.models.onnx.expansion import Expansion
from tensorfuzz.repairing.quantised.changes import Change, Kind

_LEAST_MARGIN = 0.05
Pair: TypeAlias = tuple[str, str]
"""The names of a scale and its zero point."""


class Ranges:
    def __init__(self, graph: Any, constants: Mapping[str, Array]) -> None:
        self._constants, scratch = constants, dict(constants)
        self._pairs: dict[str, Pair] = {
            part.output[0]: (part.input[1], part.input[2])
            for node in graph.node
            if node.op_type.startswith("Q")
            for part in Expansion(node, scratch)
            if part.op_type == "QuantizeLinear"
            and len(part.input) == 3
            and "int" in constants.get(part.input[2], np.zeros(0)).dtype.name
            and all(np.size(constants.get(name, ())) == 1 for name in part.input[1:])
        }
        self._ends: dict[Pair, tuple[float, float]] = {}
        self.accounts: dict[str, tuple[str, str]] = {}
        """By a refitted quantiser's result: its node, and what has changed."""

    def refit(self, twin: Twin, rows: Sequence[Arrays], is_coarse: bool) -> bool:
        """Widen those that clip and, if `is_coarse`, shorten those that are far too wide."""
        by_row = [usage_by(twin, [row]) for row in rows]
        usage = _joined(by_row)
        wide = set(too_wide(usage) if is_coarse else ())
        sharing = defaultdict(list)
        for name in (each for each in usage if each in self._pairs):
            sharing[self._pairs[name]].append(name)
        before = dict(self._ends)
        for pair, names in sharing.items():
            if wide.issuperset(names) or any(usage[name].clipped for name in names):
                ends = np.array([_fit(twin, n, by_row, n in wide) for n in names])
                low, high = self._ends[pair] = float(ends[:, 0].min()), float(ends[:, 1].max())
                own = usage[names[0]]
                seen = f"is given [{own.seen_low:.3g}, {own.seen_high:.3g}]"
                covers = f"{seen}, so it now covers [{low:z.3g}, {high:.3g}]"
                self.accounts[names[0]] = own.node, covers
        return any(not np.allclose(ends, before.get(p, np.nan)) for p, ends in self._ends.items())

    def grids(self) -> dict[Pair, tuple[Array, Array]]:
        """Return the new scale and zero point of each that has been refitted."""
        return {pair: self._grid(pair, *ends) for pair, ends in self._ends.items()}

    def _grid(self, pair: Pair, low: float, high: float) -> tuple[Array, Array]:
        scale, zero = (self._constants[name] for name in pair)
        levels = ml_dtypes.iinfo(zero.dtype)  # type: ignore[no-untyped-call]
        if zero == 0 and levels.min < 0:  # Some runtimes take only symmetric ranges.
            return np.full_like(scale, max(-low, high) / levels.max), zero
        spacing = (high - low) / (levels.max - levels.min)
        return np.full_like(scale, spacing), np.full_like(zero, np.rint(levels.min - low / spacing))


def masks_unrounded(twin: Twin, weights: Arrays) -> Iterator[Change]:
    """No range holds both a mask and the scores beside it. Rows without padding hide that."""
    masked = {
        name
        for name, values in weights.items()
        if 0 < values.size <= FEW_CONSTANTS and values.min() <= -LEAST_MASK
    }
    leading = set[str]()
    for name, step in twin.steps.items():
        if "softmax" in step.operation.lower():
            leading.update(step.reads)
        elif role_of(step.operation) is not Role.PRODUCT and not masked.isdisjoint(step.reads):
            masked.add(name)
    # Such a constant may also be the open end of a clip. It is a mask only before a softmax.
    for name, step in reversed(twin.steps.items()):
        if name in masked and name in leading:
            leading.update(step.reads)
            if step.range is not None:
                yield Change(Kind.UNROUNDED, step.node, (name,), "it is given a mask")


def _joined(by_row: Sequence[Mapping[str, Usage]]) -> dict[str, Usage]:
    joined = dict[str, Usage]()
    for name, own in (pair for each in by_row for pair in each.items()):
        joined[name] = joined[name].joined(own) if name in joined else own
    return joined


def _fit(twin: Twin, name: str, by_row: Sequence[dict[str, Usage]], is_too_wide: bool) -> Array:
    uses = [each[name] for each in by_row if name in each]
    sizes = np.abs([(each.seen_low, each.seen_high) for each in uses])
    # The rows are only a sample, so leave as much room again as lies between the median row
    # and the furthest.
    most = sizes.max(axis=0)
    ends = (most + np.maximum(most - np.median(sizes, axis=0), _LEAST_MARGIN * most)) * (-1, 1)
    if not is_too_wide:
        ends = np.array([min(ends[0], uses[0].low), max(ends[1], uses[0].high)])
    # The range may be doing the work of a ReLU or a clip.
    return np.asarray(np.clip(ends, *twin.bounds.get(name, (-np.inf, np.inf))))
