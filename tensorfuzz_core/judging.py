"""Asks the objectives about a batch, and checks what they answer."""

import inspect
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from tensorfuzz_core.arrays import NUMERIC_KINDS, Array, Arrays, flat, read_only, take
from tensorfuzz_core.component import Component, Lazy
from tensorfuzz_core.evaluation import Evaluation
from tensorfuzz_core.exchange import Verdict


@dataclass(frozen=True, kw_only=True)
class Ruling:
    """One objective's verdict, with an entry for every row of the batch."""

    failed: Array
    closeness: Array
    """`(n, k)`; minus infinity where there is no value."""
    severity: Array | None
    groups: Array | None

    def group(self, row: int) -> str:
        return "" if self.groups is None else str(self.groups[row])


class Judge:
    """One objective."""

    def __init__(self, component: Component, seeds: Arrays, seed_run: Evaluation) -> None:
        self.component, self.name = component, component.name
        self._seeds, self._seed_run = seeds, seed_run
        self.signal_count: int | None = None

    @property
    def criterion(self) -> str:
        if self.component.has("criterion"):
            return str(self.component.call("criterion"))
        # Not inspect.getdoc, which would inherit the base class's docstring.
        written = inspect.cleandoc(self.component.plugin.__doc__ or "").partition("\n")[0]
        return written or "the objective says so"

    def rule(self, run: Evaluation, steering: bool = True) -> Ruling:
        """Judge a batch. Closeness is read only when `steering`."""
        shown = np.ones(len(run), bool) if self.component.wants("judge", "errors") else run.ran
        if self.component.wants("judge", "seed_outputs"):
            shown = shown & self._seed_run.ran[run.seed_ids]
        count = int(shown.sum())
        verdict = self._ask(run.take(shown)) if count else Verdict(np.zeros(0, bool))

        def spread(values: Array, fill: Any) -> Array:
            if count == len(run):
                return values
            full = np.full((len(run), *values.shape[1:]), fill, values.dtype)
            full[shown] = values
            return full

        failed = self.component.mask(verdict.failed, count, "a mask of failures")
        closeness = np.zeros((count, (self.signal_count or 0) if steering else 0))
        if steering and count:
            closeness = self._closeness(verdict, count)
        elif verdict.closeness is not None:  # Unused, but a wrong length points to a fault.
            self._numbers(verdict.closeness, count, "closeness", 2)
        severity = groups = None
        if verdict.severity is not None:
            severity = spread(self._numbers(verdict.severity, count, "severity", 1), np.nan)
        if verdict.group is not None:
            groups = self.component.rows(verdict.group, count, "groups", axes=1)
            groups = spread(groups, "" if groups.dtype.kind == "T" else -1)
        return Ruling(
            failed=spread(failed, False),
            closeness=spread(closeness, -np.inf),
            severity=severity,
            groups=groups,
        )

    def _ask(self, run: Evaluation) -> Verdict:
        with np.errstate(all="ignore"):
            answer = self.component.call(
                "judge",
                inputs=run.inputs,
                outputs=run.model.outputs,
                reference=run.reference,
                seeds=Lazy(lambda: take(self._seeds, run.seed_ids)),
                seed_outputs=Lazy(lambda: take(self._seed_run.model.outputs, run.seed_ids)),
                seed_ids=read_only(run.seed_ids),
                risks=MappingProxyType(run.model.risks),
                errors=Lazy(lambda: tuple(run.errors)),
            )
        return answer if isinstance(answer, Verdict) else Verdict(answer)

    def _closeness(self, verdict: Verdict, count: int) -> Array:
        closeness = np.zeros((count, 0))
        if verdict.closeness is not None:
            closeness = flat(self._numbers(verdict.closeness, count, "closeness", 2))
        if self.signal_count is None:
            self.signal_count = closeness.shape[1]
        if closeness.shape[1] != self.signal_count:
            raise self.component.fault(
                f"returned {closeness.shape[1]} closeness signals, and before that "
                f"{self.signal_count}. It must give the same signals for every batch."
            )
        return np.where(np.isfinite(closeness), closeness, -np.inf)

    def _numbers(self, value: object, count: int, what: str, axes: int) -> Array:
        numbers = self.component.rows(value, count, what, axes)
        if numbers.dtype.kind not in NUMERIC_KINDS:
            raise self.component.fault(f"returned {what} of type {numbers.dtype}, not numbers.")
        return numbers.astype(np.float64)


def signal_owners(judges: list[Judge]) -> Array:
    """Return, for each closeness signal of the run, the position of its objective."""
    return np.repeat(np.arange(len(judges)), [judge.signal_count or 0 for judge in judges])


def joint_closeness(rulings: list[Ruling]) -> Array:
    """Return every signal side by side. A row that fails an objective leads none of its signals."""
    return np.hstack([np.where(r.failed[:, None], -np.inf, r.closeness) for r in rulings])
