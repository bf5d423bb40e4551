"""Runs the seeds, which settles the limits, the batch sizes and the room in the corpus."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.execution.executor import Execution, Executor
from tensorfuzz_core.execution.guard import Guard
from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.execution.watch import Watch
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.host.pipeline import Pipeline
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.inputs.seeding import Seeding
from tensorfuzz_core.run.fitting import fit
from tensorfuzz_core.search.budget import RunBudget
from tensorfuzz_core.search.corpus import CorpusStore, row_bytes
from tensorfuzz_core.search.sizing import Sizing
from tensorfuzz_core.spec.arrays import Array, is_ragged, row_count, take
from tensorfuzz_core.spec.errors import ConfigError, suggest
from tensorfuzz_core.spec.shapes import shape_groups

_Note = Callable[[str], None]
_FEWEST_FOR_SCALES = 16


@dataclass(frozen=True, kw_only=True)
class Seeded:
    limits: Limits
    executor: Executor
    budget: RunBudget
    sizing: Sizing
    corpus: CorpusStore
    run: Execution
    complete: Execution
    """The seeds on which nothing raised, or a sample of them if their outputs are wide."""
    typical: Execution
    """Of those, the ones of the commonest shape."""
    regressions: Regressions
    regression_seed_ids: Array


def run_seeds(
    config: Config,
    pipeline: Pipeline,
    runners: list[Runner],
    seeding: Seeding,
    regressions: Regressions,
    files: UserFiles,
    note: _Note,
    timed: bool,
    guard: Guard,
) -> Seeded:
    # A row of another size need not give what its seed does.
    keeps_sizes = any(each.wants("judge", "seed_outputs") for each in pipeline.objectives)
    limits, regressions, regression_seed_ids = fit(
        seeding, runners, regressions, config, files, note, keeps_sizes
    )
    executor = _executor(pipeline, runners, guard)
    if limits.axes.by_default:
        executor.size_domains = [each for each in seeding.domains if each.has("excludes")]
    executor.pair_first(take(limits.seeds, slice(1)))
    budget = RunBudget(config, times_seeds=timed)
    guard.time_left = budget.time_to_work
    first_rows = row_count(limits.seeds) + len(regressions)
    if len(regressions) and budget.affordable(first_rows) < first_rows:
        raise ConfigError("`executions` must cover the seeds and the regression inputs.")
    sizing = _sizing(config, pipeline, limits, executor)
    total = row_count(limits.seeds)
    count = budget.affordable(total)
    rows, sizes = limits.starting_rows(count, note), sizing.for_seeds(count, budget)
    run = executor.execute(rows, np.arange(count), executor.watch, sizes)
    if len(run) < total:
        note(f"The budget covers only the first {len(run):,} of {total:,} seeds.")
    executor.expect_only(run.model.decisions)
    sizing = replace(sizing, growth=max(sizing.growth, _text_growth(limits, executor, run)))
    corpus = _corpus(config, run, sizing, limits, note)
    if pipeline.steering and not executor.model.component.has("trace"):
        note("This back end cannot watch risky operations, so the search steers by outputs.")
    complete = _evenly(run, np.flatnonzero(run.complete), sizing)
    return Seeded(
        limits=limits,
        executor=executor,
        budget=budget,
        sizing=sizing,
        corpus=corpus,
        run=run,
        complete=complete,
        typical=_of_commonest_shape(complete),
        regressions=regressions,
        regression_seed_ids=regression_seed_ids,
    )


def _executor(pipeline: Pipeline, runners: list[Runner], guard: Guard) -> Executor:
    runners[0].layers = _wanted_layers(pipeline, runners[0])
    judges_errors = any(each.wants("judge", "errors") for each in pipeline.objectives)
    watch = Watch.RISKS if pipeline.steering else Watch.NOTHING
    if pipeline.decisions:
        watch |= Watch.DECISIONS
    return Executor(runners, judges_errors, watch, guard)


def _wanted_layers(pipeline: Pipeline, model: Runner) -> tuple[str, ...]:
    layers: dict[str, None] = {}
    for watcher in filter(None, [pipeline.coverage, *pipeline.objectives]):
        for layer in watcher.call("wanted_layers", model=model.info) or ():
            if layer not in model.info.layers:
                hint = suggest(layer, model.info.layers)
                raise watcher.fault(f"wants the layer {layer!r}, which is not there. {hint}")
            layers[layer] = None
    return tuple(layers)


def _sizing(config: Config, pipeline: Pipeline, limits: Limits, executor: Executor) -> Sizing:
    most = row_bytes(limits.columns, limits.widest_seeds)
    first = sum(column.nbytes for column in take(limits.seeds, slice(1)).values())
    growth = most / first if limits.axes.varying else 1
    return Sizing(config, pipeline.preset.batch_size, most, executor, growth, bool(limits.texts))


def _text_growth(limits: Limits, executor: Executor, seed_run: Execution) -> float:
    """Return how many times the first seed's length a text can reach, if outputs grow with it."""
    outputs = seed_run.model.outputs.values()
    if not (executor.model.info.summaries or any(map(is_ragged, outputs))):
        return 1
    first = {name: np.strings.str_len(limits.seeds[name][:1]).max() for name in limits.texts}
    return max([1, *(limits.texts[name] / max(1, n) for name, n in first.items())])


def _corpus(
    config: Config, run: Execution, sizing: Sizing, limits: Limits, note: _Note
) -> CorpusStore:
    memory, axes = config.corpus_memory, limits.axes.by_column
    try:
        corpus = CorpusStore(run.inputs, sizing.input_bytes, memory, sizing.batch_size(), axes)
    except (MemoryError, ValueError):
        raise ConfigError("This machine cannot set aside that much: lower corpus_memory.") from None
    if not corpus.seeds_fit:
        note("The seeds fill corpus_memory, so few other rows are kept. Raise it, or use fewer.")
    return corpus


def _evenly(run: Execution, rows: Array, sizing: Sizing) -> Execution:
    """Plugins take their scales from these, and make several copies to do so."""
    step = -(-len(rows) // max(sizing.most_rows(), _FEWEST_FOR_SCALES))
    return run.take(np.isin(np.arange(len(run)), rows[:: max(1, step)]))


def _of_commonest_shape(run: Execution) -> Execution:
    groups = shape_groups(run.inputs, run.model.outputs, run.reference or {})
    return run.take(max(groups, key=len)) if groups else run
