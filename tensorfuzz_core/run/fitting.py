"""Brings the seeds and the models together: who takes what, in which type and what limits."""

from collections.abc import Callable

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.execution.borrowing import offer_for
from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.execution.size_probe import SizeProbe
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.inputs.axes import Axes, Names, names_in_shapes
from tensorfuzz_core.inputs.checks import cast_for_model
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.inputs.seeding import Seeding
from tensorfuzz_core.run.declared_axes import DeclaredAxes, from_record
from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.descriptions import ModelInfo
from tensorfuzz_core.spec.shapes import cast, widest


def fit(
    seeding: Seeding,
    runners: list[Runner],
    regressions: Regressions,
    config: Config,
    files: UserFiles,
    note: Callable[[str], None],
    keeps_sizes: bool,
) -> tuple[Limits, SizeProbe, Regressions, Array]:
    """Also return the regression inputs in the seeds' terms, and each one's seed.

    With `keeps_sizes`, no axis varies only because the model leaves it free.
    """
    seeds, inputs, model = _load(seeding, runners, note), config.inputs or {}, runners[0]
    plain = widest(seeds)
    for runner in runners:
        runner.bind(plain, inputs)
    if any(runner.takes_scalars for runner in runners):  # Each row has its own, in either model.
        for runner in runners:
            runner.takes_one_row = True
    plain = dict(cast_for_model(plain, model.info, model.binding))
    seeds = {name: cast(column, plain[name]) for name, column in seeds.items()}
    taken = {column for runner in runners for column in runner.binding.values()}
    names = _models_names(plain, runners) | names_in_shapes(seeds, inputs, taken)
    own, given = seeds, config.axes or {}
    declared = DeclaredAxes(seeds, runners, names, given)
    if len(regressions):  # Their sizes are checked below, once the axes are known.
        regressions = regressions.fitted(seeds, seeds)
    seeds, seed_ids = regressions.among(seeds)
    mutated = seeding.mutated(widest(seeds), taken, files, note)
    if (record := seeding.stored_axes()) is None:
        # With nothing to compare with, `max_change` says that a row must stay like its seed.
        near = [name for name, each in mutated.items() if each.max_change and not runners[1:]]
        record = declared.probed(mutated, mutated if keeps_sizes else [*near, *seeding.one_hots])
        seeding.store_axes(record)
    axes = Axes(own, declared.names, given, from_record(record), note)
    declared.probe.watch(axes.by_default)
    regressions = regressions.fitted(own, axes.by_column) if len(regressions) else regressions
    max_length = max(runner.info.max_length or 0 for runner in runners)
    limits = Limits(seeds, mutated, axes, max_length, files, seeding.one_hots)
    return limits, declared.probe, regressions, seed_ids


def _load(seeding: Seeding, runners: list[Runner], note: Callable[[str], None]) -> Arrays:
    for runner in runners:
        runner.borrow(offer_for(runner, runners))
    seeds = widest(seeding.loaded(_to_fit_seeds_to(runners)))
    for runner in runners:
        if (processor := runner.adapter.processor) and processor.suits(seeds):
            note(f"{runner.component.title} is fed by {processor.name}.")
        else:
            runner.borrow(None)
    return seeding.columns(_to_fit_seeds_to(runners))


def _to_fit_seeds_to(runners: list[Runner]) -> ModelInfo:
    """Return the model's description, or the reference's if only that has shapes."""
    models = [each.adapter.for_seeds for each in runners]
    shaped = (m for m in models if any(s.shape is not None for s in (m.inputs or {}).values()))
    return next(shaped, models[0])


def _models_names(seeds: Arrays, runners: list[Runner]) -> dict[str, Names]:
    return {
        column: names
        for runner in reversed(runners)
        for name, column in runner.binding.items()
        if any(names := runner.adapter.axis_names(name, seeds[column].shape[1:]))
    }
