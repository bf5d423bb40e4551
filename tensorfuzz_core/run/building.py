"""Makes the plugins' context, and then the search, from what running the seeds has settled."""

from collections.abc import Collection
from functools import cache, partial

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.execution.bench import Handle, Localise, PairBench
from tensorfuzz_core.execution.borrowing import joint_vocabulary
from tensorfuzz_core.execution.objective import Objective
from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.findings.groups import Findings
from tensorfuzz_core.findings.reproducer import Reproducer
from tensorfuzz_core.findings.sample import Sample
from tensorfuzz_core.host.component import Component
from tensorfuzz_core.host.lifecycle import Lifecycle
from tensorfuzz_core.host.pipeline import Pipeline
from tensorfuzz_core.inputs.seeding import Seeding
from tensorfuzz_core.run.seed_run import Seeded
from tensorfuzz_core.search.approaches import Approaches
from tensorfuzz_core.search.coverage import Coverage
from tensorfuzz_core.search.elites import EliteArchive
from tensorfuzz_core.search.evaluator import Evaluator
from tensorfuzz_core.search.loop import Search
from tensorfuzz_core.search.mutation import MutationStage, Stage
from tensorfuzz_core.search.scheduler import Scheduler
from tensorfuzz_core.search.statistics import Statistics
from tensorfuzz_core.spec.arrays import Array, Arrays, frozen, is_ragged, take
from tensorfuzz_core.spec.experiments import Diagnosis


def describe_run(
    lifecycle: Lifecycle,
    config: Config,
    pipeline: Pipeline,
    seeding: Seeding,
    seeded: Seeded,
    localise: Localise,
) -> None:
    """Gather what the remaining plugins are told in `setup`."""
    limits, executor = seeded.limits, seeded.executor
    typical, complete = seeded.typical, seeded.complete
    summaries, thresholds = executor.model.info.summaries, dict[str, Array]()
    for runner in executor.runners:
        if runner.component.has("thresholds"):
            thresholds |= runner.thresholds(typical.inputs)
    lifecycle.learn(
        columns=dict(limits.columns),
        stated_ranges=tuple(filter(seeding.has_stated_range, limits.mutated)),
        seeds=limits.widest_seeds,
        thresholds=frozen(thresholds),
        vocabulary=joint_vocabulary(executor.runners if limits.texts else []),
        seed_outputs=_with_all(summaries, typical.model.outputs, complete.model.outputs),
        seed_risks=seeded.run.model.risks,
        seed_decisions=seeded.run.model.decisions,
        layers=executor.model.layers,
        model=executor.model.info,
        inputs=config.inputs or {},
        handle=Handle(executor.model, executor, localise, take(typical.inputs, slice(1))),
        steering=pipeline.steering,
        is_timed=config.executions is None,
        on_the_clock=seeded.budget.for_seeds,
        enforce=limits.enforce,
        in_float64=executor.in_float64 if executor.model.component.has("in_float64") else None,
        decoders=cache(partial(_decoders, executor.runners, localise)),
        objectives=tuple(each.plugin for each in pipeline.objectives),
    )
    if executor.reference:
        lifecycle.learn(
            reference=executor.reference.info,
            reference_names={new: old for old, new in executor.reference_names.items()},
            seed_reference=_with_all(summaries, typical.reference or {}, complete.reference),
            bench=PairBench(executor, seeded.run, localise),
        )


def build_search(
    lifecycle: Lifecycle,
    config: Config,
    pipeline: Pipeline,
    seeded: Seeded,
    objectives: list[Objective],
    stage: MutationStage,
    pool: Stage | None,
    baseline: Component | None,
) -> Search:
    note = lifecycle.context.note

    def diagnose(row: Arrays, seed: Arrays) -> Diagnosis:
        policy = pipeline.preset.policy("diagnose")
        found = policy.call("diagnose", context=lifecycle.context, inputs=row, seeds=seed)
        return found or Diagnosis()

    reproducer = Reproducer(
        seeded.executor,
        seeded.limits,
        note,
        seeded.budget.time_to_work,
        diagnose,
        stage.targets,
    )
    findings = Findings(
        reproducer,
        objectives,
        config.max_findings,
        Sample(seeded.sizing.input_bytes),
        baseline,
        pipeline.preset.policy("shrink"),
    )
    parts = seeded.sizing.for_judging(len(seeded.run), seeded.budget)
    evaluator = Evaluator(seeded.executor, objectives, seeded.limits, seeded.run, parts)
    seeded.budget.times_seeds = False
    decisions = pipeline.decisions if seeded.run.model.decisions else None
    coverage = Coverage(pipeline.coverage, pipeline.index, decisions, note)
    return Search(
        sampler=pipeline.sampler,
        scheduler=Scheduler(pipeline.scheduler, list(stage.targets), seeded.sizing),
        stage=pool or stage,
        evaluator=evaluator,
        coverage=coverage,
        elites=EliteArchive(evaluator, coverage.signal_names),
        corpus=seeded.corpus,
        findings=findings,
        stats=Statistics(Approaches(seeded.run.model.risks)),
        budget=seeded.budget,
        observers=[c for c in lifecycle.components if c.kind != "mutator" and c.has("observe")],
        randomness=lifecycle.randomness,
    )


def _decoders(runners: list[Runner], localise: Localise) -> list[object]:
    found = [localise(each.component).call("decoder") for each in runners]
    return [*found, None][:2]


def _with_all(names: Collection[str], some: Arrays, every: Arrays | None) -> Arrays:
    """A summary has one shape for every seed, though the outputs that it sums up do not."""
    whole = {n: each for n, each in (every or {}).items() if n in names and not is_ragged(each)}
    return frozen({**some, **whole})
