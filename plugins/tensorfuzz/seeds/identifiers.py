"""Tells the columns that only say which row it is from those that a model takes."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tensorfuzz import Array, InputSpec
from tensorfuzz.seeds.labels import LABEL

_ID = re.compile(r"(row)?(id|idx|uuid|guid)|row(s|no|nr|num|number|names?|index)?|unnamed0|index")
_ID_ENDING = re.compile(r"(?i:(^|[\W_])(id|idx|index|no|nr)\.?|^#)$|[a-z](Id|ID)$")
# A short run of counting is common in real features, but less so in a table's first column.
_FEWEST_IN_FIRST_COLUMN, _FEWEST = 3, 10


def is_id_name(name: str) -> bool:
    return bool(_ID.fullmatch(re.sub(r"[\W_]", "", name.casefold())))


def misleading_ids(names: Collection[str], inputs: Mapping[str, InputSpec]) -> list[str]:
    """Return the columns named like ids that could be fed to the model in place of another."""
    if any(name in inputs for name in names) or all(spec.shape for spec in inputs.values()):
        return []
    ids = [name for name in names if is_id_name(name)]
    return ids if set(names) - {*ids, LABEL} else []


def counts_up(values: Sequence[float] | Array) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def may_be_id(name: str, values: Array, is_first: bool) -> bool:
    """Whether the name or the whole numbers hint at an id, though it could be a feature."""
    if _ID_ENDING.search(name) and (is_first or len(set(values)) == len(values)):
        return True
    if len(values) >= _FEWEST:
        return counts_up(np.sort(values))
    return is_first and len(values) >= _FEWEST_IN_FIRST_COLUMN and counts_up(values)
