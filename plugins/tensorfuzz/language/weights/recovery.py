"""Giving a stored tensor the source's values back, wherever it differs only by rounding."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tensorfuzz import Array, Weight
from tensorfuzz.language.weights import damage, limits
from tensorfuzz.language.weights.layout import find_layout
from tensorfuzz.language.weights.pairing import Pairing
from tensorfuzz.language.weights.rounding import Rows, chunks
from tensorfuzz.language.weights.source import pools
from tensorfuzz.language.weights.vectors import Vectors


@dataclass(frozen=True, kw_only=True)
class Recovered:
    """What one stored tensor holds.

    Its rows lie along whichever axis the source's do, and are counted on through a stack of
    experts. Each element of a vector is a row.
    """

    is_rounded: bool
    sources: tuple[str, ...]
    """The source's tensors that it holds, damaged or not. A mask or a rope table holds none."""
    origins: Array
    """For each row, its index in its source tensor, or -1 if it is no sound rounding of any."""
    damaged: Array
    """The rows that are no rounding of any source row, and are not mere padding."""
    damage: str | None
    """A clause such as "row 7 is zero", or if all is damaged a predicate such as "is zero"."""
    form: str = "as it is"
    """Or "transposed", or "plus one": how it holds the source's tensor. Each may be right."""
    is_matrix: bool = False

    @property
    def rows(self) -> int:
        return len(self.origins)


class Recovery:
    """Rows keep their stored order, and a damaged row stays as it is. So a twin that is made of
    recovered tensors has every defect of the export, and none of its rounding."""

    def __init__(self, source: Mapping[str, Array]) -> None:
        self._source = source
        self._pools = pools(source)
        self._vectors = Vectors(source)
        self._shapes = {_sides(tensor) for tensor in source.values()}
        self.tensors: dict[str, Recovered] = {}

    def recover(self, name: str, weight: Weight) -> Array | None:
        """Return the tensor without its rounding, or None if it has none. Note it in `tensors`."""
        is_rounded = weight.spacing is not None or weight.format is not None
        stored = Rows.of(weight)
        shape = np.squeeze(stored.values).shape
        with np.errstate(all="ignore"):  # A broken file may hold any number.
            if len(shape) < 1 or not stored.values.size:
                values, found = stored.values, _foreign(is_rounded, stored.values.size)
            elif len(shape) == 1:
                values, found = self._vector(stored.reshaped(-1), is_rounded)
            else:
                values, found = self._stack(stored.reshaped(-1, *shape[-2:]), is_rounded)
        # An export has tables of its own, but does not quantise them or shape them as weights.
        is_weight = weight.spacing is not None or _sides(stored.values) in self._shapes
        self.tensors[name] = (
            found if found.sources or is_weight else _foreign(is_rounded, found.rows)
        )
        return values.reshape(stored.values.shape) if is_rounded else None

    def missing(self) -> list[str]:
        """Return the source's tensors that none of the stored ones so far holds, such as a bias
        that was dropped. Those that are all zero, or equal to one that is held, are left out."""
        names = {name for tensor in self.tensors.values() for name in tensor.sources}
        held = [self._source[name] for name in names]
        return [
            name
            for name, tensor in self._source.items()
            if name not in names
            and tensor.size > 1
            and tensor.any()
            and not any(_are_equal(tensor, other) for other in held)
        ]

    def _vector(self, stored: Rows, is_rounded: bool) -> tuple[Array, Recovered]:
        values, count = stored.values.copy(), len(stored.values)
        origins, sources, form = np.full(count, -1), [], Recovered.form
        meant = np.full(count, np.nan, np.float32)
        for stretch in self._vectors.stretches(stored):
            meant[stretch.elements] = stretch.vector.values[stretch.origins]
            origins[stretch.elements] = np.where(stretch.is_sound, stretch.origins, -1)
            sources.append(stretch.vector.name)
            form = "plus one" if stretch.vector.added else form
        values[origins >= 0] = meant[origins >= 0]
        damaged = np.flatnonzero(origins < 0)
        if not sources:
            alike = [each for each in self._vectors.all if len(each.values) == count]
            best = max(alike, key=lambda each: damage.likeness(values, each.values), default=None)
            if best and damage.likeness(values, best.values) >= limits.ALIKE_AS_A_VECTOR:
                meant, sources = best.values, [best.name]
        elif len(sources) == 1:
            damaged = damaged[~(np.isnan(meant[damaged]) & (values[damaged] == 0))]  # Padding.
        words = None
        if damaged.size:
            part = stored.pick(damaged)
            is_known = not np.isnan(meant[damaged]).any()
            how = damage.manner(part, part if is_known else None, meant[damaged])
            words = damage.phrase(damaged, count, "element", how)
        return values, Recovered(
            is_rounded=is_rounded,
            sources=tuple(dict.fromkeys(sources)),
            origins=origins,
            damaged=damaged,
            damage=words,
            form=form,
        )

    def _stack(self, stored: Rows, is_rounded: bool) -> tuple[Array, Recovered]:
        """A plain matrix is a stack of one."""
        layout = find_layout(stored, self._pools)
        if layout is None:
            count = stored.values.shape[0] * stored.values.shape[1]
            return stored.values, Recovered(
                is_rounded=is_rounded,
                sources=(),
                origins=np.full(count, -1),
                damaged=np.arange(count),
                damage=f"is {damage.manner(stored, None, None)}",
                is_matrix=True,
            )
        by_columns, pool = layout
        if by_columns:
            stored = stored.transposed()
        values = np.array(stored.values, order="C")
        count = values.shape[1]
        origins = np.full(values.shape[:2], -1)
        sources, damaged, how = [], [], None
        for index, matrix in enumerate(values):
            # The copy stands for the stored rows until all have been judged.
            rows = stored.pick(index)._replace(values=matrix)
            pairing = Pairing(rows, pool)
            if found := pairing.locate(anywhere=False) or pairing.locate(anywhere=True):
                pairing.pair(*found)
            is_sound = pairing.sound_rows()
            sources += [each.name for each in pairing.matrices]
            if (broken := _without_padding(pairing, np.flatnonzero(~is_sound))).size:
                source, its_manner = damage.explain(pairing, broken)
                sources += [source] if source else []
                damaged += (broken + index * count).tolist()
                how = how or its_manner
            _restore(pairing, is_sound, matrix, origins[index])
        words = damage.phrase(np.array(damaged), origins.size, "row", how) if how else None
        return values.swapaxes(1, 2) if by_columns else values, Recovered(
            is_rounded=is_rounded,
            sources=tuple(dict.fromkeys(sources)),
            origins=origins.ravel(),
            damaged=np.array(damaged, int),
            damage=words,
            form="transposed" if by_columns != pool.is_transposed else Recovered.form,
            is_matrix=True,
        )


def _restore(pairing: Pairing, is_sound: Array, values: Array, origins: Array) -> None:
    for owner, matrix in enumerate(pairing.matrices):
        rows = np.flatnonzero(is_sound & (pairing.owners == owner))
        origins[rows] = matrix.first + pairing.partners[rows]
        for chunk in chunks(len(rows), values.shape[1]):
            values[rows[chunk]] = matrix.rows[pairing.partners[rows[chunk]]]


def _without_padding(pairing: Pairing, rows: Array) -> Array:
    """A vocabulary may be padded to a round size, with rows of zeros after the source's last."""
    if len(pairing.matrices) != 1:
        return rows
    is_padding = rows >= len(pairing.matrices[0].rows)
    is_padding[is_padding] = ~pairing.stored.values[rows[is_padding]].any(axis=1)
    return rows[~is_padding]


def _foreign(is_rounded: bool, count: int) -> Recovered:
    origins, damaged = np.full(count, -1), np.zeros(0, int)
    return Recovered(
        is_rounded=is_rounded, sources=(), origins=origins, damaged=damaged, damage=None
    )


def _sides(tensor: Array) -> tuple[int, ...]:
    return tuple(sorted(np.squeeze(tensor).shape))


def _are_equal(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.flat[0] == b.flat[0] and np.array_equal(a, b)
