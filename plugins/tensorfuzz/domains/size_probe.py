"""Asks the models whether a size is valid."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tensorfuzz import Arrays, ModelInfo
from tensorfuzz.domains.size_search import Place
from tensorfuzz.engine import fitted, row_count

Attempt = Callable[[Arrays], Arrays | str]
"""Runs one row, and returns its outputs or why there are none."""
_SEEDS_TO_TRY = 8


class _Judge(NamedTuple):
    title: str
    attempt: Attempt


class SizeProbe:
    """The reference says what is valid. The model has a say only if it is alone, or has guards."""

    def __init__(self, models: Sequence[tuple[ModelInfo, Attempt]], seeds: Arrays) -> None:
        (info, model), *others = models
        self._seeds = seeds
        self._reference = _Judge("the reference", others[0][1]) if others else None
        self._model = _Judge("the model", model) if not others or info.has_size_guards else None
        self._judges = [each for each in (self._reference, self._model) if each]

    @cached_property
    def seed_id(self) -> int | None:
        """The seed that is tried at other sizes, unless the models raise on the first few.

        Such an error is not lost: it is raised again when the search runs the seeds.
        """
        for at in range(min(row_count(self._seeds), _SEEDS_TO_TRY)):
            if not any(_refusal(judge, self._seed(at)) for judge in self._judges):
                return at
        return None

    def refusal_of_sizes(self, sizes: Mapping[Place, int]) -> str | None:
        """Say why the seed is no valid input at these sizes, or return None if it is."""
        assert self.seed_id is not None
        seed, row = self._seed(self.seed_id), {}
        for name, column in seed.items():
            shape = [sizes.get((name, at), own) for at, own in enumerate(column.shape[1:])]
            row[name] = fitted(column, tuple(shape))
        is_smaller = any(row[name].size < column.size for name, column in seed.items())
        for judge, finite in zip(self._judges, self._finite_on_the_seed, strict=True):
            if isinstance(outputs := judge.attempt(row), str):
                return f"{judge.title} {outputs}"
            # Some runtimes pool over nothing where others raise, and so give NaN or no values.
            if is_smaller and (spoilt := finite - _finite(outputs)):
                return f"{judge.title} gave no finite {min(spoilt)!r}"
        return None

    def refusal_of_row(self, row: Arrays) -> str | None:
        """Say why a resized row that raised is no valid input, or return None if it is one.

        Sizes that are accepted one at a time may not be together, or not with these values.
        """
        seed = None if self.seed_id is None else self._seed(self.seed_id)
        if self._reference and (why := _refusal(self._reference, row)):
            # If a seed runs at this size, and these values raise at the seed's, the size is sound.
            is_size_at_fault = (
                seed is None
                or _refusal(self._reference, _resized_like(seed, row))
                or not _refusal(self._reference, _resized_like(row, seed))
            )
            return why if is_size_at_fault else None
        return _refusal(self._model, _resized_like(seed, row)) if self._model and seed else None

    @cached_property
    def _finite_on_the_seed(self) -> list[set[str]]:
        results = [judge.attempt(self._seed(self.seed_id or 0)) for judge in self._judges]
        return [set() if isinstance(each, str) else _finite(each) for each in results]

    def _seed(self, at: int) -> Arrays:
        return {
            name: column[at][None] if column.dtype.kind == "O" else column[at : at + 1]
            for name, column in self._seeds.items()
        }


def _refusal(judge: _Judge, row: Arrays) -> str | None:
    result = judge.attempt(row)
    return f"{judge.title} {result}" if isinstance(result, str) else None


def _resized_like(row: Arrays, other: Arrays) -> Arrays:
    return {name: fitted(column, other[name].shape[1:]) for name, column in row.items()}


def _finite(outputs: Arrays) -> set[str]:
    return {
        name
        for name, output in outputs.items()
        if output.size and (output.dtype.kind not in "fc" or np.isfinite(output).all())
    }
