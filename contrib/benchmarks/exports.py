"""Judge every ok_*.onnx and bad_*.onnx in some FOLDERS, with `compare` and with Polygraphy.

A folder has source.onnx and seeds.npz, or a settings.json that names others. That may also give
each broken file's kind and culprit, and then `compare` is right only if its first finding has both.
Polygraphy is tried if it is installed and the seeds are arrays.
"""

import json
import time
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import numpy as np

import tensorfuzz

_USUAL: dict[str, Any] = {"reference": "source.onnx", "seeds": "seeds.npz"}
_LIMITS = {"*": {"range": (0, 1), "max_change": 0.3}}


def _is_right(result: tensorfuzz.Result, file: Path, truth: dict[str, list[str]]) -> bool:
    if file.stem.startswith("ok_") or not result.findings:
        return file.stem.startswith("ok_") and result.clean
    first = result.findings[0]
    kind, culprit = truth.get(file.stem, (first.kind, ""))
    is_named = not culprit or any(culprit in name for name in first.culprits[:2])
    return len(result.findings) <= 3 and first.kind == kind and is_named


def _polygraphy(file: Path, settings: dict[str, Any]) -> tuple[bool, float]:
    """Return whether its default comparison passes on the seeds, and the largest error."""
    import onnxruntime
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator
    from polygraphy.logger import G_LOGGER

    onnxruntime.set_default_logger_severity(3)
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    paths = {"model": str(file), "source": settings["reference"]}
    runners = [OnnxrtRunner(SessionFromOnnx(path), name) for name, path in paths.items()]
    results = Comparator.run(runners, data_loader=[dict(np.load(settings["seeds"]))])
    ours, theirs = (next(iter(results[name][0].values())) for name in paths)
    verdict = Comparator.compare_accuracy(results)
    return all(verdict) if isinstance(verdict, list) else bool(verdict), float(
        np.abs(ours - theirs).max()
    )


def _judge(pattern: str, trials: int) -> str:
    """Return the row of the folder that is the working directory."""
    settings: dict[str, Any] = (
        json.loads(p.read_text()) if (p := Path("settings.json")).exists() else {}
    )
    budget = {} if "seconds" in settings else {"executions": 50_000}
    truth, settings = settings.pop("truth", {}), _USUAL | budget | settings
    if is_arrays := settings["seeds"].endswith(".npz"):
        settings.setdefault("inputs", _LIMITS)
    files = [each for each in sorted(Path().glob(pattern)) if each.name.startswith(("ok_", "bad_"))]
    verdicts, causes, theirs, seconds = 0, 0, [], []
    for file in files:
        started, quiet = time.monotonic(), {"console": {"enabled": False}}
        results = [
            tensorfuzz.compare(file, **settings, random_seed=n, reporters=quiet)
            for n in range(trials)
        ]
        seconds.append((time.monotonic() - started) / trials)
        is_sound, right = file.stem.startswith("ok_"), [_is_right(r, file, truth) for r in results]
        verdicts, causes = verdicts + all(r.clean == is_sound for r in results), causes + all(right)
        said = {
            "; ".join(f"{f.kind} {', '.join(f.culprits[:2])}" for f in r.findings)
            or ("pass" if r.clean else "no verdict")
            for r in results
        }
        click.echo(
            f"{file.stem}: right in {sum(right)} of {trials}, {seconds[-1]:.0f} s: {said}", err=True
        )
        if is_arrays and find_spec("polygraphy"):
            theirs.append((is_sound, *_polygraphy(file, settings)))
    default = sum(is_sound == passes for is_sound, passes, _ in theirs)
    best = max(
        sum(ok == (e <= limit) for ok, _, e in theirs) for limit in [-1, *(t[2] for t in theirs)]
    )
    cells = [
        len(files),
        verdicts,
        causes,
        *((default, best) if theirs else ("", "")),
        f"{np.median(seconds):.0f}",
    ]
    return f"| {Path.cwd().name} | {' | '.join(map(str, cells))} |"


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False))
@click.option("--trials", default=5, type=click.IntRange(1), help="A file counts if all are right.")
@click.option("--only", default="*.onnx", help="A pattern for the files' names.")
def main(folders: tuple[str, ...], trials: int, only: str) -> None:
    click.echo("| exports | files | verdict | and cause | Polygraphy | at its best | seconds |")
    click.echo("| --- " * 7 + "|")
    for folder in folders:
        with chdir(folder):
            click.echo(_judge(only, trials))


if __name__ == "__main__":
    main()
