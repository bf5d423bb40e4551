"""Remembers each experiment's latest result.

The engine asks about one row many times over, to confirm it or to find a slope, and several
objectives ask about each batch.
"""

from collections.abc import Callable, Hashable

import numpy as np

from tensorfuzz import Arrays
from tensorfuzz._outputs import flat, take
from tensorfuzz.sdk import row_count


class Memo:
    def __init__(self) -> None:
        self._latest: dict[Hashable, tuple[Arrays, Arrays]] = {}

    def __call__(self, key: Hashable, rows: Arrays, work: Callable[[Arrays], Arrays]) -> Arrays:
        is_new = np.zeros(row_count(rows), bool)
        is_new[0] = True
        for column in map(flat, rows.values()):
            is_new[1:] |= (column[1:] != column[:-1]).any(axis=1)
        distinct = rows if is_new.all() else take(rows, is_new)
        if not (key in self._latest and are_equal(self._latest[key][0], distinct)):
            self._latest[key] = {n: c.copy() for n, c in distinct.items()}, work(distinct)
        results = self._latest[key][1]
        return results if is_new.all() else take(results, is_new.cumsum() - 1)


def are_equal(one: Arrays, other: Arrays) -> bool:
    return all(np.array_equal(c, other[n], equal_nan=c.dtype.kind == "f") for n, c in one.items())
