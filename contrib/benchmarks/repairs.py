"""Compare, repair and then attack the float16 copies of a network with three traps.

TRAPS is a Python file with `build(random_seed, places)`, `seeds()` and the classes Norm, Gate and
Attend. Each network is tried in PyTorch and as ONNX. The attack is a gradient ascent on the value
that overflows in each trap, and shares nothing with TensorFuzz's search.
"""

import runpy
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import torch
from onnx.reference import ReferenceEvaluator

import converters
import tensorfuzz

_NETWORKS = ((0, (2, 6, 9)), (1, (0, 5, 11)), (2, (10, 1, 4)))
_LIMIT, _ROWS, _STEPS = 8, 32, 150
_PEAKS: dict[str, Callable[[Any, Any], Any]] = {
    "Norm": lambda trap, x: trap.project(x).abs(),
    "Gate": lambda trap, x: trap.project(x),
    "Attend": lambda trap, x: trap.query(x) * trap.key(x),
}


def attacks(model: Any, places: tuple[int, ...]) -> Iterator[Any]:
    for place in places:
        x = torch.randn(_ROWS, model[place].state_dict().popitem()[1].shape[0], requires_grad=True)
        for _ in range(_STEPS):
            peaks = _PEAKS[type(model[place]).__name__](model[place], model[:place](x))
            (slope,) = torch.autograd.grad(peaks.diagonal().sum(), x)
            x.data = (x.data + 0.2 * slope.sign()).clamp(-_LIMIT, _LIMIT)
        yield x.detach()


def _worst(run: Callable[[Any], Any], model: Any, rows: Any) -> float:
    with np.errstate(all="ignore"), torch.no_grad():
        gaps = np.abs(np.asarray(run(rows), np.float32) - model(rows).numpy())
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max())


def _evaluator(file: Path) -> Callable[[Any], Any]:
    return lambda rows: ReferenceEvaluator(str(file)).run(None, {"x": rows.numpy()})[0]


def _row(model: Any, seeds: Any, rows: Any, is_onnx: bool, executions: int, folder: Path) -> str:
    given: dict[str, Any] = {"model": {"use": model, "precision": "float16"}, "reference": model}
    if is_onnx:
        source = converters.export(model, {"x": seeds}, folder / "source.onnx")
        given = {"model": converters.half(source, folder / "half.onnx"), "reference": source}
    started, limits = time.monotonic(), {"*": {"range": (-_LIMIT, _LIMIT)}}
    quiet = {"console": {"enabled": False}}
    result = tensorfuzz.compare(
        **given,
        seeds=seeds,
        inputs=limits,
        executions=executions,
        reporters=quiet,
        run_dir=folder / "run",
    )
    middle, output = time.monotonic(), folder / "fixed.onnx" if is_onnx else None
    done = tensorfuzz.repair(folder / "run", output, quiet=True, **given)
    seconds = f"{middle - started:.0f} | {time.monotonic() - middle:.0f}"
    click.echo([each.group for each in result.findings], err=True)
    if not done.clean:
        return f"{len(result.findings)} | {done.reason} | | | | {seconds}"
    if output:
        runs = [_evaluator(given["model"]), _evaluator(output)]
    else:
        (folder / "plain.py").write_text(done.code or "")
        plain = runpy.run_path(str(folder / "plain.py"))
        copies = deepcopy(model).half(), plain["convert"](model)
        runs = [partial(lambda copy, x: copy(x.half()), each) for each in copies]
    errors = " | ".join(f"{_worst(run, model, rows):.2g}" for run in runs)
    kept = f"{len(done.keep_float32)} | {done.narrow_share:.1%}"
    return f"{len(result.findings)} | {kept} | {errors} | {seconds}"


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("traps", type=click.Path(exists=True, dir_okay=False))
@click.option("--executions", default=50_000)
@click.option("--networks", default=len(_NETWORKS), type=click.IntRange(1, len(_NETWORKS)))
def main(traps: str, executions: int, networks: int) -> None:
    made = runpy.run_path(traps)
    names = (
        "network",
        "findings",
        "kept",
        "narrow",
        "error before",
        "after",
        "compare s",
        "repair s",
    )
    click.echo(f"| {' | '.join(names)} |\n" + "| --- " * len(names) + "|")
    for number, places in _NETWORKS[:networks]:
        model = made["build"](number, places)
        rows = torch.cat(list(attacks(model, places)))
        for name in ("ONNX", "PyTorch"):
            with TemporaryDirectory() as folder:
                row = _row(model, made["seeds"](), rows, name == "ONNX", executions, Path(folder))
            click.echo(f"| {name}, traps at {', '.join(map(str, places))} | {row} |")


if __name__ == "__main__":
    main()
