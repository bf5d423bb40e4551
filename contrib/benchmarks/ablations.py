"""Leave out the parts of the search that compare.py's cases have no use for."""

from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

import tables
import tensorfuzz
from trials import Trial

_EXPORTS = Path(__file__).parent / "files/mnist_exports"
_OFF = {"enabled": False}
_CAP, _EXECUTIONS = 0.85, 20_000


@click.group(help=__doc__, context_settings={"show_default": True})
def main() -> None:
    pass


@main.command()
@click.option("--trials", default=30, type=click.IntRange(1))
def extremes(trials: int) -> None:
    """Set a layer of ReLUs against a copy that is capped far beyond the seeds."""
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(64, 16)).astype(np.float32) / 8
    seeds = rng.uniform(-0.2, 0.2, (8, 64)).astype(np.float32)
    ends = [0, _CAP * np.abs(weights).sum(axis=0).max()]

    def trial(is_on: bool, random_seed: int) -> Trial:
        result = tensorfuzz.fuzz(
            {"use": "torch", "module": lambda x: torch.relu(x @ torch.from_numpy(weights))},
            seeds,
            # Like a kernel that saturates, `interp` shows the search no branch.
            reference=lambda x: np.interp(x @ weights, ends, ends).astype(np.float32),
            inputs={"*": {"range": (-1, 1)}},
            objectives={"disagreement": {"mode": "values", "atol": 0.01}},
            decisions={"extremes": is_on},
            executions=_EXECUTIONS,
            max_findings=1,
            random_seed=random_seed,
            reporters={"console": _OFF},
        )
        return Trial(bool(result.findings), result.executions, result.seconds)

    results = {
        name: {"capped": [trial(is_on, random_seed) for random_seed in range(trials)]}
        for name, is_on in (("guided", True), ("no-extremes", False))
    }
    click.echo(f"{tables.overall(results)}\n\n{tables.ratios(results, _EXECUTIONS)}")


@main.command()
@click.option("--trials", default=3, type=click.IntRange(1))
def images(trials: int) -> None:
    """Count the digits whose label the search flips, without each image mutator in turn."""

    def flipped(mutators: dict[str, Any], random_seed: int) -> int:
        result = tensorfuzz.fuzz(
            _EXPORTS / "source.onnx",
            _EXPORTS / "seeds.npz",
            inputs={"image": {"range": (0, 1), "max_change": 0.12}},
            objectives={"misclassification": {}},
            mutators=mutators,
            executions=3_000,
            random_seed=random_seed,
            reporters={"console": _OFF},
        )
        return sum(each.objective == "misclassification" for each in result.findings)

    without = {name: {name: _OFF} for name in ("warp", "tone", "blur", "patch")}
    searches: dict[str, dict[str, Any]] = {"nothing": {}, **without}
    rows = [
        [name, ", ".join(str(flipped(mutators, random_seed)) for random_seed in range(trials))]
        for name, mutators in searches.items()
    ]
    click.echo(tables.markdown(["left out", "seeds whose label flips"], rows))


if __name__ == "__main__":
    main()
