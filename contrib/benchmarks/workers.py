"""Compare one worker with several, on a model that keeps one core busy.

Run it on an idle machine, under .ci/isolated.
"""

import socket
import tempfile
import time
from collections.abc import Callable
from statistics import median

import click
import numpy as np

import tables
import tensorfuzz


def _laborious(depth: int) -> Callable[[np.ndarray], np.ndarray]:
    """Elementwise work, which NumPy does on one thread."""

    def model(x: np.ndarray) -> np.ndarray:
        for _ in range(depth):
            x = np.sin(x + 0.1)
        return x[:, :10]

    return model


def _measure(
    workers: int, overlap: bool, depth: int, seconds: float, random_seed: int
) -> tuple[float, float, float]:
    """Return the rates while searching and over the whole call, and the driver's CPU for a row."""
    marks: list[float] = []

    class Stopwatch(tensorfuzz.Plugin):
        @tensorfuzz.hookimpl
        def on_progress(self) -> None:
            marks.append(time.process_time())

    with tempfile.TemporaryDirectory() as run_dir:
        started = time.perf_counter()
        result = tensorfuzz.fuzz(
            _laborious(depth),
            np.random.default_rng(0).random((10, 784), np.float32),
            workers=workers,
            sampler={"overlap": overlap},
            seconds=seconds,
            random_seed=random_seed,
            run_dir=run_dir,
            reporters={"console": {"enabled": False}, "stopwatch": Stopwatch()},
        )
        count, elapsed = result.executions, time.perf_counter() - started
    return count / result.seconds, count / elapsed, 1e6 * (marks[-1] - marks[0]) / count


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--workers", default=2, type=click.IntRange(2))
@click.option("--depth", default=500, type=click.IntRange(1), help="The model's layers.")
@click.option("--seconds", default=60.0, type=click.FloatRange(1))
@click.option("--rounds", default=3, type=click.IntRange(1))
@click.option("--ablate-overlap", is_flag=True, help="Compare with as many workers that wait.")
def main(workers: int, depth: int, seconds: float, rounds: int, ablate_overlap: bool) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise click.UsageError("Run this under .ci/isolated.")
    base, label = ((workers, False), "no overlap") if ablate_overlap else ((1, True), "1 worker")
    figures: dict[tuple[int, bool], list[tuple[float, ...]]] = {base: [], (workers, True): []}
    for number in range(rounds):
        for (count, overlap), measured in figures.items():
            measured.append(_measure(count, overlap, depth, seconds, number))
    one, many = (
        [median(column) for column in zip(*each, strict=True)] for each in figures.values()
    )
    names = ("rows a second, searching", "rows a second, whole call", "driver's CPU, us a row")
    rows = [
        [n, f"{a:,.0f}", f"{b:,.0f}", f"{b / a:.2f}"]
        for n, a, b in zip(names, one, many, strict=True)
    ]
    click.echo(tables.markdown(["", label, f"{workers} workers", "ratio"], rows))


if __name__ == "__main__":
    main()
