"""Tells from the seeds whether a model is a detector, and which outputs hold what.

Results whose position has a meaning, such as one box for each anchor, must not pass for a set. So
their number must vary with the input's values, or they must be sorted by a score.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorfuzz import Array, Arrays, Context
from tensorfuzz._outputs import BOX_WIDTHS
from tensorfuzz.metrics import thresholds

_BOXES = re.compile("box|det", re.IGNORECASE)
_SCORES = re.compile("score|conf|prob", re.IGNORECASE)
_COUNTS = re.compile("num|count|valid", re.IGNORECASE)
_CORNERS = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class DetectionLayout:
    names: tuple[str, ...]
    """The outputs that have a line for each detection."""
    boxes: str
    width: int
    """Of a line of `boxes`."""
    identifying: tuple[str, ...] = ()
    """Those that detections are matched by. A mask, for one, is too large."""
    score: tuple[str, int] | None = None
    """Its output, and its position in a line."""
    sizes: Mapping[str, Array]
    """The usual size of each output's values or, if the boxes hold more, of each of their parts."""
    score_range: float = 1
    weak: float = 0
    """The threshold is taken to lie below this score."""
    limit: int | None = None
    """The most detections that it gives, if the seeds show that."""

    def tables(self, row: Arrays) -> dict[str, Array] | None:
        """Return one row's detections without any padding, or None if the shapes do not fit."""
        count, rest = divmod(row[self.boxes].size, self.width)
        if rest or any(row[n].size % count if count else row[n].size for n in self.names):
            return None
        if not count:
            return {n: row[n].reshape(0, self.width if n == self.boxes else 1) for n in self.names}
        tables = {name: row[name].reshape(count, -1) for name in self.names}
        corners = tables[self.boxes][:, :_CORNERS]
        is_padding = (corners == corners[:, :1]).all(axis=1) & (corners[:, 0] <= 0)
        if self.score:
            is_padding &= self.scores(tables) <= 0
        return {name: table[~is_padding] for name, table in tables.items()}

    def scores(self, tables: Arrays) -> Array:
        if self.score is None:
            return np.ones(len(tables[self.boxes]))
        return tables[self.score[0]][:, self.score[1]].astype(float)


def find_layout(context: Context, names: Collection[str]) -> DetectionLayout | None:
    """Return None unless the reference's outputs of these names hold detections."""
    usual = context.seed_reference or {}
    candidates = [name for name in names if _may_be_boxes(usual[name])]
    # A text's count of tokens varies too, but each token's result has its place.
    takes_text = any(
        column.dtype.kind == "T" and column.mutated for column in context.columns.values()
    )
    if not candidates or takes_text or context.bench is None:
        return None
    seeds = list(context.bench.seeds.values())
    rows = [{name: reference[name][0] for name in names} for _, _, reference in seeds]
    input_shapes = [tuple(column.shape for column in inputs.values()) for inputs, _, _ in seeds]
    for boxes in sorted(candidates, key=lambda name: not _BOXES.search(name)):
        bare = _around(boxes, rows)
        tables = [table for row in rows if (table := bare.tables(row)) is not None]
        if len(tables) < len(rows):
            continue
        counts = defaultdict(set)
        for shapes, row in zip(input_shapes, rows, strict=True):
            counts[shapes].add(row[boxes].size)
        varies = any(len(each) > 1 or each == {0} for each in counts.values())
        score, is_sorted = _score(bare, tables)
        if varies or is_sorted:
            return _measured(replace(bare, score=score), rows)
    return None


def _may_be_boxes(output: Array) -> bool:
    is_table = output.ndim == 3 or (output.ndim == 4 and output.shape[1] == 1)
    return is_table and output.dtype.kind == "f" and output.shape[-1] in BOX_WIDTHS


def _around(boxes: str, rows: Sequence[Arrays]) -> DetectionLayout:
    def goes_with_boxes(name: str) -> bool:
        leading = ((row[name], row[boxes].shape[:-1]) for row in rows)
        return all(each.shape[: len(shape)] == shape for each, shape in leading)

    names = tuple(n for n in rows[0] if n == boxes or (goes_with_boxes(n) and not _COUNTS.match(n)))
    rank = rows[0][boxes].ndim - 1
    widths = {n: max(np.prod(row[n].shape[rank:]) for row in rows) for n in names}
    return DetectionLayout(
        names=names,
        boxes=boxes,
        width=rows[0][boxes].shape[-1],
        identifying=tuple(name for name in names if widths[name] <= max(BOX_WIDTHS)),
        sizes={},
    )


def _score(
    layout: DetectionLayout, tables: Sequence[Arrays]
) -> tuple[tuple[str, int] | None, bool]:
    """Return where the scores are, and whether the detections are surely sorted by them."""
    filled = [each for each in tables if len(each[layout.boxes])]
    places = [(layout.boxes, at) for at in range(_CORNERS, layout.width)]
    places += [(n, 0) for n in layout.names if all(each[n].shape[1] == 1 for each in filled)]
    ranked = []
    for name, at in (each for each in places if tables[0][each[0]].dtype.kind == "f"):
        columns = [each[name][:, at].astype(float) for each in filled]
        values = np.concatenate([np.zeros(0), *columns])
        is_share = ((values >= 0) & (values <= 1)).all() and (values % 1).any()
        if _SCORES.search(name) or is_share:
            falls = np.concatenate([np.zeros(0), *(-np.diff(each) for each in columns)])
            is_named = bool(_SCORES.search(name) or _BOXES.search(layout.boxes))
            is_sure = (falls > 0).sum() >= thresholds.FALLS_IF_SORTED or (
                is_named and ((falls > 0).any() or not len(falls))
            )
            ranked.append((bool(is_sure and (falls >= 0).all()), (name, at)))
    is_sorted, place = max(ranked, key=lambda each: each[0], default=(False, None))
    return place, is_sorted


def _measured(layout: DetectionLayout, rows: Sequence[Arrays]) -> DetectionLayout:
    tables = [each for row in rows if (each := layout.tables(row)) and len(each[layout.boxes])]
    sizes = {name: np.array([_usual([each[name] for each in tables])]) for name in layout.names}
    if layout.width > _CORNERS:  # A score must not be measured in pixels.
        parts = [slice(_CORNERS)] * _CORNERS + [
            slice(n, n + 1) for n in range(_CORNERS, layout.width)
        ]
        sizes[layout.boxes] = np.array(
            [_usual([each[layout.boxes][:, part] for each in tables]) for part in parts]
        )
    lines = [row[layout.boxes].size // layout.width for row in rows]
    limit = max(lines) if lines.count(max(lines)) > len(lines) / 2 and max(lines) else None
    scores = np.concatenate([np.zeros(0), *map(layout.scores, tables)])
    if not len(scores := scores[np.isfinite(scores)]):
        return replace(layout, sizes=sizes, limit=limit)
    if scores.min() >= 0 and scores.max() <= 1:
        weak, span = min(scores.min(), thresholds.HIGHEST_THRESHOLD), 1 / 2
    else:
        weak, span = scores.min(), np.ptp(scores) or 1
    return replace(layout, sizes=sizes, limit=limit, weak=float(weak), score_range=float(span))


def _usual(parts: Sequence[Array]) -> float:
    floats = [each.ravel().astype(float) for each in parts if each.dtype.kind == "f"]
    values = np.concatenate([np.zeros(0), *floats])
    values = values[np.abs(values) < thresholds.MASK]
    return float(np.sqrt(np.mean(values**2))) if values.any() else 1.0
