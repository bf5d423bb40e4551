"""A full-int8 LiteRT classifier against its Keras source, from 100 MNIST test images in [0, 1].

Each finding is checked again on the plain runtimes, alone.
"""

from collections.abc import Sequence
from pathlib import Path

import click
import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

import tables
import tensorfuzz
from contenders import OFF
from mnist import test_digits

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _plain_label(model: Path, image: np.ndarray) -> int:
    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()
    (taken,), (given,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero = taken["quantization"]
    interpreter.set_tensor(taken["index"], np.rint(image[None] / scale + zero).astype(np.int8))
    interpreter.invoke()
    return int(interpreter.get_tensor(given["index"]).argmax())


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("model", type=_FILE)
@click.argument("reference", type=_FILE)
@click.argument("mnist", type=_FILE)
@click.option("--search", "searches", multiple=True, default=("random", "paper", "guided"))
@click.option("--rounds", default=3, type=click.IntRange(1))
def main(model: Path, reference: Path, mnist: Path, searches: Sequence[str], rounds: int) -> None:
    source = keras.saving.load_model(reference)
    images = (test_digits(mnist, 100)["image"].reshape(-1, *source.input_shape[1:]) + 1) / 2
    rows = []
    for search in searches:
        found, held = [], []
        for random_seed in range(rounds):
            result = tensorfuzz.fuzz(
                model,
                images,
                reference=reference,
                inputs={"image": {"range": (0, 1), "max_change": 0.1, "levels": 256}},
                search=search,
                executions=200_000,
                random_seed=random_seed,
                reporters={"console": OFF},
            )
            failing = [finding.inputs["image"] for finding in result.findings]
            found.append(len({finding.seed_id for finding in result.findings}))
            held.append(sum(_plain_label(model, x) != np.argmax(source(x[None])) for x in failing))
        rows.append([search, ", ".join(map(str, found)), ", ".join(map(str, held))])
    click.echo(
        tables.markdown(["search", "seeds with a disagreement, by trial", "hold alone"], rows)
    )


if __name__ == "__main__":
    main()
