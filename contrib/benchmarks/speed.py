"""Set the whole fuzzer's speed beside that of the bare traced model, in one run.

MODEL is a Keras classifier of MNIST images. Run this on an idle machine.
"""

import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import click
import keras
import numpy as np
import tensorflow as tf

import tables
import tensorfuzz
from contenders import OFF
from mnist import test_digits
from stages import STAGES, timed_stages

_BATCH_SIZES = (128, 256, 512, 1024, 2048, 4096, 8192)
_BARE_SECONDS = 1
_EXECUTIONS_IN_A_GRADIENT = 3


class _Mutants(tensorfuzz.Plugin):
    counts: list[int]

    @tensorfuzz.hookimpl
    def observe(self, outcome: tensorfuzz.Outcome) -> None:
        self.counts.append(len(outcome.failed))


def _bare_rate(traced: Any, batch: np.ndarray) -> float:
    """Return rows a second, from NumPy and back."""
    traced(batch)
    started, rows = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < _BARE_SECONDS:
        rows += len(traced(batch).numpy())
    return rows / elapsed


def _fuzzer_rate(model: Any, images: np.ndarray, **settings: Any) -> float:
    """Return rows a second over the whole call, tracing and the run directory included."""
    mutants = _Mutants(counts=[])
    with tempfile.TemporaryDirectory() as run_dir:
        started = time.perf_counter()
        reporters = {"console": OFF, "mutants": mutants}
        result = tensorfuzz.fuzz(model, images, run_dir=run_dir, reporters=reporters, **settings)
        elapsed = time.perf_counter() - started
    plain = len(images) + sum(mutants.counts)
    return (plain + (result.executions - plain) / _EXECUTIONS_IN_A_GRADIENT) / elapsed


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("path", metavar="MODEL", type=click.Path(exists=True, path_type=Path))
@click.argument("mnist", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--black", default=-1.0, help="The value of a black pixel. White is 1.")
@click.option("--executions", default=2_000_000, type=click.IntRange(1))
@click.option("--rounds", default=5, type=click.IntRange(1))
def main(path: Path, mnist: Path, black: float, executions: int, rounds: int) -> None:
    model = keras.saving.load_model(path)
    images = np.float32(black) + (test_digits(mnist, 10)["image"] + 1) / 2 * (1 - black)
    traced = tf.function(model, input_signature=[tf.TensorSpec((None, *images.shape[1:]))])
    settings = {"inputs": {"*": {"range": (black, 1)}}, "executions": executions}
    bare: dict[int, list[float]] = {size: [] for size in _BATCH_SIZES}
    # The bare model is optimised. By default the fuzzer's is not, since that hides faults.
    optimised = {"use": "keras", "model": model, "optimize": True}
    models = {"fuzz()": model, "fuzz(), optimize = true": optimised}
    whole: dict[str, list[float]] = {name: [] for name in models}
    for number in range(rounds):  # In turns, so that a slow spell hits all alike.
        for size, rates in bare.items():
            rates.append(_bare_rate(traced, np.resize(images, (size, *images.shape[1:]))))
        for name, rates in whole.items():
            rates.append(_fuzzer_rate(models[name], images, random_seed=number, **settings))
    best = max(bare, key=lambda size: median(bare[size]))
    rows = [
        [
            name,
            f"{median(each):,.0f}",
            f"{min(each):,.0f} to {max(each):,.0f}",
            f"{median(each) / median(bare[best]):.0%}",
        ]
        for name, each in ({f"bare model, {best} at a time": bare[best]} | whole).items()
    ]
    click.echo(tables.markdown(["", "rows a second", "across rounds", "of bare"], rows) + "\n")
    with timed_stages() as spent:  # In a run of its own, since looking takes time.
        _fuzzer_rate(model, images, **settings)
    click.echo(tables.markdown(list(STAGES), [[f"{spent[s] / spent.total():.0%}" for s in STAGES]]))


if __name__ == "__main__":
    main()
