"""The part of `batch_dependence` that checks the padding which `lengths` or a mask marks."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tensorfuzz import Array, Arrays, Context, Diagnosis
from tensorfuzz._outputs import take
from tensorfuzz._padding import padded_axis
from tensorfuzz._text import ATTENTION_MASK
from tensorfuzz.metrics.shifts import Result
from tensorfuzz.objectives.positions.axis import PositionAxis, places_named
from tensorfuzz.objectives.positions.blame import leaking_step
from tensorfuzz.objectives.positions.leaks import Leaks, Trial
from tensorfuzz.sdk import row_count

_ADVICE = "Mask the padding before each operation that mixes positions, and count only real ones."


def with_other_padding(row: Arrays, run: Callable[[Arrays], Result]) -> Result | None:
    """Cut off the padding that a mask marks. If the length is fixed, put other values there."""
    mask = row.get(ATTENTION_MASK)
    if mask is None or mask.ndim != 2 or mask[0, -1] or not mask.any():
        return None
    length = int(np.flatnonzero(mask)[-1]) + 1
    along = [name for name, column in row.items() if column.shape[:2] == mask.shape]
    result = run({**row} | {name: row[name][:, :length] for name in along})
    if not isinstance(result, BaseException):
        return result
    sources = np.where(np.arange(mask.size) < length, np.arange(mask.size), 0)
    result = run({**row} | {n: row[n][:, sources] for n in along if n != ATTENTION_MASK})
    if isinstance(result, BaseException):
        return result
    # What a model gives at the padding itself is no result.
    return {n: c[:, :length] if c.shape[:2] == mask.shape else c for n, c in result.items()}


def marked_paddings(context: Context, rtol: float | None) -> list["MarkedPadding"]:
    """Return one for each column of lengths."""
    padded: dict[str, list[str]] = {}
    for name, limits in context.inputs.items():
        if limits.lengths:
            padded.setdefault(limits.lengths, []).append(name)
    return [MarkedPadding(context, names, rtol) for names in padded.values()]


def judge_paddings(paddings: list["MarkedPadding"], rows: Arrays) -> tuple[Array, Array]:
    """Return failures and closeness. Only the worst row and the last are checked in full."""
    failed, largest = np.zeros(row_count(rows), bool), np.full(row_count(rows), np.nan)
    for padding in (each for each in paddings if not each.is_random):
        largest = np.fmax(largest, sizes := padding.sizes(rows))
        worst = int(np.nan_to_num(sizes).argmax())
        for at in {len(failed) - 1, *([worst] if sizes[worst] > 1 else [])}:
            failed[at] |= bool(padding.change(take(rows, [at])))
    return failed, np.where(largest > 1, np.nan, np.log(largest + 1e-6))


class MarkedPadding:
    def __init__(self, context: Context, names: list[str], rtol: float | None) -> None:
        self.names, limits = names, context.inputs[names[0]]
        places = {name: padded_axis(context.inputs[name]) for name in names}
        own = limits.shape[places[names[0]]] if limits.shape else None
        # Other columns may share the axis, and must then be cut with these.
        sharing = places_named(context, own) if isinstance(own, str) else {}
        self._axis = PositionAxis(context, places | sharing)
        self._leaks = Leaks(context, self._axis, list(self._axis.outputs), rtol, self._real_shapes)
        self._shapes: dict[int, Mapping[str, tuple[int, ...]]] = {}
        self.is_random = self._leaks.is_random(take(context.seeds, [0]))

    def sizes(self, rows: Arrays) -> Array:
        """Return how far each row moves with other values in its padding. 1 is too far."""
        return self._leaks.sizes(self._refilled(rows))

    def change(self, row: Arrays) -> str | None:
        return next((text for _, text in self._changes(row)), None)

    def diagnosis(self, row: Arrays) -> Diagnosis | None:
        for trial, _ in self._changes(row):
            if self._axis.size(trial.others) != self._axis.size(row):
                cause = (
                    "The amount of padding changes the result, though its values do not. Something "
                    "counts the padded positions, or reads from the padded end."
                )
                return Diagnosis(kind="defect", cause=cause, advice=_ADVICE)
            step = leaking_step(self._axis, trial)
            cause = (
                f"The padding reaches the real part's result{f' in {step.node}' if step else ''}."
            )
            culprits = (step.node,) if step else ()
            return Diagnosis(kind="defect", culprits=culprits, cause=cause, advice=_ADVICE)
        return None

    def _changes(self, row: Arrays) -> Iterator[tuple[Trial, str]]:
        refilled, size = self._refilled(row), self._axis.size(row)
        if not 0 < (length := int(refilled.counted.sum())) < size:
            return
        padding = f"after its {length} real positions of {size}"
        if account := self._leaks.account(refilled):
            yield refilled, f"with other values {padding}, {account}"
        cut = refilled._replace(others=self._axis.resized(row, length))
        if account := self._leaks.account(cut):
            yield cut, f"with nothing {padding}, {account}"

    def _refilled(self, rows: Arrays) -> Trial:
        is_real = self._axis.real(rows)
        # A row with nothing real has no result to keep.
        is_kept = is_real | ~is_real.any(axis=1, keepdims=True)
        return Trial(rows, self._axis.refilled(rows, self.names, is_kept), is_real)

    def _real_shapes(self, row: Arrays, length: int) -> Mapping[str, tuple[int, ...]]:
        """The real part of a resampled output is as large as the output for no padding."""
        if length not in self._shapes:
            outputs = self._axis.run(self._axis.resized(row, length)) or {}
            self._shapes[length] = {name: np.shape(each)[1:] for name, each in outputs.items()}
        return self._shapes[length]
