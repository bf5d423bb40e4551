"""Gets a search ready. Cheap checks come first, so most mistakes show before a model loads."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from tensorfuzz_core.config.self_reference import reference_of
from tensorfuzz_core.config.settings import IN_PROCESS, Config
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.execution.guard import SUPERVISION, Guard
from tensorfuzz_core.execution.objective import Objective
from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.host.assembly import Assembler
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.host.lifecycle import Lifecycle
from tensorfuzz_core.host.pipeline import Pipeline
from tensorfuzz_core.host.presets import load_preset
from tensorfuzz_core.host.randomness import Randomness
from tensorfuzz_core.host.reporting import Reporting
from tensorfuzz_core.inputs.seeding import Seeding, StoredSeeds
from tensorfuzz_core.run.building import build_search, describe_run
from tensorfuzz_core.run.prepared import Prepared, StoredObjective
from tensorfuzz_core.run.regression_check import RegressionCheck
from tensorfuzz_core.run.retesting import Retester
from tensorfuzz_core.run.seed_run import Seeded, run_seeds
from tensorfuzz_core.search.corpus import CorpusStore
from tensorfuzz_core.search.gradients import Gradients
from tensorfuzz_core.search.mutation import MutationStage
from tensorfuzz_core.search.scheduler import find_targets
from tensorfuzz_core.spec.arrays import take
from tensorfuzz_core.spec.results import Plan

if TYPE_CHECKING:
    from tensorfuzz_core.workers.pool import Pool

_SEEDS_TO_VERIFY = 16


class Preparation:
    def __init__(
        self,
        config: Config,
        files: UserFiles,
        cleanup: ExitStack,
        assembler: Assembler | None = None,
        stored: Plan | None = None,
        is_new: bool = False,
        console_only: bool = False,
    ) -> None:
        """A run that `is_new` may be given a reference. One with a `stored` plan keeps the
        defaults that it had."""
        self._assembler = assembler or Assembler(files)
        self._pairing = None
        if is_new:
            self._pairing = load_preset(self._assembler.registry, config.search).policy("pair")
            config = config.model_copy(update=self._pairing.call("pair", settings=dict(config)))
        self._config, self._files, self._cleanup, self._stored = config, files, cleanup, stored
        self._pipeline = pipeline = Pipeline(config, self._assembler, stored)
        if console_only:  # The others would write over what they made of the run itself.
            pipeline.reporters = [each for each in pipeline.reporters if each.name == "console"]
        self.reporting = Reporting(pipeline.reporters, self._assembler.problems)
        self._lifecycle = Lifecycle(self.reporting.note, Randomness(config.random_seed), cleanup)
        self._lifecycle.learn(progress=self.reporting.progress, comparing=config.compare)
        self._guard, self._supervision = Guard(config), SUPERVISION.get()
        if self._supervision:
            self._supervision.join(self._guard, self.reporting.note)

    def prepare(
        self,
        regressions: Regressions,
        source: object = None,
        earlier: Mapping[str, StoredObjective] | None = None,
    ) -> Prepared:
        """`source` takes the place of the config's seeds. `earlier` holds the objectives of a
        stored run, whose seeds must all run again whatever the time."""
        baseline = self._open_baseline()
        seeding = self._open_seeds(source)
        self._load_models()
        seeded = self._run_seeds(seeding, regressions, timed=earlier is None)
        objectives = [
            Objective(each, seeded.limits, seeded.run, seeded.executor)
            for each in self._pipeline.objectives
        ]
        describe_run(self._lifecycle, self._config, self._pipeline, seeding, seeded, self._localise)
        gradients = self._probe_gradients(seeded, objectives)
        self._set_up_plugins(earlier or {})
        stage = self._mutation_stage(seeding, seeded, gradients)
        search = build_search(
            self._lifecycle,
            self._config,
            self._pipeline,
            seeded,
            objectives,
            stage,
            self._pool if self._pool and self._pool.is_equipped else None,
            baseline,
        )
        regression_check = RegressionCheck(search, seeded.regressions, seeded.regression_seed_ids)
        if baseline:
            baseline.call("check_baseline", retester=Retester(regression_check))
        return Prepared(
            preset=self._pipeline.preset,
            config=self._config,
            search=search,
            regression_check=regression_check,
            lifecycle=self._lifecycle,
            reporting=self.reporting,
            seed_limits=seeding.suggested,
            traits=self._pipeline.model_traits,
            baseline=baseline,
        )

    def for_worker(self, seeds: object) -> tuple[MutationStage, CorpusStore]:
        search = self.prepare(Regressions({}, {}), seeds, earlier={}).search
        assert isinstance(search.stage, MutationStage)
        return search.stage, search.corpus

    def _open_baseline(self) -> Component | None:
        if not self._config.baseline:
            return None
        policy = self._pipeline.preset.policy("objections")
        folder = self._files.of("baseline").resolve(self._config.baseline)
        measured = policy.call("load_baseline", folder=folder, comparing=self._config.compare)
        self._lifecycle.learn(baseline=measured)
        return policy

    def _open_seeds(self, source: object) -> Seeding:
        choices = (source, self._config.seeds, self._pipeline.preset.seeds)
        origin = self._assembler.seeds(next(each for each in choices if each is not None))
        domains = self._assembler.from_preset("domain", self._pipeline.preset.domains)
        return Seeding(self._lifecycle.set_up(origin), self._config, domains)

    def _load_models(self) -> None:
        """Load them, and choose the defaults that suit them."""
        if self._pairing and self._config.reference is None:
            # Only now, since asking the model loads its file.
            reference = self._pairing.call(
                "find_reference", settings=dict(self._config), ask_model=self._ask_model
            )
            self._config = self._config.model_copy(update={"reference": reference})
        self._pipeline.suit_models(self._config, [runner.own for runner in self.runners])

    def _ask_model(self, hook: str) -> Any:
        return self._assembler.model("model", self._config.model)[0].call(hook)

    def _run_seeds(self, seeding: Seeding, regressions: Regressions, timed: bool) -> Seeded:
        files, note = self._files.of("inputs"), self.reporting.note
        given = self._config, self._pipeline, self.runners, seeding, regressions
        seeded = run_seeds(*given, files, note, timed, self._guard)
        for runner in self.runners:
            runner.verify(take(seeded.typical.inputs, slice(_SEEDS_TO_VERIFY)))
        self._pipeline.suit_outputs(seeded.typical.model.outputs)
        return seeded

    def _probe_gradients(self, seeded: Seeded, objectives: list[Objective]) -> Gradients | None:
        """Return the gradients, if a mutator takes them and the models give them."""
        takers = [each for each in self._pipeline.mutators if each.wants("mutate", "gradient")]
        if not (self._pipeline.steering and takers):
            return None
        gradients = Gradients(seeded.executor, objectives, seeded.limits)
        works = gradients.probe(take(seeded.typical.inputs, slice(1)), seeded.budget)
        self._lifecycle.learn(differentiable=works)
        return gradients if works else None

    def _set_up_plugins(self, earlier: Mapping[str, StoredObjective]) -> None:
        """The objectives go first, since they suggest words to the others."""
        pipeline, lifecycle, words = self._pipeline, self._lifecycle, list[str]()
        for objective in pipeline.objectives:
            stored = earlier.get(objective.name)
            lifecycle.set_up(objective, is_stored=stored is not None)
            if stored and stored.state is not None:
                objective.call("load_state", state=stored.state)
            words += map(str, objective.call("dictionary") or ())
        lifecycle.learn(dictionary=tuple(words))
        singles = filter(
            None, (pipeline.sampler, pipeline.coverage, pipeline.index, pipeline.decisions)
        )
        for component in (*singles, pipeline.scheduler, *pipeline.mutators, *pipeline.reporters):
            lifecycle.set_up(component)

    def _mutation_stage(
        self, seeding: Seeding, seeded: Seeded, gradients: Gradients | None
    ) -> MutationStage:
        limits, lifecycle = seeded.limits, self._lifecycle
        stage = MutationStage(
            targets=find_targets(self._pipeline.mutators, lifecycle.context_for, limits.mutated),
            limits=limits,
            executor=seeded.executor,
            gradients=gradients,
            randomness=lifecycle.randomness,
        )
        if self._pool and self._config.has_workers:
            seeds = StoredSeeds(columns=dict(limits.seeds), suggested=seeding.suggested)
            self._pool.equip(stage, seeds, seeded.run)
        return stage

    @cached_property
    def runners(self) -> list[Runner]:
        """The model, and the reference if there is one."""
        model, reference = self._config.model, self._config.reference
        built = [self._assembler.model("model", model)]
        if reference is not None:
            built.append(self._assembler.model("reference", reference_of(model, reference)))
        runners = list[Runner]()
        for component, adaptation in built:
            if self._pool:
                component = self._pool.remote(component)
            else:
                self._lifecycle.set_up(component, partner=runners[0].own if runners else None)
                if self._supervision:
                    component = self._supervision.watched(component, self._guard)
            adapters = self._assembler.from_preset("adapter", self._pipeline.preset.adapters)
            runners.append(Runner(component, adaptation, adapters))
        return runners

    @cached_property
    def _pool(self) -> "Pool | None":
        launcher = self._supervision and self._supervision.launcher
        if not (self._config.has_workers or launcher):
            return None
        from tensorfuzz_core.workers.pool import Pool

        theirs = self._config.model_copy(
            update=IN_PROCESS | dict.fromkeys(("seeds", "reporters", "baseline"))
        )
        preparing = partial(Preparation, theirs, self._files, stored=self._stored)
        note = self.reporting.note
        return Pool(self._config, preparing, self._cleanup, note, self._guard, launcher)

    def _localise(self, model: Component) -> Component:
        """Return a model that is loaded in this process, though the search may use workers."""
        if not self._pool:
            return model
        local = Component(model.kind, model.name, model.plugin, key=model.key)
        partner = self.runners[0].own if model.key == "reference" else None
        local.call("setup", context=self._lifecycle.context_for(local, partner=partner))
        self._cleanup.callback(local.call, "close")
        return local
