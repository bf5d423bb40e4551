"""Train a ReLU network to tell the spheres apart, save it, and test it on random points."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from tensorfuzz_spheres.task import COLUMN, draw

_BATCH, _POINTS_AT_A_TIME = 256, 2**17


def train(dimensions: int, points: int, rng: np.random.Generator) -> Any:
    """Every point is fresh, so there is nothing to overfit."""
    import keras

    keras.utils.set_random_seed(int(rng.integers(2**31)))
    hidden = [keras.layers.Dense(4 * dimensions, "relu") for _ in range(2)]
    point, logits = keras.Input((dimensions,), name=COLUMN), keras.layers.Dense(2, name="logits")
    model = keras.Sequential([point, *hidden, logits])
    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(3e-3, points // _BATCH)),
        # Smoothing keeps easy points in play, which makes errors far rarer for the same training.
        keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1),
        steps_per_execution=64,
    )
    for count in _portions(points):
        rows, labels = draw(count, dimensions, rng)
        model.fit(rows, np.eye(2)[labels], batch_size=_BATCH, shuffle=False, verbose=0)
    return model


def count_errors(model: Any, points: int, rng: np.random.Generator) -> int:
    batches = (draw(count, model.input_shape[1], rng) for count in _portions(points))
    return sum(int((model.predict_on_batch(x).argmax(axis=1) != y).sum()) for x, y in batches)


def _portions(total: int) -> list[int]:
    return [min(_POINTS_AT_A_TIME, total - done) for done in range(0, total, _POINTS_AT_A_TIME)]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("path", metavar="MODEL.keras", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--dimensions", default=50, type=click.IntRange(2))
@click.option("--training-points", default=4_000_000, type=click.IntRange(_BATCH))
@click.option("--test-points", default=10_000_000, type=click.IntRange(1))
@click.option("--random-seed", default=0, type=click.IntRange(0))
def main(
    path: Path, dimensions: int, training_points: int, test_points: int, random_seed: int
) -> None:
    if path.suffix != ".keras" or path.exists() or not path.parent.is_dir():
        raise click.BadParameter("it must be a new .keras file, in a folder that exists.")
    rng = np.random.default_rng(random_seed)
    model = train(dimensions, training_points, rng)
    model.save(path)
    click.echo(f"{count_errors(model, test_points, rng):,} errors in {test_points:,} random points")
