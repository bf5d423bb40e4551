"""Asks the models which sizes are valid, along the axes for which the user has not said."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.inputs.free_axes import Place
from tensorfuzz_core.spec.arrays import Arrays, row_count, take
from tensorfuzz_core.spec.shapes import fitted, fitted_like, row_shapes

_SEEDS_TO_TRY = 8


class SizeProbe:
    """The reference says what is valid. The model has a say only if it is alone, or has guards."""

    def __init__(self, runners: Sequence[Runner], seeds: Arrays) -> None:
        model, *others = runners
        self._seeds = seeds
        self._reference = others[0].apart() if others else None
        self._model = model.apart() if not others or model.info.has_size_guards else None
        self._judges = [each for each in (self._reference, self._model) if each]
        self._places: Sequence[Place] = ()
        self._usual: set[tuple[int, ...]] = set()

    @cached_property
    def seed_id(self) -> int | None:
        """The seed that is tried at other sizes, unless the models raise on the first few."""
        for at in range(min(row_count(self._seeds), _SEEDS_TO_TRY)):
            if all(_outputs(each, self._seed(at)) is not None for each in self._judges):
                return at
        return None

    def accepts(self, sizes: Mapping[Place, int]) -> bool:
        assert self.seed_id is not None
        seed, row = self._seed(self.seed_id), {}
        for name, column in seed.items():
            shape = (sizes.get(Place(name, at), own) for at, own in enumerate(column.shape[1:]))
            row[name] = fitted(column, tuple(shape))
        is_smaller = any(row[name].size < column.size for name, column in seed.items())
        for judge, sound in zip(self._judges, self._sound_on_the_seed, strict=True):
            outputs = _outputs(judge, row)
            # Some runtimes pool over nothing where others raise, and so give NaN or no values.
            if outputs is None or (is_smaller and not sound <= _sound(outputs)):
                return False
        return True

    def watch(self, places: Collection[Place]) -> None:
        """These vary by default, so rows of other sizes than the seeds' may be invalid."""
        self._places = list(places)
        sizes = (row_shapes(self._seeds[name])[:, at].tolist() for name, at in places)
        self._usual = set(zip(*sizes, strict=True))

    def is_resized(self, rows: Arrays) -> bool:
        sizes = tuple(rows[name].shape[1 + at] for name, at in self._places)
        return bool(sizes) and sizes not in self._usual

    def refuses(self, row: Arrays) -> bool:
        """Tell whether a resized row that raised was no valid input. Sizes that are accepted one
        at a time may not be together, or not with these values."""
        if self._reference and _outputs(self._reference, row) is None:
            return True
        if self._model is None or self.seed_id is None:
            return False
        return _outputs(self._model, fitted_like(self._seed(self.seed_id), row)) is None

    @cached_property
    def _sound_on_the_seed(self) -> list[set[str]]:
        return [_sound(_outputs(e, self._seed(self.seed_id or 0)) or {}) for e in self._judges]

    def _seed(self, at: int) -> Arrays:
        return take(self._seeds, slice(at, at + 1))


def _outputs(runner: Runner, row: Arrays) -> Arrays | None:
    """An error on a seed is not lost: it is raised again when the search runs the seeds."""
    try:
        with np.errstate(all="ignore"):
            return runner.run(row).outputs
    except (Exception, SystemExit):
        return None


def _sound(outputs: Arrays) -> set[str]:
    return {
        name
        for name, output in outputs.items()
        if output.size and (output.dtype.kind not in "fc" or np.isfinite(output).all())
    }
