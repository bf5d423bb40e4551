"""The rows that are tried before any is mutated: where functions most often break."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, permutations, product

import numpy as np

from tensorfuzz import Array, Arrays, Range

# Each runs alone, which costs as much as a whole batch does.
_MOST_ROWS = 48
_TINY = 1e-25  # float32 holds it, but its square is 0.

_Row = dict[str, Array]


def of_a_range(shape: tuple[int, ...], span: Range) -> list[Array]:
    """Return rows of 0, of each end and of 1, one that has both ends, and one of tiny values."""
    low, high = (np.broadcast_to(end, shape) for end in span)
    is_even = np.arange(low.size).reshape(shape) % 2 == 0
    found = [np.clip(0, low, high), low, high, np.clip(1, low, high), np.where(is_even, high, low)]
    found.append(np.clip(_TINY, low, high))
    return list({np.asarray(each, float).tobytes(): np.asarray(each) for each in found}.values())


def combined(corners: Mapping[str, Sequence[Array]], seed: Arrays) -> list[Arrays]:
    """Return batches of one row. A column that a row leaves out keeps the seed's value."""
    corners = {name: own for name, own in corners.items() if own}
    rows = chain(
        _all_alike(corners),
        _equal_arguments(seed),
        ({name: corner} for name, own in corners.items() for corner in own),
        (dict(zip(corners, each, strict=True)) for each in product(*corners.values()) if each),
    )
    distinct: dict[bytes, Arrays] = {}
    for row in islice(rows, 4 * _MOST_ROWS):
        key = b"".join(np.asarray(each, float).tobytes() for each in {**seed, **row}.values())
        distinct.setdefault(key, {name: np.array(each)[None] for name, each in row.items()})
    return list(distinct.values())[:_MOST_ROWS]


def _all_alike(corners: Mapping[str, Sequence[Array]]) -> Iterator[_Row]:
    """Every column is at its first corner, then at its second, and so on."""
    for at in range(max(map(len, corners.values()), default=0)):
        yield {name: own[at % len(own)] for name, own in corners.items()}


def _equal_arguments(seed: Arrays) -> Iterator[_Row]:
    for source, values in seed.items():
        if alike := [name for name in seed if name != source and seed[name].shape == values.shape]:
            yield dict.fromkeys(alike, values)
    for source, target in islice(permutations(seed, 2), _MOST_ROWS // 4):
        if seed[source].shape == seed[target].shape:
            yield {target: seed[source]}
