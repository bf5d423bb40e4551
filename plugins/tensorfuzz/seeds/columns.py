"""What a table's columns hold, and so which values are valid in them."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tensorfuzz import Array, InputSpec
from tensorfuzz.seeds import numerals
from tensorfuzz.seeds.labels import listing

_MOST_CODES, _ROWS_FOR_EACH_CODE = 10, 5
_WORDS_IN_PROSE = 4


def takes_text(spec: InputSpec) -> bool:
    return spec.dtype is not None and spec.dtype.kind in "TUSO"


def taken_by_name(
    names: Collection[str], numeric: Collection[str], inputs: Mapping[str, InputSpec]
) -> dict[str, InputSpec]:
    """Return the inputs by their columns, if the model takes numbers a column at a time."""
    spellings = {re.sub(r"\W", "_", name): name for name in names} | {name: name for name in names}
    specs = {spellings[name]: spec for name, spec in inputs.items() if name in spellings}
    numbers = [spec for name, spec in specs.items() if name in numeric]
    is_fed = all(name in spellings for name, spec in inputs.items() if spec.required)
    return (
        specs if is_fed and (len(numbers) > 1 or any(s.shape == () for s in specs.values())) else {}
    )


def typed(cells: Sequence[str], numbers: Array | None, spec: InputSpec | None) -> Array:
    """Return a column in the type that the model declares, or else as pandas would read it."""
    is_declared = spec is not None and spec.dtype is not None
    is_words = not is_declared and numerals.all_among(cells, numerals.ANSWERS)
    if numbers is None or is_words or (spec and takes_text(spec)):
        return np.array(cells, "T")
    if numerals.all_among(cells, numerals.TRUTHS):
        return numbers.astype(bool)
    is_counted = (
        all(cell.lstrip("+-").isdecimal() for cell in cells) and np.abs(numbers).max() < 2**53
    )
    return numbers.astype(np.int64) if is_counted else numbers


def is_category(cells: Sequence[str]) -> bool:
    return not _is_prose(cells) and 2 * len(set(cells)) <= len(cells)


def column_limits(column: Array, span: tuple[float, float] | None) -> dict[str, Any]:
    if column.dtype.kind == "T":
        cells = column.tolist()
        return (
            {}
            if _is_prose(cells) and 2 * len(set(cells)) > len(cells)
            else {"choices": sorted(set(cells))}
        )
    values = column.astype(float)
    distinct = np.unique(values[~np.isnan(values)])
    limits: dict[str, Any] = {"missing": bool(np.isnan(values).any()), "whole": _is_whole(values)}
    # A few whole numbers that come up again and again are codes, with nothing between them.
    are_codes = limits["whole"] and len(distinct) <= min(
        _MOST_CODES, len(values) / _ROWS_FOR_EACH_CODE
    )
    if span is None and (len(distinct) == 1 or (are_codes and (np.diff(distinct) > 1).any())):
        return limits | {"choices": distinct.tolist()}
    return limits | ({"range": span} if span else {})


def vector_limits(
    names: Sequence[str], vector: Array, note: Callable[[str], None]
) -> dict[str, Any]:
    found = {
        "missing": np.flatnonzero(np.isnan(vector).any(axis=0)).tolist(),
        "whole": [at for at, column in enumerate(vector.T) if _is_whole(column)],
    }
    for key, words in (("missing", "may be missing"), ("whole", "stay whole")):
        if found[key]:
            columns = listing([repr(names[at]) for at in found[key]])
            note(f"As in the table, these {words}: {columns}.")
    return {key: positions for key, positions in found.items() if positions}


def _is_whole(values: Array) -> bool:
    return not (values % 1 > 0).any()


def _is_prose(cells: Sequence[str]) -> bool:
    return bool(np.median([len(cell.split()) for cell in cells]) >= _WORDS_IN_PROSE)
