"""What the axes of the columns are called, and which of them the models leave free."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from tensorfuzz import Array, Arrays, ConfigError, InputConfig, ModelInfo
from tensorfuzz.domains.size_search import Place
from tensorfuzz.engine import row_shapes


def default_name(column: str, at: int) -> str:
    return f"{column}_{at}"


class AxisNames:
    """The user's names win over the model's, and those over the reference's."""

    def __init__(
        self,
        seeds: Arrays,
        models: Sequence[ModelInfo],
        inputs: Mapping[str, InputConfig],
        stated: Collection[str],
    ) -> None:
        specs = [dict(each.inputs or {}) for each in models]
        names: dict[str, Sequence[str | int | None]] = {}
        for own in reversed(specs):
            names |= {column: spec.axes for column, spec in own.items() if any(spec.axes)}
        for column, rows in seeds.items():
            is_taken = any(column in own for own in specs)
            limits = inputs.get(column) or (inputs.get("*") if is_taken else None)
            if limits and limits.shape is not None:
                _check_shape(column, rows, limits.shape)
                names[column] = limits.shape
        self.by_place: dict[Place, str] = {
            (column, at): name
            for column, own in names.items()
            for at, name in enumerate(own)
            if name and isinstance(name, str)
        }
        declared = [
            {(c, at): size for c, spec in own.items() for at, size in enumerate(spec.shape or ())}
            for own in specs
        ]
        self._free = [p for p in declared[0] if all(each.get(p) is None for each in declared)]
        for place in self._free:  # So that `axes` can refer to those that have no name.
            if default_name(*place) in stated:
                self.by_place[place] = default_name(*place)

    def free(self) -> dict[str, list[Place]]:
        """Return each axis that no model fixes, with all the places that share its name."""
        places = defaultdict(list)
        for place, name in ({p: default_name(*p) for p in self._free} | self.by_place).items():
            places[name].append(place)
        return {name: each for name, each in places.items() if set(each) & set(self._free)}


def _check_shape(column: str, rows: Array, shape: Sequence[int | str]) -> None:
    sizes = row_shapes(rows).T
    pairs = zip(shape, sizes, strict=False)
    if len(sizes) != len(shape) or any((own != s).any() for s, own in pairs if isinstance(s, int)):
        raise ConfigError(
            f"inputs.{column}.shape is {list(shape)}, but the seeds have rows of shape "
            f"{sizes[:, 0].tolist()}. Give the shape of one row, without the batch axis."
        )
