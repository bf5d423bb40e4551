"""Runs a batch through the model and its reference, and isolates the rows that raise."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np

from tensorfuzz_core.execution.runner import Runner, blank_trace, join_traces, take_trace
from tensorfuzz_core.spec.arrays import Array, Arrays, concatenate, frozen, row_count, take
from tensorfuzz_core.spec.errors import ConfigError, TensorFuzzError, summarize
from tensorfuzz_core.spec.exchange import Trace


@dataclass(frozen=True, kw_only=True)
class Execution:
    """A batch, and everything that running it gave."""

    inputs: Arrays
    seed_ids: Array
    model: Trace
    reference: Arrays | None
    errors: Array
    """`(n,)` objects: an exception or None."""
    ran: Array
    """`(n,)` booleans: the row has outputs."""

    @classmethod
    def joined(cls, runs: list[Self], inputs: Arrays) -> Self:
        references = [run.reference for run in runs if run.reference is not None]
        return cls(
            inputs=inputs,
            model=join_traces([run.model for run in runs]),
            reference=frozen(concatenate(references)) if references else None,
            **{
                n: np.concatenate([getattr(run, n) for run in runs])
                for n in ("seed_ids", "errors", "ran")
            },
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
        )


@dataclass
class _Piece:
    """A stretch of a batch, with a trace for each model unless it raised."""

    count: int
    traces: list[Trace] | None
    error: Exception | None = None


class Executor:
    def __init__(self, model: Runner, reference: Runner | None, judges_errors: bool) -> None:
        self.model, self.reference = model, reference
        self.runners = [model] if reference is None else [model, reference]
        self._judges_errors = judges_errors
        self._last_traces: dict[bool, list[Trace]] = {}
        self.reference_names: dict[str, str] = {}
        """The reference's outputs that are renamed to match the model's."""

    def execute(
        self, inputs: Arrays, seed_ids: Array, tapped: bool, chunk: int | None = None
    ) -> Execution:
        count = len(seed_ids)
        chunk = chunk or count
        pieces: list[_Piece] = []
        for start in range(0, count, chunk):
            pieces += self._isolate(take(inputs, slice(start, start + chunk)), tapped)
        errors, sizes = np.empty(count, object), [piece.count for piece in pieces]
        for start, piece in zip(accumulate([0, *sizes]), pieces, strict=False):
            errors[start] = piece.error
        traces = self._join(pieces, tapped)
        return Execution(
            inputs=inputs,
            seed_ids=seed_ids,
            model=traces[0],
            reference=self._matched(traces[1].outputs, traces[0].outputs) if traces[1:] else None,
            errors=errors,
            ran=np.repeat([piece.traces is not None for piece in pieces], sizes),
        )

    def _isolate(self, inputs: Arrays, tapped: bool) -> list[_Piece]:
        """Run a batch, halving it wherever it raises."""
        count, traces = row_count(inputs), []
        try:
            for runner in self.runners:
                # Overflow is what we are looking for; NumPy need not warn about each one.
                with np.errstate(all="ignore"):
                    traces.append(runner.run(inputs, tapped and runner is self.model))
        except TensorFuzzError:
            raise
        except SystemExit as stop:
            raise runner.component.fault(f"tried to exit: {summarize(stop)}") from stop
        except Exception as raised:
            error = raised
        else:
            self._last_traces[tapped] = traces
            return [_Piece(count, traces)]
        if not self._judges_errors:
            raise runner.component.fault(f"raised {summarize(error)}") from error
        if count == 1:
            return [_Piece(1, None, error)]
        halves = (slice(count // 2), slice(count // 2, None))
        pieces = [piece for half in halves for piece in self._isolate(take(inputs, half), tapped)]
        if all(piece.error is None for piece in pieces):
            # It raises only on these rows together. Blame one, which will then show as flaky.
            pieces[0].error = error
        return pieces

    def _join(self, pieces: list[_Piece], tapped: bool) -> list[Trace]:
        if len(pieces) == 1 and pieces[0].traces:
            return pieces[0].traces
        like = self._last_traces.get(tapped) or self._last_traces.get(not tapped)
        if like is None:
            error = pieces[0].error
            assert error is not None
            subject = "The model or its reference" if self.reference else self.model.component.title
            raise ConfigError(
                f"{subject} raised an error on every seed, so check their shape and type. "
                f"The first was {summarize(error)}"
            ) from error
        parts = [p.traces or [blank_trace(trace, p.count) for trace in like] for p in pieces]
        return [join_traces(list(traces)) for traces in zip(*parts, strict=True)]

    def _matched(self, reference: Arrays, outputs: Arrays) -> Arrays:
        own = [name for name in outputs if name not in self.model.layers]
        if len(own) == len(reference) == 1:
            self.reference_names = dict(zip(reference, own, strict=True))
        return frozen({self.reference_names.get(n, n): column for n, column in reference.items()})
