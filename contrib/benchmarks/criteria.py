"""Compare coverage criteria: a Keras MNIST classifier in float16 against itself in float32.

It needs contrib/tensorfuzz-neuron-coverage installed. MODEL takes pixels in [-1, 1].
"""

from pathlib import Path
from statistics import median
from typing import Any

import click

import tables
import tensorfuzz
from contenders import OFF
from mnist import PIXELS, test_digits

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_CRITERIA: dict[str, dict[str, Any]] = {
    "outputs (default)": {},
    **{n: {"coverage": n, "index": "cells"} for n in ("neuron", "k-multisection", "boundary")},
    "none": {"index": "blind"},
}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("model", type=_FILE)
@click.argument("mnist", type=_FILE)
@click.option("--executions", default=100_000, type=click.IntRange(1))
@click.option("--rounds", default=3, type=click.IntRange(1))
def main(model: Path, mnist: Path, executions: int, rounds: int) -> None:
    rows = []
    for search in ("paper", "guided"):
        for name, settings in _CRITERIA.items():
            results = [
                tensorfuzz.fuzz(
                    {"path": model, "precision": "float16"},
                    test_digits(mnist, 100)["image"],
                    reference=model,
                    inputs={"image": PIXELS | {"max_change": 0.4}},
                    search=search,
                    executions=executions,
                    random_seed=random_seed,
                    reporters={"console": OFF},
                    **settings,
                )
                for random_seed in range(rounds)
            ]
            found = ", ".join(str(len({f.seed_id for f in each.findings})) for each in results)
            admitted = median(each.history.coverage[-1] for each in results)
            rows.append([search, name, found, f"{admitted:,.0f}"])
    header = ["search", "coverage", "seeds with a disagreement, by trial", "rows admitted"]
    click.echo(tables.markdown(header, rows))


if __name__ == "__main__":
    main()
