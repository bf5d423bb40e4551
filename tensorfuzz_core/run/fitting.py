"""Brings the seeds and the models together: who takes what, in which type and what limits."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.execution.borrowing import offer_for
from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.host.component import first_answer
from tensorfuzz_core.inputs.axes import Axes, Names, default_name, names_in_shapes
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.inputs.seeding import Seeding
from tensorfuzz_core.spec.arrays import NUMERIC_KINDS, Array, Arrays
from tensorfuzz_core.spec.descriptions import InputSpec, ModelInfo
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.shapes import Place, cast, widest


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
    inputs, stated = config.inputs or {}, config.axes or {}
    own = _bind(_load(seeding, runners, note), runners, inputs)
    taken = {column for runner in runners for column in runner.binding.values()}
    names, free = _declared_axes(widest(own), runners)
    names |= names_in_shapes(own, inputs, taken)
    if len(regressions):  # Their sizes are checked below, once the axes are known.
        regressions = regressions.fitted(own, own)
    seeds, seed_ids = regressions.among(own)
    mutated = seeding.mutated({n: c for n, c in widest(seeds).items() if n in taken}, files, note)
    for column, at in free:  # So that `axes` can refer to those that have no name.
        if (name := default_name(column, at)) in stated:
            names[column] = (*names[column][:at], name, *names[column][at + 1 :])
    found = first_answer(
        seeding.domains,
        "free_axes",
        axes=_by_name(free, names),
        stated=stated.keys(),
        seeds=own,
        limits=mutated,
        kept=list(mutated) if keeps_sizes else seeding.settled,
        models=[(runner.info, runner.apart().attempt) for runner in runners],
    )
    axes = Axes(own, names, stated, found or {}, note)
    regressions = regressions.fitted(own, axes.by_column) if len(regressions) else regressions
    max_length = max(runner.info.max_length or 0 for runner in runners)
    return Limits(seeds, mutated, axes, max_length, files, seeding.domains), regressions, seed_ids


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


def _bind(seeds: Arrays, runners: list[Runner], listed: Collection[str]) -> Arrays:
    """Return the seeds in the model's types, so that a finding holds exactly what it saw."""
    plain, model = widest(seeds), runners[0]
    specs = [spec for runner in runners for spec in (runner.own.inputs or {}).values()]
    for runner in runners:
        runner.binding = runner.adapter.attach(plain, listed, is_paired=len(runners) > 1)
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


def _declared_axes(seeds: Arrays, runners: list[Runner]) -> tuple[dict[str, Names], list[Place]]:
    """Return the models' names for the axes, and those that no model fixes."""
    names: dict[str, Names] = {name: (None,) * (c.ndim - 1) for name, c in seeds.items()}
    free, fixed = list[Place](), set[Place]()
    for runner in reversed(runners):  # The model's names win.
        for name, column in runner.binding.items():
            spec, row = (runner.info.inputs or {}).get(name) or InputSpec(), seeds[column].shape[1:]
            if any(own := runner.adapter.in_row_order(spec.axes, name, row)):
                names[column] = own
            shape = () if spec.is_resized else spec.shape or ()
            for at, size in enumerate(runner.adapter.in_row_order(shape, name, row)):
                if size is not None:
                    fixed.add((column, at))
                elif runner is runners[0]:
                    free.append((column, at))
    return names, [place for place in free if place not in fixed]


def _by_name(free: list[Place], names: Mapping[str, Names]) -> dict[str, list[Place]]:
    """Return each free axis, with all the places that share its name."""
    named = {place: default_name(*place) for place in free}
    for column, own in names.items():
        named |= {(column, at): name for at, name in enumerate(own) if name}
    places = defaultdict(list)
    for place, name in named.items():
        places[name].append(place)
    return {name: each for name, each in places.items() if set(each) & set(free)}
