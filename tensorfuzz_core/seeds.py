"""Checks the seeds, and matches their columns to a model's inputs."""

from collections.abc import Collection, Mapping

import numpy as np

from tensorfuzz_core.arrays import NUMERIC_KINDS, Array, Arrays, as_column, flat
from tensorfuzz_core.component import Component
from tensorfuzz_core.config import EVERY_INPUT, InputConfig
from tensorfuzz_core.descriptions import InputSpec, ModelInfo
from tensorfuzz_core.errors import ConfigError, suggest

# A bare array goes by this name until the config or the model gives it one.
UNNAMED = "input"
_FOR_NUMBERS, _FOR_TEXT = ("range", "levels"), ("alphabet", "max_length")


def load_seeds(source: Component, inputs: Mapping[str, InputConfig]) -> tuple[Arrays, bool]:
    """Return the seeds, checked as far as is possible without a model, and if they are named."""
    loaded = source.call("load_seeds")
    if loaded is None:
        raise source.fault("returned nothing. Is a return statement missing?")
    listed = [name for name in inputs if name != EVERY_INPUT]
    named = isinstance(loaded, Mapping) or len(listed) == 1
    if not isinstance(loaded, Mapping):
        loaded = {listed[0] if named else UNNAMED: loaded}
    seeds = {str(name): _as_seed_column(name, value) for name, value in loaded.items()}
    if not seeds:
        raise ConfigError("The seeds are empty: they have no columns.")
    if len({len(column) for column in seeds.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {len(column)}" for name, column in seeds.items())
        raise ConfigError(f"The seeds' columns differ in length: {lengths}.")
    for name in listed:
        if name not in seeds:
            raise ConfigError(
                f"inputs.{name}: the seeds have no such column. {suggest(name, seeds)}"
            )
    return seeds, named


def _as_seed_column(name: str, value: object) -> Array:
    try:
        column = as_column(value)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"The seeds for {name!r} are not an array: {error}") from error
    if column.ndim == 0:
        raise ConfigError(f"The seeds for {name!r} are a single value. They need one row a seed.")
    if column.size == 0:
        raise ConfigError(f"The seeds for {name!r} are empty: their shape is {column.shape}.")
    # A copy in the machine's own byte order, whatever the file had.
    return column.astype(column.dtype.newbyteorder("=") if column.dtype.kind != "T" else "T")


def name_after_model(column: Array, model: ModelInfo) -> Arrays:
    required = [name for name, spec in (model.inputs or {}).items() if spec.required]
    return {required[0] if len(required) == 1 else UNNAMED: column}


def bind(seeds: Arrays, model: ModelInfo, listed: Collection[str], title: str) -> dict[str, str]:
    """Return the column that feeds each of the model's inputs."""
    if model.inputs is None:
        return {name: name for name in seeds}
    binding = {name: name for name in model.inputs if name in seeds}
    missing = [n for n, spec in model.inputs.items() if spec.required and n not in binding]
    if not binding and len(missing) <= 1 and model.inputs:
        lone = (missing or list(model.inputs))[0]
        fitting = [name for name in seeds if _fits(seeds[name], model.inputs[lone])]
        for candidates in (list(seeds), [name for name in seeds if name in listed], fitting):
            if len(candidates) == 1:
                binding, missing = {lone: candidates[0]}, []
                break
    if len(missing) > 1:  # Names aside, the shapes may leave only one way.
        spare = [name for name in seeds if name not in binding]
        fits = [[c for c in spare if _fits(seeds[c], model.inputs[n])] for n in missing]
        if all(len(each) == 1 for each in fits) and len({each[0] for each in fits}) == len(fits):
            binding |= {name: each[0] for name, each in zip(missing, fits, strict=True)}
            missing = []
    if missing or not binding:
        raise ConfigError(
            f"{title} takes {list(model.inputs)}, but the seeds have the columns {list(seeds)}. "
            "Name the columns after the inputs."
        )
    for name, column in binding.items():
        if not _fits(seeds[column], model.inputs[name]):
            wanted = ", ".join(str(size or "any") for size in model.inputs[name].shape or ())
            raise ConfigError(
                f"The seeds for {column!r} have shape {seeds[column].shape}, but the input "
                f"{name!r} takes (n, {wanted}), where n is the number of seeds."
            )
    return binding


def _fits(column: Array, spec: InputSpec) -> bool:
    if spec.shape is None:
        return True
    row = column.shape[1:]
    return len(row) == len(spec.shape) and all(
        size in (None, actual) for size, actual in zip(spec.shape, row, strict=True)
    )


def cast_for_model(seeds: Arrays, model: ModelInfo, binding: Mapping[str, str]) -> Arrays:
    """Give columns the model's dtypes, so that a finding holds exactly what the model saw."""
    cast = dict(seeds)
    for name, column in binding.items():
        dtype = model.inputs[name].dtype if model.inputs else None
        if dtype is None:
            continue
        given, dtype = seeds[column], np.dtype(dtype)
        numeric = given.dtype.kind in NUMERIC_KINDS
        problem = f"The seeds for {column!r} are {given.dtype}, and do not fit the model's {dtype}."
        if numeric != (dtype.kind in NUMERIC_KINDS) and dtype.kind != "c":
            raise ConfigError(problem)
        if numeric:
            with np.errstate(over="ignore", invalid="ignore"):
                cast[column] = given.astype(dtype)
            overflowed = np.isfinite(given) & ~np.isfinite(cast[column])
            if (overflowed if dtype.kind in "fc" else cast[column] != given).any():
                raise ConfigError(problem)
    return cast


def choose_mutated(
    seeds: Arrays, inputs: Mapping[str, InputConfig], taken: Collection[str]
) -> dict[str, InputConfig]:
    """Return the columns to mutate, each with its settings."""
    chosen = {name: config for name, config in inputs.items() if name != EVERY_INPUT}
    for name in chosen:
        if name not in taken:
            raise ConfigError(
                f"inputs.{name}: the model does not take this column, so mutating it would test "
                f"nothing. It takes {sorted(taken)}."
            )
    if EVERY_INPUT in inputs or not chosen:
        offered = [name for name in seeds if name in taken]
        usual = [name for name in offered if seeds[name].dtype.kind in "fcT"] or offered
        shared = dict.fromkeys(usual, inputs.get(EVERY_INPUT, InputConfig()))
        if len({seeds[name].dtype.kind == "T" for name in usual}) > 1:
            for name, config in shared.items():  # Each takes the limits that suit its kind.
                unsuited = _FOR_NUMBERS if seeds[name].dtype.kind == "T" else _FOR_TEXT
                shared[name] = config.model_copy(update=dict.fromkeys(unsuited))
        chosen = shared | chosen
    return chosen


def check_values(name: str, column: Array, config: InputConfig) -> None:
    """Refuse seeds that a search within the limits could not start from."""
    if column.dtype.kind == "c":
        raise ConfigError(f"{name!r} is complex. Give its real and imaginary parts as floats.")
    is_text = column.dtype.kind == "T"
    for key in _FOR_NUMBERS if is_text else _FOR_TEXT:
        if getattr(config, key) is not None:
            held = "text" if is_text else "numbers"
            raise ConfigError(f"inputs.{name}.{key} does not apply to a column of {held}.")
    if is_text:
        _check_text(name, column, config)
        return
    if (bad := flat(~np.isfinite(column)).any(axis=1)).any():
        raise ConfigError(
            f"The seeds for {name!r} are non-finite: {bad.sum()} of {len(column)} hold NaN or "
            f"infinity, starting with seed {bad.argmax()}."
        )
    if config.range is None:
        return
    try:
        low, high = (np.broadcast_to(end, column.shape[1:]) for end in config.range)
    except ValueError:
        raise ConfigError(
            f"inputs.{name}.range has shape {np.shape(config.range.low)}, "
            f"which does not fit rows of shape {column.shape[1:]}."
        ) from None
    if column.dtype.kind == "f":
        # float32(0.1) is above 0.1, yet nobody means it to be outside [0, 0.1].
        coarsest = min(column.dtype, np.dtype(np.float32), key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            low, high = np.fmin(low, low.astype(coarsest)), np.fmax(high, high.astype(coarsest))
    if (bad := flat((column < low) | (column > high)).any(axis=1)).any():
        raise ConfigError(
            f"The seeds for {name!r} run from {column.min():g} to {column.max():g}, outside the "
            f"range [{np.min(config.range.low):g}, {np.max(config.range.high):g}], starting with "
            f"seed {bad.argmax()}. Scale the seeds as the model expects them, or widen the range."
        )


def _check_text(name: str, column: Array, config: InputConfig) -> None:
    if column.ndim != 1:
        raise ConfigError(
            f"{name!r} has shape {column.shape}. Text needs one string for each seed."
        )
    if config.max_change is not None and config.max_change % 1:
        raise ConfigError(f"inputs.{name}.max_change counts edits of text, so it must be whole.")
    for number, text in enumerate(column.tolist()):
        if config.max_length and len(text) > config.max_length:
            raise ConfigError(
                f"Seed {number} for {name!r} has {len(text)} characters, and max_length is "
                f"{config.max_length}. Shorten it, or raise the limit."
            )
        if config.alphabet and (strangers := sorted(set(text) - set(config.alphabet))):
            raise ConfigError(
                f"Seed {number} for {name!r} holds {strangers[0]!r}, which is not in the alphabet."
            )
