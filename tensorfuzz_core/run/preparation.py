"""Gets a search ready. Cheap checks come first, so most mistakes show before a model loads."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from tensorfuzz_core.config.comparing import is_self, reference_of, require_source
from tensorfuzz_core.config.settings import IN_PROCESS, Config
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.execution.bench import PairBench
from tensorfuzz_core.execution.borrowing import joint_vocabulary
from tensorfuzz_core.execution.executor import Execution, Executor
from tensorfuzz_core.execution.objective import Objective
from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.execution.watch import Watch
from tensorfuzz_core.findings.groups import Findings
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.findings.reproducer import Reproducer
from tensorfuzz_core.findings.sample import Sample
from tensorfuzz_core.host.assembly import Assembler
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.host.randomness import Randomness
from tensorfuzz_core.host.reporting import Reporting
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.inputs.seeding import Seeding, StoredSeeds
from tensorfuzz_core.run.baseline import Baseline
from tensorfuzz_core.run.compiled import with_eager_self
from tensorfuzz_core.run.fitting import fit
from tensorfuzz_core.run.prepared import Prepared, StoredObjective
from tensorfuzz_core.run.regression_check import RegressionCheck
from tensorfuzz_core.search.approaches import Approaches
from tensorfuzz_core.search.budget import RunBudget
from tensorfuzz_core.search.corpus import CorpusStore, row_bytes
from tensorfuzz_core.search.coverage import Coverage
from tensorfuzz_core.search.elites import EliteArchive
from tensorfuzz_core.search.evaluator import Evaluator
from tensorfuzz_core.search.gradients import Gradients
from tensorfuzz_core.search.loop import Search
from tensorfuzz_core.search.mutation import MutationStage
from tensorfuzz_core.search.scheduler import Scheduler, find_targets
from tensorfuzz_core.search.sizing import Sizing
from tensorfuzz_core.search.statistics import Statistics
from tensorfuzz_core.spec.arrays import Array, Arrays, frozen, is_ragged, row_count, take
from tensorfuzz_core.spec.descriptions import Context, ModelInfo
from tensorfuzz_core.spec.errors import ConfigError, suggest
from tensorfuzz_core.spec.shapes import shape_groups

if TYPE_CHECKING:
    from tensorfuzz_core.workers.pool import Pool


_SEEDS_TO_VERIFY = 16


class Preparation:
    def __init__(
        self,
        config: Config,
        files: UserFiles,
        cleanup: ExitStack,
        console_only: bool = False,
        assembler: Assembler | None = None,
        is_new: bool = False,
    ) -> None:
        """A run that `is_new` may be given a reference. A stored one keeps what it had."""
        self._is_new = is_new
        self._config, self._files, self._cleanup = config, files, cleanup
        self._assembler = assembler or Assembler(files)
        self._pipeline = self._assembler.pipeline(config)
        if console_only:  # The others would write over what they made of the run itself.
            console = [each for each in self._pipeline.reporters if each.name == "console"]
            self._pipeline = replace(self._pipeline, reporters=console)
        self.reporting = Reporting(self._pipeline.reporters, self._assembler.problems)
        self._randomness = Randomness(config.random_seed)
        self.components: list[Component] = []
        self._partner: ModelInfo | None = None
        self._context = Context(note=self.reporting.note, rng=np.random.default_rng(0))

    def prepare(
        self,
        regressions: Regressions,
        source: object = None,
        earlier: Mapping[str, StoredObjective] | None = None,
        objectives_then: Collection[str] | None = None,
    ) -> Prepared:
        """`source` takes the place of the config's seeds. `earlier` holds the checks of a stored
        run, whose seeds must all run again whatever the time."""
        config, pipeline, note = self._config, self._pipeline, self.reporting.note
        source = next(s for s in (source, config.seeds, pipeline.preset.seeds) if s is not None)
        accepted = config.baseline and self._files.of("baseline").resolve(config.baseline)
        baseline = Baseline(accepted, config.compare) if accepted else None
        origin = self._assembler.seeds(source)
        seeding = Seeding(self._set_up(origin), config.inputs or {})
        if self._is_new:  # Only now, since this loads the model's file.
            config = self._config = with_eager_self(config, self._assembler, pipeline.preset)
        if self._is_new and is_self(config.reference):
            with_eager = self._assembler.objectives(config, pipeline.preset)
            pipeline = self._pipeline = replace(pipeline, objectives=with_eager)
        if config.compare:
            require_source(config.reference)
        if objectives_then is not None:  # A later release may bring more by default.
            kept = [c for c in pipeline.objectives if c.chosen or c.name in objectives_then]
            pipeline = replace(pipeline, objectives=kept)
        # A row of another size need not give what its seed does.
        keeps_sizes = any(each.wants("judge", "seed_outputs") for each in pipeline.objectives)
        limits, size_probe, regressions, regression_seed_ids = fit(
            seeding, self.runners, regressions, config, self._files.of("inputs"), note, keeps_sizes
        )
        if baseline:
            baseline.check_fits(limits)
        steering = pipeline.sampler.wants("sample", "leaders")
        executor = self._executor(steering)
        executor.size_probe = size_probe
        executor.pair_first(take(limits.seeds, slice(1)))
        budget = RunBudget(config)
        first_rows = row_count(limits.seeds) + len(regressions)
        if len(regressions) and budget.affordable(first_rows) < first_rows:
            raise ConfigError("`executions` must cover the seeds and the regression inputs.")
        most = row_bytes(limits.columns, limits.widest_seeds)
        first = sum(column.nbytes for column in take(limits.seeds, slice(1)).values())
        growth = most / first if limits.axes.varying else 1
        sizing = Sizing(
            config, pipeline.preset.batch_size, most, executor, growth, bool(limits.texts)
        )
        seed_run = self._run_seeds(limits, sizing, budget, timed=earlier is None)
        executor.expect_only(seed_run.model.decisions)
        sizing = replace(sizing, growth=max(growth, _text_growth(limits, executor, seed_run)))
        corpus = self._corpus(seed_run.inputs, sizing, limits)
        if steering and not executor.model.component.has("trace"):
            note("This back end cannot watch risky operations, so the search steers by outputs.")
        whole = seed_run.take(seed_run.complete)
        ran, thresholds = _of_commonest_shape(whole), dict[str, Array]()
        for runner in executor.runners:
            runner.verify(take(ran.inputs, slice(_SEEDS_TO_VERIFY)))
            thresholds |= (
                runner.thresholds(ran.inputs) if runner.component.has("thresholds") else {}
            )
        if any(output.dtype.kind == "T" for output in ran.model.outputs.values()):
            coverage = self._assembler.text_coverage(config, pipeline.preset) or pipeline.coverage
            pipeline = replace(pipeline, coverage=coverage)

        objectives = [Objective(each, limits, seed_run, executor) for each in pipeline.objectives]
        gradients = Gradients(executor, objectives, limits)
        wanted = steering and any(each.wants("mutate", "gradient") for each in pipeline.mutators)
        summaries = executor.model.info.summaries
        differentiable = wanted and gradients.probe(take(ran.inputs, slice(1)), budget)
        self._context = replace(
            self._context,
            columns=dict(limits.columns),
            stated_ranges=tuple(filter(seeding.has_stated_range, limits.mutated)),
            seeds=limits.widest_seeds,
            thresholds=frozen(thresholds),
            vocabulary=joint_vocabulary(self.runners if limits.texts else []),
            seed_outputs=_with_all(summaries, ran.model.outputs, whole.model.outputs),
            seed_reference=ran.reference and _with_all(summaries, ran.reference, whole.reference),
            seed_risks=seed_run.model.risks,
            seed_decisions=seed_run.model.decisions,
            layers=executor.model.layers,
            model=executor.model.info,
            reference=executor.reference.info if executor.reference else None,
            reference_names={new: old for old, new in executor.reference_names.items()},
            steering=steering,
            is_timed=config.executions is None,
            differentiable=differentiable,
            comparing=config.compare,
            objectives=tuple(each.plugin for each in pipeline.objectives),
            bench=PairBench(executor, seed_run, self._localise) if executor.reference else None,
            baseline=baseline.result.measurements if baseline else None,
        )
        singles = [pipeline.sampler, pipeline.coverage, pipeline.index, pipeline.decisions]
        words = [
            word
            for c in pipeline.objectives
            for word in self._set_up(c, (earlier or {}).get(c.name)).call("dictionary") or ()
        ]
        self._context = replace(self._context, dictionary=tuple(map(str, words)))
        for component in (
            *filter(None, singles),
            pipeline.scheduler,
            *pipeline.mutators,
            *pipeline.reporters,
        ):
            self._set_up(component)
        targets = find_targets(pipeline.mutators, self._context_for, limits.mutated)
        stage = MutationStage(
            targets=targets,
            limits=limits,
            executor=executor,
            gradients=gradients if differentiable else None,
            randomness=self._randomness,
        )
        if self._pool:
            self._pool.equip(
                stage, StoredSeeds(columns=dict(limits.seeds), suggested=seeding.suggested)
            )
        evaluator = Evaluator(executor, objectives, limits, seed_run)
        decisions = pipeline.decisions if seed_run.model.decisions else None
        covered = Coverage(pipeline.coverage, pipeline.index, decisions, note)
        search = Search(
            sampler=pipeline.sampler,
            scheduler=Scheduler(pipeline.scheduler, list(targets), sizing),
            stage=self._pool or stage,
            evaluator=evaluator,
            coverage=covered,
            elites=EliteArchive(evaluator, covered.signal_names),
            corpus=corpus,
            findings=Findings(
                Reproducer(
                    executor,
                    limits,
                    note,
                    budget.time_to_work,
                    partial(pipeline.preset.diagnose, self._context),
                    targets,
                ),
                objectives,
                config.max_findings,
                Sample(sizing.input_bytes),
                baseline.like if baseline else lambda group: False,
            ),
            stats=Statistics(Approaches(whole.model.risks)),
            budget=budget,
            observers=[c for c in self.components if c.kind != "mutator" and c.has("observe")],
            randomness=self._randomness,
        )
        return Prepared(
            config=config,
            context=self._context,
            search=search,
            regression_check=RegressionCheck(search, regressions, regression_seed_ids),
            components=self.components,
            reporting=self.reporting,
            seed_limits=seeding.suggested,
            reset=self._reset,
            baseline=baseline,
        )

    def for_worker(self, seeds: object) -> tuple[MutationStage, CorpusStore]:
        search = self.prepare(Regressions({}, {}), seeds, earlier={}).search
        assert isinstance(search.stage, MutationStage)
        return search.stage, search.corpus

    @cached_property
    def runners(self) -> list[Runner]:
        """The model, and the reference if there is one."""
        model = self._config.model
        given = {"model": model, "reference": reference_of(model, self._config.reference)}
        models = [
            self._assembler.model(k, v) for k, v in given.items() if v is not None or k == "model"
        ]
        runners = list[Runner]()
        for component, adaptation in models:
            ready = self._pool.remote(component) if self._pool else self._set_up(component)
            runners.append(Runner(ready, adaptation, self.reporting.note))
            self._partner = runners[0].own
        return runners

    @cached_property
    def _pool(self) -> "Pool | None":
        if self._config.workers == 1 and self._config.cluster is None:
            return None
        from tensorfuzz_core.workers.pool import Pool

        theirs = self._config.model_copy(
            update=IN_PROCESS | dict.fromkeys(("seeds", "reporters", "baseline"))
        )
        preparing = partial(Preparation, theirs, self._files)
        return Pool(self._config, preparing, self._cleanup, self.reporting.note)

    def _localise(self, model: Component) -> Component:
        if not self._pool:
            return model
        local = Component(model.kind, model.name, model.plugin, key=model.key)
        local.call("setup", context=self._context_for(local))
        self._cleanup.callback(local.call, "close")
        return local

    def _run_seeds(
        self, limits: Limits, sizing: Sizing, budget: RunBudget, timed: bool
    ) -> Execution:
        total, note = row_count(limits.seeds), self.reporting.note
        rows = limits.starting_rows(count := budget.affordable(total), note)
        run = sizing.executor.execute(
            rows, np.arange(count), sizing.executor.watch, sizing.for_seeds(count, budget, timed)
        )
        if len(run) < total:
            note(f"The budget covers only the first {len(run):,} of {total:,} seeds.")
        return run

    def _corpus(self, seeds: Arrays, sizing: Sizing, limits: Limits) -> CorpusStore:
        note = self.reporting.note
        try:
            corpus = CorpusStore(
                seeds,
                sizing.input_bytes,
                self._config.corpus_memory,
                sizing.batch_size(),
                limits.axes.by_column,
            )
        except (MemoryError, ValueError):
            raise ConfigError(
                "This machine cannot set aside that much: lower corpus_memory."
            ) from None
        if not corpus.seeds_fit:
            note(
                "The seeds fill corpus_memory, so few other rows are kept. Raise it, or use fewer."
            )
        return corpus

    def _executor(self, steering: bool) -> Executor:
        model, *others = self.runners
        model.layers = self._wanted_layers(model)
        judges_errors = any(each.wants("judge", "errors") for each in self._pipeline.objectives)
        watch = Watch.RISKS if steering else Watch.NOTHING
        if self._pipeline.decisions:
            watch |= Watch.DECISIONS
        return Executor(model, others[0] if others else None, judges_errors, watch)

    def _wanted_layers(self, model: Runner) -> tuple[str, ...]:
        layers: dict[str, None] = {}
        for watcher in filter(None, [self._pipeline.coverage, *self._pipeline.objectives]):
            for layer in watcher.call("wanted_layers", model=model.info) or ():
                if layer not in model.info.layers:
                    hint = suggest(layer, model.info.layers)
                    raise watcher.fault(f"wants the layer {layer!r}, which is not there. {hint}")
                layers[layer] = None
        return tuple(layers)

    def _context_for(self, component: Component) -> Context:
        partner = self._partner if component.key == "reference" else None
        return replace(self._context, rng=self._randomness.for_setup(component), partner=partner)

    def _reset(self, component: Component) -> None:
        component.call("setup", context=self._context_for(component))

    def _set_up(self, component: Component, earlier: StoredObjective | None = None) -> Component:
        if component.has("setup"):
            context = replace(
                self._context_for(component), criterion=earlier.criterion if earlier else None
            )
            component.call("setup", context=context)
        self._cleanup.callback(component.call, "close")
        if earlier and earlier.state is not None:
            component.call("load_state", state=earlier.state)
        self.components.append(component)
        return component


def _text_growth(limits: Limits, executor: Executor, seed_run: Execution) -> float:
    """Return how many times the first seed's length a text can reach, if outputs grow with it."""
    outputs = seed_run.model.outputs.values()
    if not (executor.model.info.summaries or any(map(is_ragged, outputs))):
        return 1
    first = {name: np.strings.str_len(limits.seeds[name][:1]).max() for name in limits.texts}
    return max([1, *(limits.texts[name].max_length / max(1, n) for name, n in first.items())])


def _with_all(names: Collection[str], some: Arrays, every: Arrays | None) -> Arrays:
    """A summary has one shape for every seed, though the outputs that it sums up do not."""
    whole = {n: each for n, each in (every or {}).items() if n in names and not is_ragged(each)}
    return frozen({**some, **whole})


def _of_commonest_shape(run: Execution) -> Execution:
    groups = shape_groups(run.inputs, run.model.outputs, run.reference or {})
    return run.take(max(groups, key=len)) if groups else run
