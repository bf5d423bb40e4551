"""Matches columns to a model's inputs."""

import re
from collections.abc import Collection, Mapping

from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, ConfigError, InputSpec, ModelInfo, Plugin, hookimpl
from tensorfuzz.adapters.channels import fits, order_that_fits

_ROW_NUMBER = re.compile(r"(.*_)?(id|idx|index)", re.IGNORECASE)
_NO_INPUT = re.compile(r"(.*_)?(id|idx|index|labels?|target|class|category)", re.IGNORECASE)
_TEXT_PAIR = ("text", "text_pair")

_Inputs = Mapping[str, InputSpec]


class Columns(Plugin):
    """Gives each input the column of its name, or else the only one that can be meant."""

    _inputs: _Inputs = PrivateAttr()
    _given_an_axis: set[str] = PrivateAttr(default_factory=set)

    @hookimpl
    def bind(
        self, columns: Arrays, model: ModelInfo, listed: Collection[str], title: str
    ) -> dict[str, str]:
        return bind(columns, model, listed, title, "seeds")

    @hookimpl
    def attach(self, model: ModelInfo) -> None:
        self._inputs = model.inputs or {}

    @hookimpl
    def feed(self, inputs: Arrays) -> Arrays:
        names = [n for n, column in inputs.items() if _needs_an_axis(column, self._inputs.get(n))]
        self._given_an_axis.update(names)
        return {**inputs, **{name: inputs[name][:, None] for name in names}}

    @hookimpl
    def input_gradients(self, gradients: Arrays) -> Arrays:
        return {
            n: each[:, 0] if n in self._given_an_axis else each for n, each in gradients.items()
        }


def bind(
    columns: Arrays, model: ModelInfo, listed: Collection[str], title: str, source: str
) -> dict[str, str]:
    """`title` and `source` name the model and the columns, in an error."""
    if (inputs := model.inputs) is None:
        return {name: name for name in columns}
    binding = (
        _by_name(columns, inputs)
        or _lone_input(columns, inputs, listed)
        or _text_pair(columns, inputs)
    )
    if len(missing := _unfed(inputs, binding)) > 1:
        spare = {name: column for name, column in columns.items() if name not in binding}
        binding |= _by_shape(spare, {name: inputs[name] for name in missing})
    if _unfed(inputs, binding) or not binding:
        raise ConfigError(
            f"{title} takes {list(inputs)}, but the {source} have the columns "
            f"{list(columns)}. Name the columns after the inputs."
        )
    for name, column in binding.items():
        if not _can_feed(columns[column], inputs[name]):
            shape, wanted = columns[column].shape, inputs[name].shape or ()
            advice = " If it has no batch axis, set its option batched = false."
            raise ConfigError(
                f"The {source} for {column!r} have shape {shape}, but the input {name!r} takes "
                f"(n, {', '.join(str(size or 'any') for size in wanted)}), where n is the "
                f"number of seeds.{advice if len(shape) == len(wanted) + 2 else ''}"
            )
    return binding


def _unfed(inputs: _Inputs, binding: Collection[str]) -> list[str]:
    return [name for name, spec in inputs.items() if spec.required and name not in binding]


def _by_name(columns: Arrays, inputs: _Inputs) -> dict[str, str]:
    # Converters put underscores in place of what an identifier cannot hold.
    spellings = {re.sub(r"\W", "_", name): name for name in columns}
    spellings |= {name: name for name in columns}
    return {name: spellings[name] for name in inputs if name in spellings}


def _lone_input(columns: Arrays, inputs: _Inputs, listed: Collection[str]) -> dict[str, str]:
    """It gets the only column, or the only one that the user listed, or the only one that suits."""
    required = _unfed(inputs, ())
    if len(required) > 1 or not inputs:
        return {}
    lone = (required or list(inputs))[0]
    suitable = [name for name in columns if _suits(name, columns[name], inputs[lone])]
    for candidates in (list(columns), [name for name in columns if name in listed], suitable):
        if len(candidates) == 1:
            return {lone: candidates[0]}
    return {}


def _text_pair(columns: Arrays, inputs: _Inputs) -> dict[str, str]:
    texts = [n for n in columns if columns[n].dtype.kind == "T" and not _NO_INPUT.fullmatch(n)]
    if inputs.keys() >= set(_TEXT_PAIR) and len(texts) == len(_TEXT_PAIR):
        return dict(zip(_TEXT_PAIR, texts, strict=True))
    return {}


def _by_shape(columns: Arrays, inputs: _Inputs) -> dict[str, str]:
    """Names aside, the shapes may leave each input only one column."""
    binding: dict[str, str] = {}
    for name, spec in inputs.items():
        suitable = [each for each in columns if _suits(each, columns[each], spec)]
        if len(suitable) != 1 or suitable[0] in binding.values():
            return {}
        binding[name] = suitable[0]
    return binding


def _needs_an_axis(column: Array, spec: InputSpec | None) -> bool:
    """A table's column has one value a row, which a converted model takes as a vector of one."""
    return column.ndim == 1 and spec is not None and spec.shape == (1,)


def _can_feed(column: Array, spec: InputSpec) -> bool:
    row = column.shape[1:]
    return fits(row, spec) or _needs_an_axis(column, spec) or bool(order_that_fits(row, spec))


def _suits(name: str, column: Array, spec: InputSpec) -> bool:
    if column.ndim == 1 and _ROW_NUMBER.fullmatch(name):  # It may fit, but it is no input.
        return False
    same_sort = spec.dtype is None or (spec.dtype.kind in "TUSO") == (column.dtype.kind == "T")
    return same_sort and _can_feed(column, spec) and not _needs_an_axis(column, spec)
