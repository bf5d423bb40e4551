"""The objective for a row whose result changes with the rest of its batch or with its padding.

Each batch size rounds in its own way, and a search seeks out rows that magnify rounding. So the
other rows' effect is measured against a batch of the same size that holds only copies of the row.
The effect of the size itself must be far larger, and must show on the row's seed too.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import (
    Array,
    Arrays,
    Context,
    Diagnosis,
    Plugin,
    Rerun,
    TensorFuzzError,
    Verdict,
    hookimpl,
)
from tensorfuzz._outputs import flat
from tensorfuzz.metrics.means import MeanShift
from tensorfuzz.metrics.shifts import Result, Shifts
from tensorfuzz.objectives.positions.padding import (
    MarkedPadding,
    judge_paddings,
    marked_paddings,
    with_other_padding,
)

PADDING = "padding"
MOST_COUPLED_ROWS = 16
_OTHERS_IF_RANDOM = 3


class BatchDependence(Plugin):
    """Fails when a row's result changes, beyond rounding, with the rest of its batch or padding."""

    rtol: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The change allowed, as a share of the output's size. Default: by the number format."""

    _context: Context = PrivateAttr()
    _shifts: Shifts = PrivateAttr()
    _texts: list[str] = PrivateAttr()
    _paddings: list[MarkedPadding] = PrivateAttr()
    _is_random: bool = False
    _is_unsteady: bool = False
    """Its outputs are random labels or texts that never repeat, so nothing can be compared."""

    @hookimpl
    def setup(self, context: Context) -> None:
        self._context, self._is_random, self._is_unsteady = context, False, False
        self._texts = [name for name, column in context.columns.items() if column.max_length]
        self._shifts = Shifts(context, self.rtol, is_padded=bool(self._texts))
        self._paddings = marked_paddings(context, self.rtol)
        if coupling := context.model.coupling:
            context.note(
                f"The rows of a batch share their {coupling} by design. So `batch_dependence` "
                "checks only the seeds, for a change far beyond that."
            )

    @hookimpl
    def save_state(self) -> Arrays:
        return {"is_random": np.array(self._is_random), "is_unsteady": np.array(self._is_unsteady)}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._is_random = bool(state["is_random"])
        self._is_unsteady = bool(state["is_unsteady"])

    @hookimpl
    def criterion(self) -> str:
        return "a row's result changes with the rest of its batch or with its padding"

    @hookimpl
    def judge(self, rerun: Rerun, seed_ids: Array) -> Array | Verdict:
        """One row stands for each batch, which keeps this cheap."""
        failed = np.zeros(rerun.count, bool)
        # To find a slope of closeness, the engine may show rows without their inputs.
        is_idle = rerun.is_busy or not rerun.inputs(np.zeros(0, int))
        if not is_idle:
            at = self._probe(rerun)
            seed = {name: c[seed_ids[at : at + 1]] for name, c in self._context.seeds.items()}
            failed[at] = bool(self._change(rerun, at, seed))
        if not self._paddings:
            return failed
        leaks, closeness = np.zeros(rerun.count, bool), np.full(rerun.count, np.nan)
        if not is_idle:
            leaks, closeness = judge_paddings(self._paddings, rerun.inputs(np.arange(rerun.count)))
        return Verdict(np.stack([failed, leaks], axis=1), closeness, group=["", PADDING])

    @hookimpl
    def signal_names(self) -> list[str]:
        return ["the change with other padding"]

    @hookimpl
    def detail(self, rerun: Rerun, seeds: Arrays, group: str) -> str | None:
        if group == PADDING:
            row = rerun.inputs(np.array([rerun.count - 1]))
            return next(filter(None, (each.change(row) for each in self._paddings)), None)
        return self._change(rerun, rerun.count - 1, seeds)

    @hookimpl
    def diagnose(self, inputs: Arrays, group: str) -> list[Diagnosis]:
        paddings = self._paddings if group == PADDING else []
        return [found for each in paddings if (found := each.diagnosis(inputs))]

    @hookimpl
    def unchecked(self) -> list[str]:
        text = (
            "`batch_dependence` could not be checked, since the model gives one row another label "
            "or text on each call. To accept that, set objectives.batch_dependence.enabled = false."
        )
        random = [
            f"The padding of {each.names[0]!r} could not be checked, since the model's result for "
            "one row varies. To accept that, take out its `lengths`."
            for each in self._paddings
            if each.is_random
        ]
        return [text, *random] if self._is_unsteady else random

    def _probe(self, rerun: Rerun) -> int:
        """Return the last row, or the last of the shortest texts, which get the most padding."""
        if not self._texts:
            return rerun.count - 1
        lengths = self._lengths(rerun)
        return int(np.flatnonzero(lengths == lengths.min())[-1])

    def _lengths(self, rerun: Rerun) -> Array:
        rows = rerun.inputs(np.arange(rerun.count))
        return np.asarray(np.sum([np.strings.str_len(rows[name]) for name in self._texts], axis=0))

    def _change(self, rerun: Rerun, at: int, seed: Arrays) -> str | None:
        found = None if self._is_random else self._steady_change(rerun, at, seed)
        return self._change_of_mean(rerun, at) if self._is_random else found

    def _change_of_mean(self, rerun: Rerun, at: int) -> str | None:
        """A random model takes many calls, so a few other rows must do."""
        others = [each for each in range(rerun.count) if each != at][-_OTHERS_IF_RANDOM:]
        if not others or self._context.model.coupling:
            return None
        batches = (
            rerun.inputs(np.array(each)) for each in ([*others, at], [at] * (len(others) + 1))
        )
        means = MeanShift(self._shifts, *(partial(_attempt, rerun.call, each) for each in batches))
        change = means.change()
        self._is_unsteady |= means.never_repeats
        return change and f"{_beside(len(others))}, {change}"

    def _steady_change(self, rerun: Rerun, at: int, seed: Arrays) -> str | None:
        def run(*positions: int) -> Result:
            return _attempt(rerun.call, rerun.inputs(np.array(positions)))

        row, others = rerun.inputs(np.array([at])), [*range(at), *range(at + 1, rerun.count)]
        shifts, beside = self._shifts, _beside(len(others))
        if self._context.model.coupling:
            others = others[-MOST_COUPLED_ROWS:]
            if not others or not all(
                self._is_seed(rerun.inputs(np.array([n]))) for n in (at, *others)
            ):
                return None
            return self._steady(run(*others, at), lambda: run(at, at), shifts.by_design, beside)
        if (found := self._padding_change(rerun, row)) or not others:
            return found
        alone = run(at)
        if self._texts and (longer := self._longer_row(rerun, at)) is not None:
            padded = run(longer, at)
            if shifts.large(padded, alone):
                return self._steady(padded, lambda: run(at), shifts.large, "beside a longer text")
        if not shifts.small(rerun.outputs(at), alone):
            return None
        copies, by_others = [at] * rerun.count, shifts.large if self._texts else shifts.small
        if found := self._steady(run(*others, at), lambda: run(*copies), by_others, beside):
            return found
        sized = f"in a batch of {rerun.count:,} copies"
        if found := self._steady(run(*copies), lambda: run(at), shifts.large, sized):
            many = {name: column.repeat(rerun.count, axis=0) for name, column in seed.items()}
            return found if shifts.large(*(_attempt(rerun.call, b) for b in (many, seed))) else None
        return None

    def _steady(
        self,
        result: Result,
        control: Callable[[], Result],
        differ: Callable[[Result, Result], str | None],
        where: str,
    ) -> str | None:
        """Describe a change, unless the control differs from itself too."""
        if self._is_random or not (change := differ(result, usual := control())):
            return None
        if any(self._shifts.small(control(), usual) for _ in range(4)):
            self._is_random = True
            self._context.note(
                "The model's result for one row varies, so `batch_dependence` compares its means."
            )
            return None
        return f"{where}, {change}"

    def _longer_row(self, rerun: Rerun, at: int) -> int | None:
        """A text of twice the length gives enough padding, and the longest could be slow."""
        lengths = self._lengths(rerun)
        enough = np.flatnonzero(lengths >= 2 * lengths[at] + 16)
        other = enough[lengths[enough].argmin()] if len(enough) else lengths.argmax()
        return int(other) if lengths[other] > lengths[at] else None

    def _padding_change(self, rerun: Rerun, row: Arrays) -> str | None:
        run = partial(_attempt, rerun.call)
        if (result := with_other_padding(row, run)) is None:
            return None
        return self._steady(result, lambda: run(row), self._shifts.large, "with other padding")

    def _is_seed(self, row: Arrays) -> bool:
        same = np.array(True)
        for name, column in self._context.columns.items():
            ours, seeds = flat(row[name]), flat(self._context.seeds[name])
            if not column.mutated:
                continue
            if ours.shape[1] != seeds.shape[1]:
                return False
            if column.range:  # The limits may have moved a seed a little.
                slack = np.ptp(np.array(column.range)) / 200
                same = same & np.isclose(seeds, ours, 0, slack, equal_nan=True).all(axis=1)
            else:
                same = same & (seeds == ours).all(axis=1)
        return bool(same.any())


def _beside(count: int) -> str:
    return f"beside {count:,} other {'rows' if count > 1 else 'row'}"


def _attempt(call: Callable[[Arrays], Arrays], batch: Arrays) -> Result:
    try:
        return call(batch)
    except (TensorFuzzError, KeyboardInterrupt):
        raise
    except BaseException as error:  # To raise in one batch and not in another is a change too.
        return error
