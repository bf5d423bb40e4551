"""Checks the seeds' values, and chooses the columns to mutate."""

from collections.abc import Collection, Mapping

import numpy as np

from tensorfuzz_core.config.settings import EVERY_INPUT, InputConfig
from tensorfuzz_core.spec.arrays import NUMERIC_KINDS, Array, Arrays, flat
from tensorfuzz_core.spec.descriptions import ModelInfo
from tensorfuzz_core.spec.errors import ConfigError

_FOR_NUMBERS, _FOR_TEXT = (
    ("range", "levels", "fixed", "missing", "whole"),
    ("alphabet", "max_length"),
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
    seeds: Arrays,
    inputs: Mapping[str, InputConfig],
    taken: Collection[str],
    discrete: Collection[str] = (),
) -> dict[str, InputConfig]:
    """Return the columns to mutate, each with its settings.

    Integers are most often labels or masks, unless their source calls them `discrete` inputs.
    """
    chosen = {name: config for name, config in inputs.items() if name != EVERY_INPUT}
    for name in chosen:
        if name not in taken:
            raise ConfigError(
                f"inputs.{name}: the model does not take this column, so mutating it would test "
                f"nothing. It takes {sorted(taken)}."
            )
    if EVERY_INPUT in inputs or not chosen:
        offered = [name for name in seeds if name in taken]
        usual = [name for name in offered if seeds[name].dtype.kind in "fcT" or name in discrete]
        usual = usual or offered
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
    if config.choices:
        _check_choices(name, column, config)
    if is_text:
        _check_text(name, column, config)
        return
    if config.missing and column.dtype.kind != "f":
        raise ConfigError(
            f"inputs.{name}.missing: {column.dtype} has no NaN. Give the seeds as floats."
        )
    is_missing = np.isnan(column) & elements(name, column, config, "missing")
    if (bad := flat(~np.isfinite(column) & ~is_missing).any(axis=1)).any():
        raise ConfigError(
            f"The seeds for {name!r} are non-finite: {bad.sum()} of {len(column)} hold NaN or "
            f"infinity, starting with seed {bad.argmax()}. If NaN is a valid input, set "
            f"inputs.{name}.missing = true."
        )
    whole = elements(name, column, config, "whole")
    if config.whole and (bad := flat((column % 1 > 0) & whole).any(axis=1)).any():
        raise ConfigError(f"Seed {bad.argmax()} for {name!r} is not whole, as `whole` asks.")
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
            f"The seeds for {name!r} run from {np.nanmin(column):g} to {np.nanmax(column):g}, "
            f"outside the range [{np.min(config.range.low):g}, {np.max(config.range.high):g}], "
            f"starting with seed {bad.argmax()}. Scale the seeds as the model expects them, or "
            "widen the range."
        )


def elements(name: str, column: Array, config: InputConfig, key: str) -> Array:
    """Return a mask of what a key lists: all of a row, or positions along its last axis."""
    if not isinstance(listed := getattr(config, key), tuple) or not listed:
        return np.array(bool(listed))
    if column.ndim == 1 or max(listed) >= column.shape[-1]:
        raise ConfigError(
            f"inputs.{name}.{key} lists the position {max(listed)}, which rows of shape "
            f"{column.shape[1:]} do not have."
        )
    return np.isin(np.arange(column.shape[-1]), listed)


def goes_by_position(config: InputConfig, axis: int) -> str | None:
    """Return a key that goes by position along an axis, which is counted from the end."""
    for key in ("fixed", "missing", "whole") if axis == -1 else ():
        if isinstance(getattr(config, key), tuple):
            return key
    sides = np.shape(config.range.low) if config.range else ()
    return "range" if len(sides) >= -axis and sides[axis] > 1 else None


def _check_choices(name: str, column: Array, config: InputConfig) -> None:
    choices = config.choices or ()
    is_text = column.dtype.kind == "T"
    if any(is_text != isinstance(each, str) for each in choices):
        raise ConfigError(
            f"inputs.{name}.choices must be {'text' if is_text else 'numbers'}, as the seeds are."
        )
    for key in ("levels", *_FOR_TEXT, *["max_change"] * is_text):
        if getattr(config, key):
            raise ConfigError(f"inputs.{name}.{key} does not go with `choices`.")
    allowed = np.array(choices).astype(column.dtype)
    if column.dtype.kind in "biu" and (allowed != choices).any():
        raise ConfigError(f"inputs.{name}.choices do not all fit the seeds' {column.dtype}.")
    if (bad := ~np.isin(column, allowed) & (column == column)).any():
        raise ConfigError(
            f"Seed {flat(bad).any(axis=1).argmax()} for {name!r} holds "
            f"{column[bad].tolist()[0]!r}, which is not among its `choices`."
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
