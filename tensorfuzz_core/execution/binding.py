"""Matches columns to a model's inputs."""

import re
from collections.abc import Collection

from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.descriptions import InputSpec, ModelInfo
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.shapes import Shape

CHANNEL_COUNTS = (1, 3, 4)
_ROW_NUMBER = re.compile(r"(.*_)?(id|idx|index)", re.IGNORECASE)
_NO_INPUT = re.compile(r"(.*_)?(id|idx|index|labels?|target|class|category)", re.IGNORECASE)
_PAIR = ("text", "text_pair")


def bind(
    columns: Arrays, model: ModelInfo, listed: Collection[str], title: str, source: str = "seeds"
) -> dict[str, str]:
    """Return the column that feeds each of the model's inputs."""
    if model.inputs is None:
        return {name: name for name in columns}
    # Converters put underscores in place of what an identifier cannot hold.
    spellings = {re.sub(r"\W", "_", name): name for name in columns} | {
        name: name for name in columns
    }
    binding = {name: spellings[name] for name in model.inputs if name in spellings}
    missing = [n for n, spec in model.inputs.items() if spec.required and n not in binding]
    if not binding and len(missing) <= 1 and model.inputs:
        lone = (missing or list(model.inputs))[0]
        fitting = [name for name in columns if _suits(name, columns[name], model.inputs[lone])]
        for candidates in (list(columns), [name for name in columns if name in listed], fitting):
            if len(candidates) == 1:
                binding, missing = {lone: candidates[0]}, []
                break
    texts = [n for n in columns if columns[n].dtype.kind == "T" and not _NO_INPUT.fullmatch(n)]
    if not binding and model.inputs.keys() >= set(_PAIR) and len(texts) == len(_PAIR):
        binding, missing = dict(zip(_PAIR, texts, strict=True)), []
    if len(missing) > 1:  # Names aside, the shapes may leave only one way.
        spare = [name for name in columns if name not in binding]
        ways = [[c for c in spare if _suits(c, columns[c], model.inputs[n])] for n in missing]
        if all(len(each) == 1 for each in ways) and len({each[0] for each in ways}) == len(ways):
            binding |= {name: each[0] for name, each in zip(missing, ways, strict=True)}
            missing = []
    if missing or not binding:
        raise ConfigError(
            f"{title} takes {list(model.inputs)}, but the {source} have the columns "
            f"{list(columns)}. Name the columns after the inputs."
        )
    for name, column in binding.items():
        if not _can_feed(columns[column], model.inputs[name]):
            wanted = ", ".join(str(size or "any") for size in model.inputs[name].shape or ())
            lacks_an_axis = columns[column].ndim == len(model.inputs[name].shape or ()) + 2
            advice = " If it has no batch axis, set its option batched = false." * lacks_an_axis
            raise ConfigError(
                f"The {source} for {column!r} have shape {columns[column].shape}, but the input "
                f"{name!r} takes (n, {wanted}), where n is the number of seeds.{advice}"
            )
    return binding


def fits(row: Shape, spec: InputSpec) -> bool:
    return spec.shape is None or (
        len(row) == len(spec.shape)
        and all(size in (None, actual) for size, actual in zip(spec.shape, row, strict=True))
    )


def channel_order_that_fits(row: Shape, spec: InputSpec) -> str | None:
    """Return where an image's channels must move to, if it fits the input only then."""
    if len(row) != 3 or fits(row, spec):
        return None
    if row[2] in CHANNEL_COUNTS and fits((row[2], *row[:2]), spec):
        return "first"
    return "last" if row[0] in CHANNEL_COUNTS and fits((*row[1:], row[0]), spec) else None


def channels_of(row: Shape) -> str | None:
    """Return the end of an image's shape that holds its channels, if only one can."""
    ends = [end for end, at in (("first", 0), ("last", 2)) if row[at] in CHANNEL_COUNTS]
    if len(ends) == 2:  # Then only a square tells.
        ends = [end for end, at in (("first", 2), ("last", 0)) if row[at] == row[1]]
    return ends[0] if len(ends) == 1 else None


def needs_an_axis(row: Shape, spec: InputSpec) -> bool:
    """A table's column has one value a row, which a converted model takes as a vector of one."""
    return row == () and spec.shape == (1,)


def _can_feed(column: Array, spec: InputSpec) -> bool:
    row = column.shape[1:]
    return fits(row, spec) or needs_an_axis(row, spec) or bool(channel_order_that_fits(row, spec))


def _suits(name: str, column: Array, spec: InputSpec) -> bool:
    if column.ndim == 1 and _ROW_NUMBER.fullmatch(name):  # It may fit, but it is no input.
        return False
    same_sort = spec.dtype is None or (spec.dtype.kind in "TUSO") == (column.dtype.kind == "T")
    return same_sort and _can_feed(column, spec) and not needs_an_axis(column.shape[1:], spec)
