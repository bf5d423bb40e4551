"""Runs a batch through the model and its reference, and isolates the rows that raise."""

import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from tensorfuzz_core.execution.guard import Guard
from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.execution.traces import blank_risks, blank_trace, join_traces, take_trace
from tensorfuzz_core.execution.watch import Watch
from tensorfuzz_core.host.component import Component, first_answer
from tensorfuzz_core.spec.arrays import Array, Arrays, concatenate, frozen, row_count, take
from tensorfuzz_core.spec.errors import ConfigError, ProcessLostError, TensorFuzzError, summarize
from tensorfuzz_core.spec.exchange import Trace
from tensorfuzz_core.spec.shapes import places_before, shape_groups

_TAP_BYTES = 16
IN_THE_REFERENCE = ", in the reference"


@dataclass(frozen=True, kw_only=True)
class Execution:
    """A batch, and everything that running it gave."""

    inputs: Arrays
    seed_ids: Array
    model: Trace
    """It has the reference's decisions too."""
    reference: Arrays | None
    errors: Array
    """`(n,)` objects: an exception or None."""
    ran: Array
    """`(n,)` booleans: the model gave outputs."""
    complete: Array
    """`(n,)` booleans: so did the reference, if there is one."""
    may_sample: bool = False
    """As in the hook `judge`."""

    @classmethod
    def joined(cls, runs: list[Self], inputs: Arrays) -> Self:
        references = [run.reference for run in runs if run.reference is not None]
        return cls(
            inputs=inputs,
            model=join_traces([run.model for run in runs]),
            reference=frozen(concatenate(references)) if references else None,
            seed_ids=np.concatenate([run.seed_ids for run in runs]),
            errors=np.concatenate([run.errors for run in runs]),
            ran=np.concatenate([run.ran for run in runs]),
            complete=np.concatenate([run.complete for run in runs]),
        )

    def __len__(self) -> int:
        return len(self.seed_ids)

    def take(self, rows: Array) -> Self:
        """Select rows by position or by mask."""
        if rows.dtype == np.bool_ and rows.all():
            return self
        return replace(
            self,
            inputs=take(self.inputs, rows),
            seed_ids=self.seed_ids[rows],
            model=take_trace(self.model, rows),
            reference=None if self.reference is None else take(self.reference, rows),
            errors=self.errors[rows],
            ran=self.ran[rows],
            complete=self.complete[rows],
        )


@dataclass
class _Piece:
    """A stretch of a batch, with the trace of each model up to one that raised.

    A row that is no valid input after all, or had no time to run, has neither a trace nor an error.
    """

    count: int
    traces: list[Trace]
    error: BaseException | None = None


class Executor:
    def __init__(
        self, runners: list[Runner], judges_errors: bool, watch: Watch, guard: Guard
    ) -> None:
        model, reference = runners[0], runners[1] if runners[1:] else None
        self.model, self.reference, self.runners, self.guard = model, reference, runners, guard
        self.is_large = any(runner.info.is_large for runner in self.runners)
        self._judges_errors = judges_errors
        self.size_domains: Sequence[Component] = ()
        """They can tell that a row which raises has no valid size."""
        self._examples: dict[tuple[int, bool], Trace] = {}
        """For each model, watched and not: the form of its results."""
        self.reference_names: dict[str, str] = {}
        """The reference's outputs that are renamed to match the model's."""
        self._hidden: set[str] | None = None
        """The reference's outputs that are left out. None until the two are paired."""
        self.rows_rerun = self._decision_bytes = 0
        if reference and Watch.DECISIONS in watch:
            watch |= Watch.ACTIVATIONS
        self.watch = model.watch = watch
        """The most that this run watches."""
        if reference and reference.component.wants("trace", "watch"):
            reference.watch = watch & ~Watch.RISKS

    def execute(
        self,
        inputs: Arrays,
        seed_ids: Array,
        watch: Watch = Watch.NOTHING,
        sizes: Iterable[int] | None = None,
    ) -> Execution:
        """Run the rows together, or in batches of these sizes and only as far as those go."""
        pieces: list[_Piece] = []
        done, groups, is_regrouped = 0, [], False
        for size in [len(seed_ids)] if sizes is None else sizes:
            batch = take(inputs, slice(done, done + size))
            alike = shape_groups(batch)
            with self.guard.running(batch, seed_ids[done : done + size]):
                for rows in alike or [np.arange(size)]:
                    pieces += self._isolate(take(batch, rows) if alike else batch, watch, [])
                    groups.append(done + rows)
            is_regrouped |= bool(alike)
            done += size
        if done < len(seed_ids):
            inputs, seed_ids = take(inputs, slice(done)), seed_ids[:done]
        errors, counts = np.empty(len(seed_ids), object), [piece.count for piece in pieces]
        for start, piece in zip(accumulate([0, *counts]), pieces, strict=False):
            errors[start] = piece.error
        traces = [self._join(pieces, at, bool(watch), inputs) for at in range(len(self.runners))]
        if self.reference and self._hidden is None:
            self._pair(next(each.traces for each in pieces if len(each.traces) == len(traces)))
        depths = np.repeat([len(piece.traces) for piece in pieces], counts)
        theirs = {n + IN_THE_REFERENCE: d for t in traces[1:] for n, d in t.decisions.items()}
        run = Execution(
            inputs={},
            seed_ids=seed_ids,
            model=replace(traces[0], decisions={**traces[0].decisions, **theirs}),
            reference=self.as_paired(traces[1].outputs) if traces[1:] else None,
            errors=errors,
            ran=depths > 0,
            complete=depths == len(traces),
        )
        run = run.take(places_before(groups)) if is_regrouped else run
        return replace(run, inputs=inputs, seed_ids=seed_ids)

    def execute_mutants(self, inputs: Arrays, seed_ids: Array, watch: Watch) -> Execution:
        """Unwatched risks are given as far away, so that each signal keeps its column."""
        run = self.execute(inputs, seed_ids, watch)
        if not watch and (like := self._examples.get((0, True))):
            return replace(run, model=replace(run.model, risks=blank_risks(like, len(run))))
        return run

    def pair_first(self, row: Arrays) -> None:
        """An adapter may read an output by its partner's name, so no row can go before."""
        adapters = [each for runner in self.runners for each in runner.adapter.plugins]
        if self.reference and any(each.wants("read", "partners") for each in adapters):
            with suppress(TensorFuzzError):  # The seeds run next, and meet the error again.
                self.execute(row, np.zeros(1, int))

    def expect_only(self, decisions: Iterable[str]) -> None:
        """A model that shows no decision on the seeds has no branch to hide one behind."""
        are_theirs = {name.endswith(IN_THE_REFERENCE) for name in decisions}
        for runner in self.runners:
            if (runner is self.reference) not in are_theirs:
                runner.watch &= Watch.RISKS

    def rerun(self, inputs: Arrays) -> Arrays:
        self.rows_rerun += row_count(inputs)
        with np.errstate(all="ignore"):
            return self.model.run_together(inputs)

    def in_float64(self, rows: Arrays) -> Arrays:
        self.rows_rerun += row_count(rows)
        call = partial(self.model.component.call_unguarded, "in_float64", layers=self.model.layers)
        return self.model.apart(lambda inputs: call(inputs=inputs)).run(rows).outputs

    @property
    def output_bytes(self) -> int:
        """What the outputs and taps of one row have taken so far."""
        traces = {at: trace for (at, _), trace in sorted(self._examples.items())}.values()
        outputs = sum(each.nbytes for trace in traces for each in trace.outputs.values())
        return (
            outputs + self._decision_bytes + _TAP_BYTES * sum(len(trace.risks) for trace in traces)
        )

    def _isolate(
        self, inputs: Arrays, watch: Watch, traces: list[Trace], sifted: Runner | None = None
    ) -> list[_Piece]:
        """Run the models that have no trace yet, halving the batch wherever one raises."""
        count = row_count(inputs)
        try:
            for runner in self.runners[len(traces) :]:
                # Overflow is what we are looking for; NumPy need not warn about each one.
                with np.errstate(all="ignore"):
                    trace = runner.run(inputs, watch & runner.watch)
                if (key := (len(traces), bool(watch))) not in self._examples:
                    self._examples[key] = blank_trace(trace, 1)
                    self._decision_bytes += sum(
                        d.distances[0].nbytes for d in trace.decisions.values()
                    )
                traces = [*traces, trace]
        except (TensorFuzzError, KeyboardInterrupt):
            raise
        except SystemExit as stop:
            raise runner.component.fault(f"tried to exit: {summarize(stop)}") from stop
        except BaseException as raised:  # Such as asyncio's CancelledError, which is no Exception.
            error = raised
        else:
            return [_Piece(count, traces)]
        if isinstance(error, ProcessLostError):
            if self._judges_errors and runner is not sifted and (count > 1 or watch):
                return self._sift(inputs, watch, traces, error)
        elif count == 1 and any(each.call("excludes", row=inputs) for each in self.size_domains):
            return [_Piece(1, [])]
        pieces = [_Piece(count, traces)]
        if count > 1 and (self._judges_errors or self.size_domains):
            pieces = []
            for half in (slice(count // 2), slice(count // 2, None)):
                pieces += self._isolate(
                    take(inputs, half), watch, [take_trace(t, half) for t in traces], sifted
                )
            if any(p.error is not None or not p.traces for p in pieces):
                return pieces
        if not self._judges_errors:
            raise runner.component.fault(f"raised {summarize(error)}") from error
        # If it raises only on several rows together, one is blamed, and will then show as flaky.
        pieces[0].error = error
        return pieces

    def _sift(
        self, inputs: Arrays, watch: Watch, traces: list[Trace], loss: ProcessLostError
    ) -> list[_Piece]:
        """Find the fatal rows one at a time, since halving would cost a process at every step."""
        runner, guard, started = self.runners[len(traces)], self.guard, time.monotonic()
        count, fatal = row_count(inputs), dict[int, ProcessLostError]()
        for at in range(count):
            row = take(inputs, slice(at, at + 1))
            waiting = nullcontext() if guard.has_hung else guard.waiting_for(row)
            try:
                with waiting, np.errstate(all="ignore"):
                    runner.run(row)
            except ProcessLostError as lost:
                fatal[at] = lost
            except Exception:  # It is raised again below.
                pass
            if fatal and not guard.time_left():
                break
        if loss.hung and not fatal:
            guard.excuse_hang(time.monotonic() - started)
        pieces, edges = [], sorted({0, at + 1, *fatal, *(row + 1 for row in fatal)})
        for start, end in pairwise(edges):
            own = [take_trace(each, slice(start, end)) for each in traces]
            if start in fatal:
                pieces.append(_Piece(1, own, fatal[start]))
            else:
                pieces += self._isolate(take(inputs, slice(start, end)), watch, own, runner)
        return pieces + [_Piece(count - edges[-1], [])] * (edges[-1] < count)

    def _join(self, pieces: list[_Piece], at: int, watched: bool, inputs: Arrays) -> Trace:
        if len(pieces) == 1 and pieces[0].traces[at:]:
            return pieces[0].traces[at]
        like = self._examples.get((at, watched)) or self._examples.get((at, not watched))
        if like is None:
            error = next(p.error for p in pieces if p.error is not None and len(p.traces) == at)
            raise _raised_on_every_seed(self.runners[at], error, take(inputs, slice(1))) from error
        return join_traces(
            [p.traces[at] if p.traces[at:] else blank_trace(like, p.count) for p in pieces]
        )

    def _pair(self, traces: list[Trace]) -> None:
        """The first rows that both models have run settle which outputs go together."""
        model, reference = self.runners
        ours = _without(traces[0].outputs, (*model.layers, *model.info.diagnostics))
        theirs = _without(traces[1].outputs, reference.info.diagnostics)
        given = {"outputs": ours, "reference": theirs, "models": (model.info, reference.info)}
        if (names := first_answer(model.adapter.plugins, "pair", **given)) is None:
            names = {name: name for name in theirs if name in ours}
        self.reference_names = reference.other_names = dict(names)
        model.other_names = {new: old for old, new in names.items()}
        # An output with no partner must not pass for the model's output of the same name.
        self._hidden = {*reference.info.diagnostics, *(ours.keys() - names.keys())}

    def as_paired(self, reference: Arrays) -> Arrays:
        """Return the reference's outputs under the model's names."""
        shown = _without(reference, self._hidden or ())
        return frozen({self.reference_names.get(name, name): shown[name] for name in shown})


def _without(outputs: Arrays, names: Collection[str]) -> Arrays:
    return {name: each for name, each in outputs.items() if name not in names}


def _raised_on_every_seed(runner: Runner, error: BaseException, seeds: Arrays) -> ConfigError:
    key, inputs = runner.component.key, {n: seeds[column] for n, column in runner.binding.items()}
    account = first_answer(runner.adapter.plugins, "advise", error=error, inputs=inputs, key=key)
    return ConfigError(
        f"The {key} {runner.component.name!r} raised an error on every seed. The first was "
        f"{account or summarize(error)}"
    )
