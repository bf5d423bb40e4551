"""The paper's first experiment: find a non-finite loss from each of ten MNIST test images.

FUNCTION is file.py:name. It takes `image` in [-1, 1] and `label`, and returns `logits` and `loss`.
"""

from pathlib import Path
from typing import Any

import click
import numpy as np

import tables
import tensorfuzz
from contenders import OFF, Trial
from mnist import PIXELS, test_digits

_IMAGES = 10
_SETTINGS: dict[str, dict[str, Any]] = {
    "guided": {},
    # The released code's threshold of 0.5 is a squared distance.
    "paper": {
        "coverage": {"use": "magnitude", "output": "logits"},
        "index": {"use": "hnsw", "radius": 0.707},
    },
    "walk": {},
    "random": {},
}


def _trial(function: str, seed: dict[str, np.ndarray], search: str, random_seed: int) -> Trial:
    result = tensorfuzz.fuzz(
        function,
        seed,
        inputs={"image": PIXELS},
        search=search,
        executions=100_000,
        max_findings=1,
        random_seed=random_seed,
        reporters={"console": OFF},
        **_SETTINGS[search],
    )
    if any(finding.inputs["label"] != seed["label"][0] for finding in result.findings):
        raise click.ClickException("A label was mutated.")
    return Trial(bool(result.findings), result.executions, result.seconds)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("function")
@click.argument("mnist", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--search", "searches", multiple=True, type=click.Choice(list(_SETTINGS)))
@click.option("--rounds", default=3, type=click.IntRange(1), help="Trials for each image.")
def main(function: str, mnist: Path, searches: tuple[str, ...], rounds: int) -> None:
    digits, rows = test_digits(mnist, _IMAGES), []
    seeds = [{name: column[[i]] for name, column in digits.items()} for i in range(_IMAGES)]
    for search in searches or _SETTINGS:
        runs = [
            [_trial(function, seed, search, number * _IMAGES + i) for i, seed in enumerate(seeds)]
            for number in range(rounds)
        ]
        found = ", ".join(str(sum(trial.found for trial in run)) for run in runs)
        trials = [trial for run in runs for trial in run]
        rows.append([search, found, tables.median(trials), tables.median(trials, "seconds")])
    header = ["search", "images found, by round", "median executions", "median seconds"]
    click.echo(tables.markdown(header, rows))


if __name__ == "__main__":
    main()
