"""Set the whole fuzzer's speed beside that of the bare traced model, in one run.

MODEL is a Keras classifier of MNIST images in [-1, 1]. Run this on an idle machine.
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
from mnist import PIXELS, test_digits

_BATCH_SIZES = (128, 256, 512, 1024, 2048, 4096, 8192)
_BARE_ROWS = 2**17
_SEARCHES: dict[str, dict[str, Any]] = {
    "guided": {},
    "paper": {"search": "paper"},
    "paper, batch_size = 1000": {"search": "paper", "batch_size": 1000},
    "random": {"search": "random"},
}


def _bare_rate(traced: Any, images: np.ndarray) -> float:
    """Return rows a second at the best batch size, from NumPy and back."""
    rates = []
    for size in _BATCH_SIZES:
        batch = np.resize(images, (size, *images.shape[1:]))
        traced(batch)
        started = time.perf_counter()
        for _ in range(_BARE_ROWS // size):
            traced(batch).numpy()
        rates.append(_BARE_ROWS / (time.perf_counter() - started))
    return max(rates)


def _fuzzer_rate(model: Any, images: np.ndarray, settings: dict[str, Any]) -> float:
    """Return executions a second over the whole call, tracing and the run directory included."""
    with tempfile.TemporaryDirectory() as run_dir:
        started = time.perf_counter()
        result = tensorfuzz.fuzz(
            model,
            images,
            inputs={"*": PIXELS},
            run_dir=run_dir,
            reporters={"console": OFF},
            **settings,
        )
        return result.executions / (time.perf_counter() - started)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("path", metavar="MODEL", type=click.Path(exists=True, path_type=Path))
@click.argument("mnist", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--executions", default=500_000, type=click.IntRange(1))
@click.option("--rounds", default=3, type=click.IntRange(1))
def main(path: Path, mnist: Path, executions: int, rounds: int) -> None:
    model, images = keras.saving.load_model(path), test_digits(mnist, 10)["image"]
    traced = tf.function(model, input_signature=[tf.TensorSpec((None, *images.shape[1:]))])
    rates: dict[str, list[float]] = {name: [] for name in ("bare model", *_SEARCHES)}
    for number in range(rounds):  # In turns, so that a slow spell hits every row alike.
        rates["bare model"].append(_bare_rate(traced, images))
        for name, settings in _SEARCHES.items():
            budget = {"executions": executions, "random_seed": number}
            rates[name].append(_fuzzer_rate(model, images, settings | budget))
    bare = median(rates["bare model"])
    rows = [[n, f"{median(each):,.0f}", f"{median(each) / bare:.0%}"] for n, each in rates.items()]
    click.echo(tables.markdown(["", "executions a second", "of the bare model"], rows))


if __name__ == "__main__":
    main()
