"""Brings the seeds and the models together: who takes what, in which type and what limits."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.execution.borrowing import offer_for
from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.host.component import first_answer
from tensorfuzz_core.inputs.axes import Axes
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.inputs.seeding import Seeding
from tensorfuzz_core.spec.arrays import NUMERIC_KINDS, Array, Arrays
from tensorfuzz_core.spec.descriptions import Axis, ModelInfo
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.shapes import cast, widest


def fit(
    seeding: Seeding,
    runners: list[Runner],
    regressions: Regressions,
    config: Config,
    files: UserFiles,
    note: Callable[[str], None],
    keeps_sizes: bool,
) -> tuple[Limits, Regressions, Array]:
    """Also return the regression inputs in the seeds' terms, and each one's seed.

    With `keeps_sizes`, no axis varies only because the model leaves it free.
    """
    own = _bind(_load(seeding, runners, note), runners, config.inputs or {}, note)
    taken = {column for runner in runners for column in runner.binding.values()}
    if len(regressions):  # Their sizes are checked below, once the axes are known.
        regressions = regressions.fitted(own, own)
    seeds, seed_ids = regressions.among(own)
    mutated = seeding.mutated({n: c for n, c in widest(seeds).items() if n in taken}, files, note)
    stated = {
        name: Axis(name=name, low=each.range[0], high=each.range[1], step=each.step)
        for name, each in (config.axes or {}).items()
    }
    plain = widest(own)
    found = first_answer(
        seeding.domains,
        "axes",
        seeds=own,
        inputs=config.inputs or {},
        stated=stated,
        limits=mutated,
        kept=list(mutated) if keeps_sizes else seeding.settled,
        models=[(r.adapter.by_column(r.binding, plain), r.apart().attempt) for r in runners],
    )
    if found is None:
        raise ConfigError("None of the preset's `domains` says which sizes are valid.")
    axes = Axes(*found)
    regressions = regressions.fitted(own, axes.by_column) if len(regressions) else regressions
    max_length = max(runner.info.max_length or 0 for runner in runners)
    return Limits(seeds, mutated, axes, max_length, seeding.domains), regressions, seed_ids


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


def _bind(
    seeds: Arrays, runners: list[Runner], listed: Collection[str], note: Callable[[str], None]
) -> Arrays:
    """Return the seeds in the model's types, so that a finding holds exactly what it saw."""
    plain, model = widest(seeds), runners[0]
    specs = [spec for runner in runners for spec in (runner.own.inputs or {}).values()]
    for runner in runners:
        runner.binding = runner.adapter.attach(plain, listed, len(runners) > 1, note)
        # Each row has its own value of a scalar input, in either model.
        runner.takes_one_row |= any(spec.is_scalar for spec in specs)
    for name, column in model.binding.items():
        if model.info.inputs and (dtype := model.info.inputs[name].dtype) is not None:
            plain[column] = _converted(column, plain[column], np.dtype(dtype))
    return {name: cast(column, plain[name]) for name, column in seeds.items()}


def _converted(name: str, column: Array, dtype: np.dtype[Any]) -> Array:
    is_numeric = column.dtype.kind in NUMERIC_KINDS
    problem = f"The seeds for {name!r} are {column.dtype}, and do not fit the model's {dtype}."
    if is_numeric != (dtype.kind in NUMERIC_KINDS) and dtype.kind != "c":
        raise ConfigError(problem)
    if not is_numeric:
        return column
    with np.errstate(over="ignore", invalid="ignore"):
        converted = column.astype(dtype)
    overflowed = np.isfinite(column) & ~np.isfinite(converted)
    if (overflowed if dtype.kind in "fc" else converted != column).any():
        raise ConfigError(problem)
    return converted
