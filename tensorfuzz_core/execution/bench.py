"""Lends the two models to objectives, for experiments of their own."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tensorfuzz_core.execution.executor import Execution, Executor
from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.spec.arrays import Arrays, row_count, take
from tensorfuzz_core.spec.experiments import Visit, Weight

# Returns a model that is loaded in this process, since a visit cannot be sent to a worker.
Localise = Callable[[Component], Component]


class Handle:
    def __init__(
        self, runner: Runner, executor: Executor, localise: Localise, seed: Arrays
    ) -> None:
        self._runner, self._executor, self._localise, self._seed = runner, executor, localise, seed

    def predict(self, rows: Arrays) -> Arrays:
        return self._outputs(self._runner, rows)

    def unoptimised(self, rows: Arrays) -> Arrays | None:
        has_hook = self._runner.component.has("unoptimised")
        return self._outputs(self._calling("unoptimised"), rows) if has_hook else None

    def predict_with(self, predict: Callable[[Arrays], Arrays], rows: Arrays) -> Arrays:
        return self._outputs(self._runner.apart(predict), rows)

    def weights(self) -> Mapping[str, Weight]:
        has_hook = self._runner.component.has("weights")
        return self._local.component.call_unguarded("weights") if has_hook else {}

    def walk(
        self, rows: Arrays, weights: Arrays | None, visit: Visit | None, together: bool = False
    ) -> Arrays:
        if not self._runner.component.has("walk"):
            raise NotImplementedError("its back end cannot look inside it")
        runner = self._calling("walk", weights=weights, visit=visit)
        if runner.info.walks_any_batch:
            runner.info = replace(runner.info, max_batch_size=None)
        return self._outputs(runner, rows, together)

    def layers(self, row: Arrays) -> Arrays:
        self._executor.rows_rerun += 1
        with np.errstate(all="ignore"):
            return self._runner.every_layer(row)

    def feed(self, rows: Arrays) -> Arrays:
        return self._runner.adapter.inputs({n: rows[c] for n, c in self._runner.binding.items()})

    def ask(self, hook: str, **arguments: object) -> Any:
        has_hook = self._runner.component.has(hook)
        return self._local.component.call_unguarded(hook, **arguments) if has_hook else None

    @cached_property
    def _local(self) -> Runner:
        if (component := self._localise(self._runner.component)) is self._runner.component:
            return self._runner
        local = copy.copy(self._runner)
        local.component = component
        local.run(self._seed)  # Back ends finish loading on their first row.
        return local

    def _calling(self, hook: str, **arguments: Any) -> Runner:
        call = partial(self._local.component.call_unguarded, hook, **arguments)
        return self._local.apart(lambda inputs: call(inputs=inputs))

    def _outputs(self, runner: Runner, rows: Arrays, together: bool = False) -> Arrays:
        self._executor.rows_rerun += row_count(rows)
        with np.errstate(all="ignore"):
            outputs = runner.run_together(rows) if together else runner.run(rows).outputs
        is_reference = self._runner is self._executor.reference
        return self._executor.as_paired(outputs) if is_reference else outputs


class _Seeds(Mapping[int, tuple[Arrays, Arrays, Arrays]]):
    def __init__(self, run: Execution) -> None:
        self._run, self._ids = run, np.flatnonzero(run.complete).tolist()

    def __getitem__(self, at: int) -> tuple[Arrays, Arrays, Arrays]:
        run, row = self._run, slice(at, at + 1)
        if not (0 <= at < len(run) and run.complete[at]):
            raise KeyError(at)
        return take(run.inputs, row), take(run.model.outputs, row), take(run.reference or {}, row)

    def __iter__(self) -> Iterator[int]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)


class PairBench:
    def __init__(self, executor: Executor, seed_run: Execution, localise: Localise) -> None:
        self.seeds = _Seeds(seed_run)
        first = self.seeds[next(iter(self.seeds))][0]
        self.model, self.reference = (
            Handle(runner, executor, localise, first) for runner in executor.runners
        )
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]
