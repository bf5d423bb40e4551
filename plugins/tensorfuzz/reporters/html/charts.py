"""Lays out line charts, for the template to draw as SVG."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tensorfuzz import Array, History
from tensorfuzz.reporters.wording import number

_WIDTH, _HEIGHT = 240, 90
_MOST_POINTS = 1024
_SPEED_SAMPLES = 40


@dataclass(frozen=True, kw_only=True)
class Chart:
    title: str
    lines: Mapping[str, str]
    """SVG points, by the name of the line's style."""
    left: str
    right: str
    bottom: str
    top: str


def chart(
    title: str, x: Array, lines: Mapping[str, Array], from_zero: bool = False
) -> Chart | None:
    """Return None if there is no line to draw."""
    lines = {name: np.asarray(y, float) for name, y in lines.items()}
    finite = np.concatenate([y[np.isfinite(y)] for y in lines.values()])
    if not len(finite) or len(x) < 2 or x[0] == x[-1]:
        return None
    low, high = 0.0 if from_zero else finite.min(), finite.max()
    points = {}
    for name, y in lines.items():
        shown = np.flatnonzero(np.isfinite(y))
        shown = shown[_extremes(y[shown])]
        across = (x[shown] - x[0]) / (x[-1] - x[0]) * _WIDTH
        # Halved, since the distance between two finite numbers may not be finite.
        share = (y[shown] / 2 - low / 2) / (high / 2 - low / 2) if high / 2 > low / 2 else 0.5
        down = np.broadcast_to((1 - share) * _HEIGHT, across.shape)
        points[name] = " ".join(f"{a:.1f},{d:.1f}" for a, d in zip(across, down, strict=True))
    left, right = (f"{end:,.0f}" for end in (x[0], x[-1]))
    return Chart(
        title=title, lines=points, left=left, right=right, bottom=number(low), top=number(high)
    )


def progress(history: History) -> list[Chart]:
    x = history.executions
    # Speed between a few samples, since a single step's is mostly noise.
    sparse = np.unique(np.linspace(0, len(x) - 1, _SPEED_SAMPLES).astype(int))
    with np.errstate(all="ignore"):
        speed = np.diff(x[sparse]) / np.diff(history.seconds[sparse])
    made = [
        chart("Coverage: novel rows so far", x, {"input": history.coverage}, from_zero=True),
        chart("Rows in the corpus", x, {"input": history.corpus_size}, from_zero=True),
        chart("Executions a second", x[sparse], {"input": np.r_[speed[:1], speed]}, from_zero=True),
    ]
    return [each for each in made if each]


def closeness(history: History) -> list[Chart]:
    made = (chart(name, history.executions, {"input": y}) for name, y in history.closeness.items())
    return [each for each in made if each]


def _extremes(values: Array) -> Array:
    """Thin a long line to each stretch's lowest and highest point, so that no spike is lost."""
    positions = np.arange(len(values))
    if len(values) <= _MOST_POINTS:
        return positions
    stretches = np.array_split(positions, _MOST_POINTS // 2)
    return np.unique([s[[values[s].argmin(), values[s].argmax()]] for s in stretches])


def bar(error: float | str) -> float:
    """Return the length, in percent, of a relative error on a scale from a millionth to one."""
    return round(float(np.clip(100 + np.log10(float(error) + 1e-12) * 100 / 6, 0.5, 100)), 1)


def part_of(error: float | str, worst: float | str) -> float:
    """Return the length, in percent, of an error beside the worst. Past 100% all are alike."""
    return round(max(100 * min(float(error), 1) / min(float(worst), 1), 0.5), 1)


def spans(quantiser: Mapping[str, float]) -> list[tuple[float, float]]:
    """Return where its range and then the seeds' values start and how far they go, in percent."""
    ends = np.array(
        [[quantiser["low"], quantiser["high"]], [quantiser["seen_low"], quantiser["seen_high"]]]
    )
    scaled = 100 * (ends - ends.min()) / (np.ptp(ends) or 1)
    return [(round(start, 1), round(max(end - start, 0.5), 1)) for start, end in scaled.tolist()]
