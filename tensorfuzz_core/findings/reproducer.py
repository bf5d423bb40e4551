"""Runs a failing row again alone, on the model as the user runs it, and says what is wrong."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from hashlib import sha256

import numpy as np

from tensorfuzz_core.execution.behaviour import are_identical
from tensorfuzz_core.execution.executor import Execution, Executor
from tensorfuzz_core.execution.objective import Judgement, Objective
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.spec.arrays import Arrays, concatenate, one_row, row_count, take
from tensorfuzz_core.spec.errors import ProcessLostError, TensorFuzzError, summarize
from tensorfuzz_core.spec.example import Example
from tensorfuzz_core.spec.experiments import Diagnosis
from tensorfuzz_core.spec.results import Finding
from tensorfuzz_core.spec.shapes import fitted_like

_REPEATS = 10
# Once a row has both failed and passed alone, the model is random and luck needs ruling out.
_REPEATS_IF_RANDOM = 60
# For a large model that gave the very same bits on every repeat so far.
_REPEATS_IF_STEADY = 2
# Each costs a new process, or a whole timeout. The row has done it alone once already.
_REPEATS_IF_FATAL, _REPEATS_IF_HUNG = 5, 1
_OVERTIME_SECONDS = 2.0  # For confirming what the last iteration has found.
_SEEDS_BESIDE = 16


@dataclass(kw_only=True)
class Failure:
    """One way to fail: an objective, and one of its groups."""

    objective: Objective
    name: str
    is_cause: bool = False
    """The name is that of an operation in the model, and not one that the objective gives."""
    random: bool = False
    """Some row has both failed and passed alone."""

    @property
    def id(self) -> str:
        # It names a file, so it holds nothing that a path or a shell would act on.
        digest = sha256(f"{self.objective.name}\0{self.name}".encode(errors="replace")).hexdigest()
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", self.objective.name)[:40].strip("-")
        return f"{stem}-{digest[:8]}"


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """A row that fails, and what it gave."""

    example: Example
    run: Execution
    causes: Mapping[str, str] | None = None
    """For an objective that groups by cause, once the model has been asked."""


class Reproducer:
    def __init__(
        self,
        executor: Executor,
        limits: Limits,
        note: Callable[[str], None],
        time_left: Callable[[], float],
        diagnose: Callable[[Arrays, Arrays], Diagnosis],
        mutators: Iterable[Component],
    ) -> None:
        """`diagnose` serves the objectives that read the reference, and have no such hook."""
        self.time_left, self.ran_out_of_time = time_left, False
        self.shrinkers = {each.name: each for each in mutators if each.has("shrink")}
        self._overtime = _OVERTIME_SECONDS
        self.row_seconds = 0.0
        """What a row takes alone."""
        self._executor, self.limits, self._note = executor, limits, note
        self.can_explain = executor.model.component.has("explain")
        self._diagnose, self.guard = diagnose, executor.guard
        self.rows_run, self.fatal_tries, self.is_large = 0, 0, executor.is_large
        self._is_steady: bool | None = None

    def fails(self, failure: Failure, example: Example, explain: bool = True) -> Evidence | None:
        """Run a row once, without taps: alone, or after the other rows of its batch."""
        mates = example.mates and fitted_like(example.mates, example.inputs)
        batch = concatenate([mates, example.inputs]) if mates else example.inputs
        count, started = row_count(batch), time.monotonic()
        self.rows_run += count
        run = self._executor.execute(batch, example.seed_ids.repeat(count))
        self.row_seconds = time.monotonic() - started
        if isinstance(run.errors[-1], ProcessLostError):
            self.fatal_tries += 1
        elif not self.time_left():
            self._overtime -= self.row_seconds
        with self._charged():
            judgement = failure.objective.judge(run, steering=False)
        hit = judgement.groups_hit(-1)
        if mates:
            run = run.take(np.array([-1]))
        if not (hit if failure.is_cause else failure.name in hit):
            return None
        causes = None
        if explain and judgement.by_cause:
            causes = self.causes(
                failure.objective, run.inputs, hit if failure.is_cause else [failure.name]
            )
            if failure.is_cause and failure.name not in causes:
                return None
        example = replace(example, severity=severity_of(judgement, -1, failure.name), mates=mates)
        return Evidence(example=example, run=run, causes=causes)

    def confirm(self, failure: Failure, example: Example) -> Evidence | None:
        """Return what a row gives alone, if it fails every time."""
        example = self._with_fewest_mates(failure, example)
        usual = _REPEATS_IF_STEADY if self._is_steady and self._executor.is_large else _REPEATS
        repeats, runs = _REPEATS_IF_RANDOM if failure.random else usual, []
        for repeat in range(repeats):
            if self._overtime <= 0:
                self.ran_out_of_time = True
                return None
            if repeat == 1:  # Between two repeats, so that a row cannot lean on its own traces.
                self._check_for_state(failure.objective, example.seed_id)
            with self.guard.waiting_for(example.inputs):
                evidence = self.fails(failure, example, explain=repeat == repeats - 1)
            if not evidence:
                if repeat > 0:  # It failed before. The last repeat may only have had another cause.
                    self._is_steady = False
                    failure.random |= repeat < repeats - 1
                return None
            runs.append(evidence.run)
            if isinstance(loss := evidence.run.errors[0], ProcessLostError):
                enough = _REPEATS_IF_HUNG if loss.hung else _REPEATS_IF_FATAL
                if len(runs) == enough and not failure.random:
                    return evidence
        if self._is_steady is not False:
            self._is_steady = all(are_identical(runs[0], run) for run in runs[1:])
        if not self._is_steady and repeats < _REPEATS:  # The few repeats were not enough after all.
            return self.confirm(failure, example)
        return evidence

    def _with_fewest_mates(self, failure: Failure, example: Example) -> Example:
        if not example.mates or self.fails(failure, replace(example, mates=None), explain=False):
            return replace(example, mates=None)
        mates = example.mates
        while (half := row_count(mates) // 2) and self._overtime > 0:
            for fewer in (take(mates, slice(half, None)), take(mates, slice(half))):
                if self.fails(failure, replace(example, mates=fewer), explain=False):
                    mates = fewer
                    break
            else:
                break
        return replace(example, mates=mates)

    def _check_for_state(self, objective: Objective, seed_id: int) -> None:
        """Once some row has spoilt a model's state, innocent ones fail too, and so do seeds."""
        if not len(sound := np.flatnonzero(objective.passed_seeds)):
            return
        control = seed_id if seed_id in sound else int(sound[0])
        # Also among other seeds, since a seed near an edge may fail alone by rounding.
        beside = np.arange(
            max(0, control - _SEEDS_BESIDE),
            min(control + _SEEDS_BESIDE, len(objective.passed_seeds)),
        )
        for rows in (np.array([control]), *[beside] * _REPEATS):
            self.rows_run += len(rows)
            run = self._executor.execute(take(objective.seed_inputs, rows), rows)
            if not objective.judge(run, steering=False).failed[rows == control][0]:
                return
        raise TensorFuzzError(
            f"Seed {control} passed `{objective.name}` at first and fails it now, so the model "
            "keeps state, which an earlier row has spoilt. No single row can be blamed. "
            "Reset that state at the start of each call."
        )

    def causes(
        self, objective: Objective, inputs: Arrays, groups: Sequence[str]
    ) -> Mapping[str, str]:
        """Return what a few failing rows are to be grouped by."""
        if not objective.diagnoses:
            return self._explain(inputs, groups)
        # A diagnosis takes many runs of the model, so the last row stands for them all.
        with self._charged():
            found = objective.diagnose(take(inputs, slice(-1, None)), None, groups[0])
        return {each.group: each.cause or "" for each in found if each.group}

    @contextmanager
    def _charged(self) -> Iterator[None]:
        """The rows that an objective runs for itself count against a finding's allowance."""
        before = self._executor.rows_rerun
        yield
        self.rows_run += self._executor.rows_rerun - before
        self._executor.rows_rerun = before

    def _explain(self, inputs: Arrays, outputs: Sequence[str]) -> Mapping[str, str]:
        """Return the causes of the NaNs and infinities in these outputs, if the model can tell."""
        if not self.can_explain:
            return {}
        self.rows_run += row_count(inputs)
        try:
            with np.errstate(all="ignore"):
                causes = self._executor.model.explain(inputs, outputs)
        except (TensorFuzzError, KeyboardInterrupt):
            raise
        except BaseException as error:  # The failure stands, and is grouped by its output.
            self._note(f"Causes cannot be traced in this model: {summarize(error)}")
            causes = None
        self.can_explain = causes is not None
        return causes or {}

    def describe(self, failure: Failure, evidence: Evidence, confirmed: bool) -> Finding:
        """Return a finding with no count of hits yet."""
        example, run, taps = evidence.example, evidence.run, self._executor.model.layers
        own = {n: c for n, c in run.model.outputs.items() if n not in taps and run.ran[0]}
        accounts: list[str] = []
        diagnosis = self._diagnosis(failure, evidence) if confirmed else Diagnosis()
        details = [failure.objective.detail(run, failure.name, example.mates)]
        kind, more = (confirmed and self.classified(failure, evidence)) or (diagnosis.kind, None)
        details.append(more)
        if run.errors[0] is not None and failure.objective.takes_errors:
            is_theirs, error = run.ran[0] and not run.complete[0], run.errors[0]
            accounts = [("The reference raised " if is_theirs else "") + summarize(error)]
            if isinstance(error, ProcessLostError):
                accounts = [f"The {'reference' if is_theirs else 'model'}'s process {error.how}."]
        elif confirmed:
            runners = self._executor.runners if run.complete[0] else ()
            details += [runner.remark(run.inputs) for runner in runners]
            if evidence.causes is not None and not failure.objective.diagnoses:
                causes = evidence.causes.items()
                accounts = [t for p, t in causes if p == failure.name or not failure.is_cause]
            elif bad := [n for n, c in own.items() if not _is_finite(c)]:
                accounts = [*self._explain(run.inputs, bad).values()]
        return Finding(
            id=failure.id,
            objective=failure.objective.name,
            group=failure.name,
            execution=0,
            hits=0,
            severity=example.severity,
            detail=". ".join(filter(None, details)) or None,
            cause=" ".join(filter(None, [diagnosis.cause, *accounts])) or None,
            kind=kind,
            culprits=tuple(diagnosis.culprits),
            advice=diagnosis.advice,
            layers=tuple(diagnosis.layers),
            is_seed=not example.lineage,
            seed_id=example.seed_id,
            lineage=example.lineage,
            path=None,
            inputs=one_row(run.inputs, 0),
            seed=one_row(self.limits.seeds, example.seed_id),
            outputs=one_row(own, 0),
            reference=one_row(run.reference, 0) if run.reference and run.complete[0] else None,
            mates=example.mates,
        )

    def classified(self, failure: Failure, evidence: Evidence) -> tuple[str, str] | None:
        run, component = evidence.run, failure.objective.component
        own = run.model.outputs
        if component.has("classify") and len(evidence.causes or ()) > 1:
            bad = [name for name in own if not _is_finite(own[name])]
            own = {n: own[n] for n in bad if failure.name in self._explain(run.inputs, [n])}
        found = component.call("classify", inputs=run.inputs, outputs=own, seed_ids=run.seed_ids)
        return found and (str(found[0]), str(found[1]))

    def _diagnosis(self, failure: Failure, evidence: Evidence) -> Diagnosis:
        objective, row = failure.objective, evidence.run.inputs
        seed = self.limits.seeds_like(row, evidence.example.seed_ids)
        if objective.diagnoses:
            found = objective.diagnose(row, seed, "" if failure.is_cause else failure.name)
            own = (each for each in found if each.group == failure.name)
            return next(own, found[0] if found else Diagnosis())
        is_pair = objective.component.wants("judge", "reference") and evidence.run.reference
        return self._diagnose(row, seed) if is_pair and evidence.run.complete[0] else Diagnosis()


def severity_of(judgement: Judgement, row: int, group: str) -> float | None:
    found = judgement.severities(np.array([row]), group)
    return None if found is None or np.isnan(found[0]) else float(found[0])


def _is_finite(column: np.ndarray) -> bool:
    return column.dtype.kind not in "fc" or bool(np.isfinite(column).all())
