"""How far the twin may be from the source before that shows a defect."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz._outputs import take
from tensorfuzz.comparing.study import Study

# A search seeks out rows that magnify the true rounding, and has no such hold on a shake.
_MARGIN_FOR_WEIGHTS, _MARGIN = 6, 3
_FEWEST_SHAKES, _MOST_SHAKES, _SHAKE_BYTES = 3, 12, 2**29
_GROSS = 30
_SEEDS_TO_SHAKE = 16
_FLOAT32_STEPS = 5e-7

_Experiment = Callable[[Arrays], Arrays]


class Excess(NamedTuple):
    """For each row: its error over what is allowed, so that above 1 it fails."""

    defect: Array
    runtime: Array
    harm: Array


class Allowance:
    def __init__(self, study: Study) -> None:
        self._study, self._ruler, self._twin = study, study.ruler, study.twin
        self.has_doubt = bool(study.twin and study.twin.restoration.doubtful_count)

    def excess(self, rows: Arrays, outputs: Arrays, reference: Arrays) -> Excess:
        study, ruler = self._study, self._ruler
        real, harm = self._over(outputs, reference), ruler.harm(outputs, reference)
        nothing = np.zeros(len(real))
        if not study.is_exact:
            if self._twin is None:
                return Excess(nothing, nothing, harm)
            lifted = study.lifted(rows)
            # What does not show in the model itself is no defect of it.
            excess = np.minimum(self._over(lifted, reference), 2 * real)
            return Excess(
                self._excused(excess, rows, lifted, reference),
                nothing,
                np.minimum(harm, ruler.harm(lifted, reference)),
            )
        real, runtime = self._excused(real, rows, outputs, reference), nothing.copy()
        if self._twin and len(at := np.flatnonzero(real > 1)):
            at = at[
                self._over(study.lifted(take(rows, at)), take(reference, at)) < real[at] / _MARGIN
            ]
            runtime[at], real[at] = real[at], 0
        return Excess(real, runtime, np.maximum(harm, ruler.mismatch(outputs, reference)))

    @cached_property
    def floor(self) -> float:
        """What the unknown rounding of weights does to a seed, with its margin."""
        if not (self._twin and self.has_doubt):
            return 0
        pairs = list(zip(self._study.seeds, self._study.lifted_seeds, strict=True))[
            :_SEEDS_TO_SHAKE
        ]
        moves = [
            max(
                self._ruler.peak(self._twin.run(seed.row, shake), lifted)[0]
                for shake in range(_FEWEST_SHAKES)
            )
            for seed, lifted in pairs
        ]
        return _MARGIN_FOR_WEIGHTS * float(np.median(moves))

    def _over(self, ours: Arrays, theirs: Arrays) -> Array:
        ruler = self._ruler
        excess = ruler.fine(ours, theirs) / self._study.tolerance
        if self.floor:
            return np.asarray(np.minimum(excess, ruler.peak(ours, theirs) / self.floor))
        return np.asarray(np.maximum(excess, _GROSS * ruler.mismatch(ours, theirs)))

    def _excused(self, excess: Array, rows: Arrays, ours: Arrays, theirs: Arrays) -> Array:
        """Lower the excess of each row that moves as far when what is uncertain is shaken."""
        ruler, excess = self._ruler, excess.copy()
        is_open = excess > 1
        for key, margin, experiment, is_last_needed in self._experiments() if is_open.any() else ():
            if not len(at := np.flatnonzero(is_open & (excess > 1))):
                break
            shaken, usual = self._study.remembered(key, take(rows, at), experiment), take(ours, at)
            moved, gap = ruler.peak(shaken, usual), ruler.peak(usual, take(theirs, at))
            ratio = np.where(np.isfinite(moved) & (moved > 0), gap / (margin * moved), np.inf)
            # A label may flip only when several values do, and a shake turns just some of them.
            jumps = ruler.mismatch(shaken, usual) > 0
            ratio[jumps & (gap <= self._study.tolerance)] = 0
            ratio[(gap <= self._study.tolerance) & ~jumps & (moved <= self._study.tolerance)] = (
                np.inf
            )
            excess[at] = np.minimum(excess[at], ratio)
            if is_last_needed:
                is_open[at] = excess[at] < _GROSS
        return excess

    def _experiments(self) -> Iterator[tuple[str, float, _Experiment, bool]]:
        """The flag marks the one after which a row that is still far out needs no more."""
        study, twin = self._study, self._twin
        run = study.bench.model.predict if study.is_exact or not twin else twin.run
        if any(
            column.range and column.dtype.kind == "f" for column in study.context.columns.values()
        ):
            for sign in (1, -1):
                yield f"inputs {sign}", _MARGIN, partial(self._with_shaken_inputs, run, sign), False
        if not twin:
            return
        for number, reading in enumerate(twin.readings()):
            yield f"reading {number}", _MARGIN, partial(twin.run, **reading), False
        size = twin.restoration.doubtful_bytes
        for shake in range(
            np.clip(_SHAKE_BYTES // size, _FEWEST_SHAKES, _MOST_SHAKES) if size else 0
        ):
            yield (
                f"weights {shake}",
                _MARGIN_FOR_WEIGHTS,
                partial(twin.run, weights=shake),
                shake == _FEWEST_SHAKES - 1,
            )

    def _with_shaken_inputs(self, run: _Experiment, sign: int, rows: Arrays) -> Arrays:
        """Beside a jump, such as a tree's threshold, the last bit decides which way a row goes."""
        shaken, rng = dict(rows), np.random.default_rng(0)
        for name, column in self._study.context.columns.items():
            if column.range and column.dtype.kind == "f" and not column.choices:
                values = rows[name]
                size = np.minimum(
                    np.abs(values) / 1000, _FLOAT32_STEPS * np.abs(column.range).max()
                )
                step = sign * rng.choice([-1, 1], values.shape[1:]) * size * (values % 1 != 0)
                shaken[name] = np.clip(values + step, *column.range).astype(values.dtype)
        return run(shaken)
