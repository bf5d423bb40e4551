"""Along which axis a stored tensor has the source's rows."""

from collections.abc import Mapping

import numpy as np

from tensorfuzz.language.weights import damage
from tensorfuzz.language.weights.pairing import Pairing
from tensorfuzz.language.weights.rounding import Rows
from tensorfuzz.language.weights.source import Pool

_CORNER = 128  # So many rows and columns show how the spacing runs.


def find_layout(stack: Rows, pools: Mapping[tuple[int, bool], Pool]) -> tuple[bool, Pool] | None:
    """Return whether its columns are to be read as rows, and the pool that has those rows.

    A tensor that is stored whole fits along both axes. Its blocks must then lie along the rows, to
    be judged. Failing that the source's own rows come first, so that two swapped ones are named.
    """
    blocks_by_columns = _blocks_by_columns(stack.pick(0))
    choices = [[False, True]]
    if blocks_by_columns is not None:
        choices = [[blocks_by_columns], [not blocks_by_columns]]
    groups = [
        _pairings(stack, pools, axes, source_by_columns)
        for axes in choices
        for source_by_columns in (False, True)
    ]
    for group in groups:
        for anywhere in False, True:
            for by_columns, pairing in group:
                if pairing.locate(anywhere):
                    return by_columns, pairing.pool
    # No row is sound, but the whole may have been scaled or shifted.
    for group in groups:
        for by_columns, pairing in group:
            source, _ = damage.explain(pairing, np.arange(len(pairing.owners)))
            if source:
                return by_columns, pairing.pool
    return None


def _pairings(
    stack: Rows, pools: Mapping[tuple[int, bool], Pool], axes: list[bool], source_by_columns: bool
) -> list[tuple[bool, Pairing]]:
    """Of a stack, the first and the last matrix are tried."""
    pairings = []
    for index in dict.fromkeys([0, len(stack.values) - 1]):
        for by_columns in axes:
            rows = stack.pick(index).transposed() if by_columns else stack.pick(index)
            if pool := pools.get((rows.values.shape[1], source_by_columns)):
                pairings.append((by_columns, Pairing(rows, pool)))
    return pairings


def _blocks_by_columns(matrix: Rows) -> bool | None:
    """Return None unless the spacing changes along both axes, as it does in blocks."""
    if matrix.spacing is None:
        return None
    corner = matrix.spacing[:_CORNER, :_CORNER]
    down, across = (np.abs(np.diff(corner, axis=axis)).mean() for axis in (0, 1))
    return bool(down < across) if down > 0 and across > 0 else None
