"""The objective for a model in which a later position changes an earlier output."""

from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PrivateAttr

from tensorfuzz import Array, Arrays, ConfigError, Context, Diagnosis, Plugin, Verdict, hookimpl
from tensorfuzz._outputs import take
from tensorfuzz._text import ATTENTION_MASK
from tensorfuzz.objectives.experiments import once_for_each_row, row_digests
from tensorfuzz.objectives.positions.axis import PositionAxis, places_named
from tensorfuzz.objectives.positions.blame import leaking_step
from tensorfuzz.objectives.positions.leaks import Leaks, Trial

_KEY = "objectives.causality"
_MOST_CUTS, _MOST_CUTS_IF_LARGE = 64, 4
_SUSPECTS_IN_A_BATCH = 2
_ADVICE = "Check its mask or its padding, and which way along the axis it carries values."


class Causality(Plugin):
    """Fails when a later position changes an earlier output."""

    axis: NonNegativeInt | str | None = None
    """Its name, or its number in a row. Default: the one axis that is named or that varies."""
    outputs: str | tuple[str, ...] | None = None
    """The outputs to check. Default: those that have an entry for each position."""
    rtol: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The change allowed, as a share of the output's largest value. Default: by number format."""

    _axis: PositionAxis = PrivateAttr()
    _leaks: Leaks = PrivateAttr()
    _names: list[str] = PrivateAttr()
    _changed: list[str] = PrivateAttr()
    _most_cuts: int = _MOST_CUTS
    _has_compared: bool = False

    @hookimpl
    def setup(self, context: Context) -> None:
        self._axis = axis = PositionAxis(context, self._places(context), self.outputs)
        self._names = [name for name, axes in axis.outputs.items() if axes]
        left_out = [name for name in axis.outputs if name not in self._names]
        if not self._names or (self.outputs and left_out):
            raise ConfigError(
                f"{_KEY} needs outputs with one entry for each position, and {left_out} have none."
            )
        if left_out:
            context.note(f"`causality` leaves out {left_out}, with no entry for each position.")
        mutated = [name for name in axis.columns if context.columns[name].mutated]
        self._changed = [name for name in mutated if not name.endswith(ATTENTION_MASK)]
        if not self._changed:
            raise ConfigError(f"{_KEY}: no column with that axis is mutated. Name one in `inputs`.")
        self._leaks = Leaks(context, axis, self._names, self.rtol)
        self._most_cuts = _MOST_CUTS_IF_LARGE if context.model.is_large else _MOST_CUTS
        self._has_compared = context.is_stored
        if self._leaks.is_random(take(context.seeds, [0])):
            raise ConfigError(f"{_KEY} needs a model that gives one row the same on every call.")

    @hookimpl
    def criterion(self) -> str:
        return f"a later position changes an earlier one of {', '.join(self._names)}"

    @hookimpl
    def checked_outputs(self) -> list[str]:
        return list(self._names)

    @hookimpl
    def judge(self, inputs: Arrays, may_sample: bool) -> Verdict:
        failed, closeness = once_for_each_row(inputs, partial(self._judge, may_sample))
        return Verdict(failed, closeness)

    @hookimpl
    def signal_names(self) -> list[str]:
        return ["the change at earlier positions"]

    @hookimpl
    def detail(self, inputs: Arrays) -> str | None:
        if not (found := self._leak(inputs)):
            return None
        _, cut, account = found
        return f"with other values from position {cut} on, of {self._axis.size(inputs)}, {account}"

    @hookimpl
    def diagnose(self, inputs: Arrays) -> list[Diagnosis]:
        found = self._leak(inputs)
        if not (step := found and leaking_step(self._axis, found[0])):
            return [Diagnosis(kind="defect", cause="A later position changes an earlier output.")]
        cause = f"Later positions reach earlier ones in {step.node}."
        return [Diagnosis(kind="defect", culprits=(step.node,), cause=cause, advice=_ADVICE)]

    @hookimpl
    def unchecked(self) -> list[str]:
        text = (
            "`causality` compared nothing, since no row ran with other values at later positions."
        )
        return [] if self._has_compared else [text]

    def _judge(self, may_sample: bool, rows: Arrays) -> tuple[Array, Array]:
        """In the search each row is cut at one place, which the full check tries too."""
        failed = np.zeros(len(cuts := self._own_cuts(rows)), bool)
        if self._axis.size(rows) < 2:
            return failed, np.full(len(cuts), np.nan)
        sizes = self._leaks.sizes(self._trial(rows, cuts))
        self._has_compared |= not np.isnan(sizes).all()
        doubtful = [at for at in np.argsort(-sizes) if sizes[at] > 1][:_SUSPECTS_IN_A_BATCH]
        for at in doubtful if may_sample else range(len(cuts)):
            failed[at] = bool(self._leak(take(rows, [at])))
        return failed, np.where(sizes > 1, np.nan, np.log(sizes + 1e-6))

    def _leak(self, row: Arrays) -> tuple[Trial, int, str] | None:
        if (size := self._axis.size(row)) < 2:
            return None
        own = self._own_cuts(row)
        cuts = np.union1d(np.linspace(1, size - 1, self._most_cuts).round().astype(int), own)
        trials = self._trial(take(row, [0] * len(cuts)), cuts)
        sizes = np.nan_to_num(self._leaks.sizes(trials))
        # The last cut that leaks changes the fewest positions, and so shows the most.
        leaking = [*np.flatnonzero(sizes > 1)[-1:], sizes.argmax(), np.searchsorted(cuts, own[0])]
        for at in (int(each) for each in leaking if sizes[each] > 1):
            if account := self._leaks.account(trial := trials.take([at])):
                return trial, int(cuts[at]), account
        return None

    def _own_cuts(self, rows: Arrays) -> Array:
        return np.asarray(1 + row_digests(rows) // 64 % max(1, self._axis.size(rows) - 1))

    def _trial(self, rows: Arrays, cuts: Array) -> Trial:
        is_earlier = np.arange(self._axis.size(rows)) < cuts[:, None]
        others = self._axis.refilled(rows, self._changed, is_earlier)
        return Trial(rows, others, is_earlier & self._axis.real(rows))

    def _places(self, context: Context) -> dict[str, int]:
        columns = {n: c for n, c in context.columns.items() if c.mutated and c.shape}
        named = {each.name for column in context.columns.values() for each in column.axes if each}
        named |= {s for c in context.inputs.values() for s in c.shape or () if isinstance(s, str)}
        axis = next(iter(named)) if self.axis is None and len(named) == 1 else self.axis
        if isinstance(axis, int):
            sizes = {n: c.shape[axis] for n, c in columns.items() if axis < len(c.shape)}
            places = {n: axis for n, size in sizes.items() if size == next(iter(sizes.values()))}
        else:
            places = places_named(context, axis) if axis else {}
        if not places:
            known = f"one of {sorted(named)}" if named else "a name from an input's `shape`"
            raise ConfigError(f"{_KEY}.axis must be {known}, or the number of an axis of a row.")
        return places
