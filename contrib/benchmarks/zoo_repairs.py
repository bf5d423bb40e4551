"""Repair the zoo's rounded ONNX files, and check each on fresh inputs with plain ONNX Runtime.

A file that fails `compare` with default settings is repaired as it is. A quantised one that passes
is given a budget that it misses: half of its largest error on the seeds. Each PyTorch model goes
through one of the tools, in turn, unless --tool or --every-tool is given. FOLDER keeps the files
and the results, so a run can be continued.
"""

import json
import logging
import os
import shutil
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import tensorfuzz
from zoo_defects import built
from zoo_networks import ARCHITECTURES
from zoo_tools import SEED_COUNT, TOOLS, Subject, plain_outputs
from zoo_truth import LIMITS, error_of, unpadded

_Row = dict[str, Any]
_TOOLS = [name for name, tool in TOOLS.items() if name.startswith("ORT") and tool.rounds]
_NAMES = [name for name, each in ARCHITECTURES.items() if each.family in ("torch", "transformers")]
_FRESH_ROWS, _FRESH_RANDOM_SEED = 64, 77


def _errors(file: Path, subject: Subject, count: int, random_seed: int) -> tuple[float, float]:
    """Return the worst row's error as the zoo measures it, and the largest in any value."""
    architecture = subject.architecture
    rows = architecture.rows(count, random_seed)
    ours, theirs = (plain_outputs(each, architecture, rows) for each in (file, subject.model))
    gaps = (np.abs(unpadded(a - b, rows)).max() for a, b in zip(ours, theirs, strict=True))
    return error_of(ours, theirs, rows), float(max(gaps))


def _repaired(name: str, label: str, folder: Path, executions: int) -> _Row:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    subject = Subject(ARCHITECTURES[name], built(ARCHITECTURES[name]), folder)
    try:
        file = TOOLS[label].convert(subject)
        _, largest = _errors(file, subject, SEED_COUNT, 0)
    except Exception as problem:  # The tool's own, so there is nothing to repair.
        return {"failure": "unusable", "said": f"{problem!r:.200}"}
    seeds, reference = subject.seeds_and_reference()
    settings: dict[str, Any] = {"executions": executions, "reference": reference}
    settings["reporters"] = {"console": {"enabled": False}}
    result, atol = tensorfuzz.compare(file, seeds, run_dir=folder / "run", **settings), None
    if not result.findings and label != "ORT float16":
        shutil.rmtree(folder / "run")
        settings["objectives"] = {"budget": {"atol": (atol := largest / 2)}}
        result = tensorfuzz.compare(file, seeds, run_dir=folder / "run", **settings)
    kinds = sorted({each.kind or each.objective for each in result.findings})
    if not kinds or "defect" in kinds:
        return {"failure": "none that can be repaired", "kinds": kinds}
    row: _Row = {"failure": "a tighter budget" if atol else "default settings", "kinds": kinds}
    started, fixed = time.process_time(), folder / "fixed.onnx"
    try:
        done = tensorfuzz.repair(folder / "run", fixed, quiet=True, reference=reference)
    except tensorfuzz.TensorFuzzError as error:
        return row | {"clean": False, "said": str(error)}
    row |= {"clean": done.clean, "said": done.reason, "searches": done.searches}
    row["cpu_seconds"] = round(time.process_time() - started)
    if done.clean:
        error_after, largest = _errors(fixed, subject, _FRESH_ROWS, _FRESH_RANDOM_SEED)
        row["holds"] = largest <= atol if atol else error_after <= LIMITS[True][0]
        row |= {"fresh_error": error_after, "narrow_share": done.narrow_share}
    return row


def _report(every: Sequence[_Row]) -> None:
    click.echo("| fails under | repairs | clean | hold on fresh inputs | weights still quantised |")
    click.echo("| --- " * 5 + "|")
    for failure in ("default settings", "a tighter budget"):
        rows = [row for row in every if row["failure"] == failure]
        clean = [row for row in rows if row["clean"]]
        share = f"{np.median([row['narrow_share'] for row in clean]):.0%}" if clean else ""
        holding = sum(row["holds"] for row in clean)
        click.echo(f"| {failure} | {len(rows)} | {len(clean)} | {holding} | {share} |")
    for row in (each for each in every if not each.get("holds")):
        click.echo(json.dumps(row))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(_NAMES), metavar="NAME")
@click.option("--tool", "chosen", multiple=True, type=click.Choice(_TOOLS), metavar="TOOL")
@click.option("--every-tool", is_flag=True)
@click.option("--executions", default=100)
def main(
    folder: Path, only: Sequence[str], chosen: Sequence[str], every_tool: bool, executions: int
) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    rows = list[_Row]()
    for name in only or _NAMES:
        turn = [_TOOLS[_NAMES.index(name) % len(_TOOLS)]]
        for label in chosen or (_TOOLS if every_tool else turn):
            if not (file := folder / name / label / "result.json").exists():
                row = {"architecture": name, "tool": label}
                row |= _repaired(name, label, file.parent, executions)
                file.write_text(json.dumps(row))
                click.echo(json.dumps(row)[:500], err=True)
            rows.append(json.loads(file.read_text()))
    _report(rows)


if __name__ == "__main__":
    main()
