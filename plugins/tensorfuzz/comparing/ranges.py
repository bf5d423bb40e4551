"""Sets each calibrated range beside the values that its quantiser is given."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays, Context, Step, TensorFuzzError
from tensorfuzz.comparing.twin.intervention import Bounds, Intervention
from tensorfuzz.comparing.twin.twin import Twin
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.errors import Metric
from tensorfuzz.models.numerics.operations import Role, role_of


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What some rows ask of one quantiser."""

    node: str
    low: float
    high: float
    seen_low: float = 0
    seen_high: float = 0
    clipped: float = 0
    """The share of values beyond its range, in the row that has the most."""
    rows_clipped: int = 0

    @property
    def reach(self) -> float:
        """How many times as wide as its range the values are."""
        return (self.seen_high - self.seen_low) / (self.high - self.low)

    @property
    def overshoot(self) -> float:
        return max(self.low - self.seen_low, self.seen_high - self.high) / (self.high - self.low)

    def joined(self, other: "Usage") -> "Usage":
        """Return what these rows and the other's ask of it together."""
        return replace(
            self,
            seen_low=min(self.seen_low, other.seen_low),
            seen_high=max(self.seen_high, other.seen_high),
            clipped=max(self.clipped, other.clipped),
            rows_clipped=self.rows_clipped + other.rows_clipped,
        )

    def __str__(self) -> str:
        given = f"[{self.seen_low:.3g}, {self.seen_high:.3g}]"
        return f"{self.node} covers [{self.low:.3g}, {self.high:.3g}] and is given {given}"


def usage_by(
    twin: Twin, rows: Iterable[Arrays], before: Mapping[str, Usage] | None = None
) -> dict[str, Usage]:
    found = dict(before or {})
    for row in rows if twin.calibrated else ():
        twin.run(row, patch=partial(_note_usage, found))
    return found


def _note_usage(found: dict[str, Usage], step: Step, value: Array) -> Array:
    if step.range is not None and (finite := _unmasked(value[np.isfinite(value)])).size:
        low, high = step.range
        share = float(np.mean((value < low - step.spacing) | (value > high + step.spacing)))
        own = Usage(
            node=step.node,
            low=float(np.min(low)),
            high=float(np.max(high)),
            seen_low=min(0.0, float(finite.min())),
            seen_high=max(0.0, float(finite.max())),
            clipped=share,
            rows_clipped=int(share > 0),
        )
        found[step.name] = found[step.name].joined(own) if step.name in found else own
    return value


def _unmasked(values: Array) -> Array:
    """Leave out a mask: huge negative values, with nothing between them and the rest."""
    if (least := float(values.min(initial=0))) > -thresholds.LEAST_MASK:
        return values
    is_masked = values < least / 2
    is_apart = values[~is_masked].min(initial=0) > least * thresholds.BESIDE_A_MASK
    return values[~is_masked] if is_apart else values


def too_narrow(usage: Mapping[str, Usage]) -> list[str]:
    """Return the quantisers that clip, the worst first."""
    return sorted((n for n in usage if usage[n].clipped), key=lambda n: -usage[n].overshoot)


def too_wide(usage: Mapping[str, Usage]) -> list[str]:
    # A range that was stretched over a mask is infinite, so its reach is 0.
    used = (name for name in usage if usage[name].seen_high > usage[name].seen_low)
    wide = (name for name in used if usage[name].reach < 1 / thresholds.FAR_TOO_WIDE)
    return sorted(wide, key=lambda name: usage[name].reach)


class InputCover(NamedTuple):
    """How the inputs' quantisers fit the ranges that the user stated."""

    uncovered: dict[str, Usage]
    """Those that clip the ends of a stated range, unless that is known to be harmless."""
    unchecked: list[str]
    """A sentence for each that could not be given the ends."""


def input_cover(context: Context, metric: Metric, twin: Twin, seed: Arrays) -> InputCover:
    if not (first := list(_input_quantisers(twin.steps))):
        return InputCover({}, [])
    usage, unchecked = dict[str, Usage](), dict[str, str]()
    corners, has_raised = list(_corners(context, seed)), False
    for row in corners:
        # A walk that raises has still shown what the quantisers before that point are given.
        walk = Intervention(patch=partial(_note_usage, usage))
        try:
            twin.walk(row, walk)
        except TensorFuzzError:
            raise
        except Exception as error:
            has_raised = True
            for name in (each for each in first if each not in walk.steps):
                unchecked[name] = (
                    f"It is not known whether {twin.steps[name].node} covers the stated range, "
                    f"since the model raises {type(error).__name__} at its ends. State a `range` "
                    "that the model can run."
                )
    short = {
        name: own
        for name in first
        if (own := usage.get(name)) and own.overshoot > thresholds.UNCOVERED_SHARE * own.reach
    }
    # Clipping is excused only if every corner has shown that it leaves the output alone.
    if short and not has_raised:
        bounds = forgiving_bounds(twin, short)
        errors = (metric.error(twin.run(row, bounds=bounds), twin.run(row))[0] for row in corners)
        if max(errors) <= thresholds.LARGE_UNCOVERED_ERROR:
            short = {}
    return InputCover(short, list(unchecked.values()))


def forgiving_bounds(twin: Twin, usage: Mapping[str, Usage]) -> Bounds:
    """Return the ranges, widened by the share of the stated one that they may leave out."""
    bounds = {}
    for name, own in usage.items():
        slack = thresholds.UNCOVERED_SHARE * (own.seen_high - own.seen_low)
        floor, cap = twin.bounds.get(name, (-np.inf, np.inf))
        bounds[name] = max(own.low - slack, floor), min(own.high + slack, cap)
    return bounds


def _input_quantisers(steps: Mapping[str, Step]) -> Iterator[str]:
    """Yield those that get the inputs as they are, or only moved and normalised."""
    raw = set[str]()
    for name, step in steps.items():
        if raw.issuperset(each for each in step.reads if each in steps):
            role = role_of(step.operation)
            if step.range is not None and role.keeps_values:
                yield name
            elif step.range is None and role not in (Role.PRODUCT, Role.OTHER):
                raw.add(name)


def _corners(context: Context, seed: Arrays) -> Iterator[Arrays]:
    """Yield a seed with its values at the ends of the stated ranges."""
    columns = {name: context.columns[name] for name in context.stated_ranges}
    ranges = {
        name: column.range
        for name, column in columns.items()
        # Wider whole numbers are most often indices.
        if column.range and (column.dtype.kind == "f" or column.dtype.itemsize == 1)
    }
    rng = np.random.default_rng(0)
    for share_high in (0, 0.5, 1) if ranges else ():
        row = dict(seed)
        for name, (low, high) in ranges.items():
            is_high = rng.random(seed[name].shape) < share_high
            row[name] = np.where(is_high, high, low).astype(seed[name].dtype)
        yield row
