"""Asks the objectives about a batch, and checks what they answer."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from tensorfuzz_core.execution.executor import Execution, Executor
from tensorfuzz_core.execution.traces import blank_risks
from tensorfuzz_core.host.component import Component, Lazy
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.spec.arrays import (
    NUMERIC_KINDS,
    TEXT,
    Array,
    Arrays,
    concatenate,
    flat,
    is_ragged,
    read_only,
    row_count,
    take,
)
from tensorfuzz_core.spec.exchange import Rerun, Verdict
from tensorfuzz_core.spec.experiments import Diagnosis
from tensorfuzz_core.spec.shapes import shape_groups


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """One objective's verdict, with an entry for every row of the batch."""

    hits: Array
    """`(n, k)` booleans. `k` is 1, unless a row can fail in several groups at once."""
    closeness: Array
    """`(n, signals)`, severity last; minus infinity where a row must not lead a signal."""
    severity: Array | None
    groups: Array
    """`(n, k)`"""
    provisional: Array | None
    """`(n, k)` booleans."""
    by_cause: bool
    skipped: int = 0
    """Rows on which the model ran, and which lack something else that the objective reads."""

    @classmethod
    def gathered(cls, parts: list[Self], rows: list[Array], run: Execution) -> Self:
        """Put the verdicts on some of a batch's rows in their places. The other rows pass."""

        def gather(arrays: list[Any], fill: Any) -> Any:
            """A part in which no row failed may lack what the others have."""
            if not (given := [each for each in arrays if each is not None]):
                return None
            widest = max(given, key=lambda each: each.shape[1:])
            full = np.full((len(run), *widest.shape[1:]), fill, widest.dtype)
            for own, each in zip(rows, arrays, strict=True):
                if each is not None:
                    sides: list[Any] = [*map(slice, each.shape[1:])]
                    full[own, *sides] = each
            return full

        as_text = any(part.groups.dtype.kind == "T" for part in parts)
        groups = [part.groups.astype(TEXT) if as_text else part.groups for part in parts]
        return cls(
            hits=gather([part.hits for part in parts], False),
            closeness=gather([part.closeness for part in parts], -np.inf),
            severity=gather([part.severity for part in parts], np.nan),
            groups=gather(groups, "" if as_text else -1),
            provisional=gather([part.provisional for part in parts], False),
            by_cause=any(part.by_cause for part in parts),
            skipped=int(run.ran.sum() - run.ran[np.concatenate(rows)].sum()),
        )

    @cached_property
    def failed(self) -> Array:
        return np.asarray(self.hits.any(axis=1))

    def severities(self, rows: Array, group: str) -> Array | None:
        if self.provisional is None:
            return None if self.severity is None else np.asarray(self.severity[rows])
        is_group = self.groups[rows].astype(TEXT) == group
        return np.where((self.provisional[rows] & is_group).any(axis=1), 0.0, 1.0)

    def groups_hit(self, row: int) -> list[str]:
        return [str(group) for group in self.groups[row, self.hits[row]]]

    def rows_by_group(self, rows: Array) -> dict[str, Array]:
        at, columns = np.nonzero(self.hits[rows])
        names, which = np.unique(self.groups[rows[at], columns], return_inverse=True)
        return {str(name): rows[at[which == number]] for number, name in enumerate(names)}


class Objective:
    def __init__(
        self, component: Component, limits: Limits, seed_run: Execution, executor: Executor
    ) -> None:
        self.component, self.name = component, component.name
        self._limits, self._seed_run, self._executor = limits, seed_run, executor
        self.takes_mates = component.wants("judge", "rerun")
        self._closeness_count: int | None = None
        self.climbs_severity = False
        self.passed_seeds = self._first_seeds = np.zeros(0, bool)
        self.diagnoses = component.has("diagnose")
        self.takes_errors = component.wants("judge", "errors")

    @property
    def seed_inputs(self) -> Arrays:
        return self._seed_run.inputs

    @property
    def signal_count(self) -> int:
        return (self._closeness_count or 0) + self.climbs_severity

    @property
    def criterion(self) -> str:
        if self.component.has("criterion"):
            return str(self.component.call("criterion"))
        # Not inspect.getdoc, which would inherit the base class's docstring.
        written = inspect.cleandoc(self.component.plugin.__doc__ or "").partition("\n")[0]
        return written or "the objective says so"

    def signal_names(self) -> list[str]:
        count, risks = self._closeness_count or 0, MappingProxyType(self._seed_run.model.risks)
        usual = ["closeness"] if count == 1 else [f"signal {n}" for n in range(count)]
        names = list(self.component.call("signal_names", risks=risks) or usual) if count else []
        if len(names) != count:
            raise self.component.fault(f"named {len(names)} signals, and it gives {count}.")
        names += ["severity"] if self.climbs_severity else []
        return [f"{self.name}: {name}" for name in names]

    def take_in_seeds(self, parts: list[Judgement], rows: list[Array]) -> Judgement:
        """Join the verdicts on the first seeds, or on all of them if there was time."""
        judgement = Judgement.gathered(parts, rows, self._seed_run)
        self._first_seeds = np.arange(len(self._seed_run)) < len(rows[0])
        self.passed_seeds = self._seed_run.complete & ~judgement.failed
        self.passed_seeds[rows[-1][-1] + 1 :] = False
        if self.component.wants("judge", "may_sample"):  # A seed may only have been passed over.
            self.passed_seeds[:] = False
        return replace(judgement, skipped=sum(each.skipped for each in parts))

    def reads_risks(self) -> Array:
        """Return a mask of the signals that have no value when the risks are taken away."""
        run = self._seed_run.take(self._first_seeds)
        if not (run.model.risks and self.component.wants("judge", "risks")):
            return np.zeros(self.signal_count, bool)
        blind = replace(run, model=replace(run.model, risks=blank_risks(run.model, len(run))))
        is_blank = (self.judge(blind).closeness == -np.inf).all(axis=0)
        return np.asarray(is_blank & (np.arange(self.signal_count) < (self._closeness_count or 0)))

    def judge(self, run: Execution, steering: bool = True, is_busy: bool = False) -> Judgement:
        """Judge a batch. Closeness is read only when `steering`."""
        shown = np.ones(len(run), bool) if self.takes_errors else self._readable(run)
        read = {"outputs": run.model.outputs, "reference": run.reference or {}}
        if self._limits.axes.varying:
            read |= dict.fromkeys(("inputs", "seeds", "rerun"), run.inputs)
        if self.component.wants("judge", "seed_outputs"):
            shown = shown & self._seed_run.ran[run.seed_ids]
            outputs = self._seed_run.model.outputs
            read["seed_outputs"] = {n: c[run.seed_ids] for n, c in outputs.items() if is_ragged(c)}
        wanted = [batch for name, batch in read.items() if self.component.wants("judge", name)]
        if (alike := shape_groups(*wanted)) is None and shown.all():
            return self._judge(run, steering, is_busy)
        rows = [each[shown[each]] for each in alike or [np.arange(len(run))]]
        parts = [self._judge(run.take(each), steering, is_busy) for each in rows]
        return Judgement.gathered(parts, rows, run)

    def _judge(self, run: Execution, steering: bool, is_busy: bool) -> Judgement:
        count = len(run)
        verdict = self._ask(run, is_busy) if count else Verdict(np.zeros(0, bool))
        hits, groups = self._hits_and_groups(verdict, count)
        severity = None
        if verdict.severity is not None:
            severity = self._numbers(verdict.severity, count, "severity", 1)
        closeness = np.zeros((count, self.signal_count if steering else 0))
        if steering and count:
            closeness = self._signals(verdict, hits, severity)
        elif verdict.closeness is not None:  # Unused, but a wrong length points to a fault.
            self._numbers(verdict.closeness, count, "closeness", 2)
        provisional = None
        if verdict.provisional is not None:
            provisional = flat(self.component.mask(verdict.provisional, count, "`provisional`", 2))
            if provisional.shape != hits.shape or severity is not None:
                raise self.component.fault(
                    "must shape `provisional` like `failed`, and give no severity with it."
                )
        return Judgement(
            hits=hits,
            closeness=closeness,
            severity=severity,
            groups=groups,
            provisional=provisional,
            by_cause=verdict.by_cause,
        )

    def detail(self, row: Execution, group: str, mates: Arrays | None) -> str | None:
        if not (self._readable(row)[0] or self.component.wants("detail", "errors")):
            return None
        batch = concatenate([mates, row.inputs]) if mates else row.inputs
        rerun = Rerun(
            count=row_count(batch),
            inputs=partial(take, batch),
            outputs=lambda at: row.model.outputs,
            call=self._executor.rerun,
        )
        text = self._call("detail", row, group=group, rerun=rerun, errors=tuple(row.errors))
        return None if text is None else str(text)

    def diagnose(self, row: Arrays, seed: Arrays | None, group: str) -> list[Diagnosis]:
        with np.errstate(all="ignore"):
            found = self.component.call("diagnose", inputs=row, seeds=seed, group=group) or []
        if not isinstance(found, Sequence) or not all(isinstance(d, Diagnosis) for d in found):
            raise self.component.fault("must return a list of Diagnosis from diagnose().")
        return list(found)

    def _readable(self, run: Execution) -> Array:
        return run.complete if self.component.wants("judge", "reference") else run.ran

    def _ask(self, run: Execution, is_busy: bool) -> Verdict:
        answer = self._call(
            "judge",
            run,
            seed_ids=read_only(run.seed_ids),
            risks=MappingProxyType(run.model.risks),
            may_sample=run.may_sample,
            errors=Lazy(lambda: tuple(run.errors.tolist())),
            rerun=Rerun(
                count=len(run),
                inputs=lambda rows: dict(take(run.inputs, rows)),
                outputs=lambda at: take(run.model.outputs, slice(at, at + 1)),
                call=self._executor.rerun,
                is_busy=is_busy,
            ),
        )
        return answer if isinstance(answer, Verdict) else Verdict(answer)

    def _call(self, hook: str, run: Execution, **others: object) -> Any:
        with np.errstate(all="ignore"):
            return self.component.call(
                hook,
                inputs=run.inputs,
                outputs=run.model.outputs,
                reference=run.reference,
                seeds=Lazy(lambda: self._limits.seeds_like(run.inputs, run.seed_ids)),
                seed_outputs=Lazy(lambda: take(self._seed_run.model.outputs, run.seed_ids)),
                **others,
            )

    def _hits_and_groups(self, verdict: Verdict, count: int) -> tuple[Array, Array]:
        component, what = self.component, "a mask of failures"
        if verdict.group is None:
            hits = component.mask(verdict.failed, count, what)[:, None]
            return hits, np.broadcast_to(np.array("", TEXT), hits.shape)
        hits = component.mask(verdict.failed, count, what, axes=2)
        if hits.ndim == 1:
            return hits[:, None], component.rows(verdict.group, count, "groups", axes=1)[:, None]
        names = np.asarray(verdict.group).astype(TEXT)
        if names.shape != hits.shape[1:] or len(set(names.tolist())) < len(names):
            raise component.fault(
                f"returned {what} of shape {hits.shape}, so `group` must be {hits.shape[1]} "
                "different names."
            )
        return hits, np.broadcast_to(names, hits.shape)

    def _signals(self, verdict: Verdict, hits: Array, severity: Array | None) -> Array:
        closeness = np.zeros((len(hits), 0))
        if verdict.closeness is not None:
            closeness = flat(self._numbers(verdict.closeness, len(hits), "closeness", 2))
        if self._closeness_count is None:
            self._closeness_count, self.climbs_severity = closeness.shape[1], severity is not None
        if closeness.shape[1] != self._closeness_count:
            raise self.component.fault(
                f"returned {closeness.shape[1]} closeness signals, and before that "
                f"{self._closeness_count}. It must give the same signals for every batch."
            )
        signals, failed = closeness, np.zeros((len(hits), 1), bool)
        if hits.any():
            failed = np.asarray(hits.any(axis=1, keepdims=True))
            signals = np.where(
                hits if hits.shape == closeness.shape else failed, -np.inf, closeness
            )
        if self.climbs_severity:
            known = -np.inf if severity is None else severity[:, None]
            signals = np.hstack([signals, np.where(failed, known, -np.inf)])
        return np.where(np.isfinite(signals), signals, -np.inf)

    def _numbers(self, value: object, count: int, what: str, axes: int) -> Array:
        numbers = self.component.rows(value, count, what, axes)
        if numbers.dtype.kind not in NUMERIC_KINDS:
            raise self.component.fault(f"returned {what} of type {numbers.dtype}, not numbers.")
        return numbers.astype(np.float64)


def signal_owners(objectives: list[Objective]) -> Array:
    """Return, for each closeness signal of the run, the position of its objective."""
    counts = [objective.signal_count for objective in objectives]
    return np.repeat(np.arange(len(objectives)), counts)


def joint_closeness(judgements: list[Judgement]) -> Array:
    given = [each.closeness for each in judgements if each.closeness.size]
    return np.hstack(given or [judgements[0].closeness])
