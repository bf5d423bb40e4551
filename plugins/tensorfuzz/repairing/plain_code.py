"""Runs the plain Python of a repair, and holds it to the copy that was searched."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType

import numpy as np

from tensorfuzz import Array, Arrays, Context
from tensorfuzz.engine import summarize
from tensorfuzz.metrics.formats import FORMATS
from tensorfuzz.repairing.strategy import StuckError

_NAME = "repaired_plain_code"


def check_plain_code(context: Context, code: str, rows: Sequence[Arrays]) -> None:
    """Raise StuckError unless it gives the same on every seed, and on each of these rows."""
    assert context.bench is not None
    model, seeds = context.bench.model, context.bench.seeds
    every = [*rows, *(inputs for inputs, *_ in seeds.values())]
    batches = [model.feed(_filled(row, context.model.batch_size)) for row in every]
    try:
        with _imported(code) as module:
            results = model.ask("run_code", code=module, batches=batches)
    except Exception as error:
        raise StuckError(
            f"The search is clean, but the plain Python for this model raises {summarize(error)}"
        ) from error
    if results is None:  # Another package's back end, which vouches for its own code.
        return
    eps = FORMATS[context.model.precision or "float32"].eps
    for batch, given in zip(batches, results, strict=True):
        for name, searched in model.ask("predict", inputs=batch, layers=()).items():
            if name not in given or not _is_same(given[name], searched, eps):
                raise StuckError(
                    "The search is clean, but the model that the plain Python makes is not the "
                    f"one that was searched: its output {name!r} differs."
                )


@contextmanager
def _imported(code: str) -> Iterator[ModuleType]:
    """`torch.compile` looks a function's module up by its name."""
    sys.modules[_NAME] = module = ModuleType(_NAME)
    try:
        exec(compile(code, f"<{_NAME}>", "exec"), vars(module))
        yield module
    finally:
        sys.modules.pop(_NAME, None)


def _filled(row: Arrays, batch_size: int | None) -> Arrays:
    return {name: np.repeat(column, batch_size or 1, axis=0) for name, column in row.items()}


def _is_same(given: Array, searched: Array, eps: float) -> bool:
    """The last digit may differ, since not every device adds up in the same order each time."""
    if given.shape != searched.shape or given.dtype != searched.dtype:
        return False
    if searched.dtype.kind == "O":  # Its rows differ in size.
        return all(_is_same(*pair, eps) for pair in zip(given, searched, strict=True))
    if searched.dtype.kind not in "fcV":
        return np.array_equal(given, searched)
    ours, theirs = given.astype(complex), searched.astype(complex)
    sizes = np.abs(theirs[np.isfinite(theirs)])
    typical = float(np.median(sizes)) if sizes.size else 0
    return np.allclose(ours, theirs, rtol=eps, atol=eps * typical, equal_nan=True)
