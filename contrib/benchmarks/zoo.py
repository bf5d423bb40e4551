"""Send each architecture of the zoo through real exporters, sound and with a planted defect, and
judge every pair with `compare`. FOLDER keeps the files and the verdicts, so a run can be continued.

Each PyTorch model goes through half of the tools, in turn, unless --tool or --every-tool is given.
"""

import json
import logging
import os
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import tensorfuzz
from zoo_defects import built, defects
from zoo_networks import ARCHITECTURES, HELD_OUT
from zoo_tools import TOOLS, Subject, Tool
from zoo_truth import LEAST_DEFECT, polygraphy_passes, truth_of, worst_error

_Row = dict[str, Any]
# Compiling takes most of a minute for each model.
_ONE_IN = {"torch.compile": 6}


def _tools_of(name: str, chosen: Sequence[str], every: bool) -> list[str]:
    family, place = ARCHITECTURES[name].family, list(ARCHITECTURES).index(name)
    tools = [tool for tool in TOOLS if family in TOOLS[tool].families]
    if chosen or every or family in ("keras", "sklearn"):
        return [tool for tool in tools if tool in (chosen or tools)]
    turn = place + place // 6  # So that the held-out models meet every tool too.
    return [t for at, t in enumerate(tools) if (turn + at) % _ONE_IN.get(t, 2) == 0]


def _subjects(name: str, folder: Path) -> tuple[Subject, Subject, str]:
    """Also return the defect: the next in turn that takes the float model 1% off."""
    architecture, place = ARCHITECTURES[name], list(ARCHITECTURES).index(name)
    source, options = built(architecture), [*defects(architecture).items()]
    for part in ("sound", "broken"):
        (folder / name / part).mkdir(parents=True, exist_ok=True)
    for at in range(place, place + len(options)):
        defect, plant = options[at % len(options)]
        if worst_error(broken := plant(source), source, architecture, False) >= LEAST_DEFECT:
            sound = Subject(architecture, source, folder / name / "sound")
            return sound, Subject(architecture, broken, folder / name / "broken"), defect
    raise click.ClickException(f"No defect shows in {name}.")


def _verdict(export: Any, source: Subject, tool: Tool, executions: int) -> _Row:
    seeds, reference = source.seeds_and_reference(for_a_file=bool(tool.file))
    started, quiet = time.monotonic(), {"console": {"enabled": False}}
    try:
        result = tensorfuzz.compare(
            export, seeds, reference=reference, executions=executions, reporters=quiet
        )
    except tensorfuzz.TensorFuzzError as error:
        return {"verdict": "refused", "said": str(error)}
    said = [f"{f.kind or f.objective} {list(f.culprits[:3])}: {f.cause}" for f in result.findings]
    return {
        "verdict": "PASS" if result.clean else "FAIL" if result.findings else "NO VERDICT",
        "kinds": [each.kind for each in result.findings],
        "said": " ".join([*said, *result.unchecked]),
        "seconds": round(time.monotonic() - started, 1),
    }


def _pairs(name: str, tools: Sequence[str], folder: Path, executions: int) -> Iterator[_Row]:
    sound, broken, defect = _subjects(name, folder)
    architecture, source = sound.architecture, sound.model
    for label in tools:
        tool = TOOLS[label]
        for subject, planted in ((sound, None), (broken, defect)):
            row: _Row = {"architecture": name, "tool": label, "defect": planted}
            try:
                export = tool.convert(subject)
                error = worst_error(export, source, architecture, not tool.rounds)
            except Exception as problem:  # The tool's own, so there is no pair to judge.
                yield row | {"truth": "unusable", "said": f"{problem!r:.200}"}
                break
            truth = "broken" if planted else truth_of(export, error, source, architecture, tool)
            row |= {"truth": truth, "error": error}
            row["polygraphy"] = polygraphy_passes(export, source, architecture)
            yield row | _verdict(export, sound, tool, executions)


def _is_right(row: _Row) -> bool:
    return bool(row["verdict"] == ("PASS" if row["truth"] == "sound" else "FAIL"))


def _line(label: str, rows: Sequence[_Row], tolerance: float) -> str:
    planted = [row for row in rows if row["defect"]]
    cells = [
        len(rows),
        sum(map(_is_right, rows)),
        sum(row["truth"] == "broken" and row["verdict"] == "PASS" for row in rows),
        f"{sum('defect' in row.get('kinds', ()) for row in planted)} of {len(planted)}",
        sum(row["polygraphy"] == (row["truth"] == "sound") for row in rows),
        _right_at(tolerance, rows),
    ]
    return f"| {label} | {' | '.join(map(str, cells))} |"


def _right_at(tolerance: float, rows: Sequence[_Row]) -> int:
    return sum((row["error"] <= tolerance) == (row["truth"] == "sound") for row in rows)


def _report(every: Sequence[_Row]) -> None:
    rows = [row for row in every if row["truth"] in ("sound", "broken")]
    tolerance = max((row["error"] for row in rows), key=lambda each: _right_at(each, rows))
    groups = defaultdict[str, list[_Row]](list)
    for tool in TOOLS:
        groups[tool] = [row for row in rows if row["tool"] == tool]
    groups["held out"] = [row for row in rows if row["architecture"] in HELD_OUT]
    click.echo(
        "| | pairs | right | broken, passed | called a defect | Polygraphy | one tolerance |"
    )
    click.echo("| --- " * 7 + "|")
    for label, group in (groups | {"all": rows}).items():
        if group:
            click.echo(_line(label, group, tolerance))
    click.echo(f"Pairs by their truth: {dict(Counter(row['truth'] for row in every))}")
    click.echo(f"Median seconds: {np.median([row.get('seconds', 0) for row in rows]):.0f}")
    for row in (each for each in rows if not _is_right(each)):
        click.echo(f"Wrong: {json.dumps(row)}")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--only", multiple=True, type=click.Choice([*ARCHITECTURES]), metavar="NAME")
@click.option("--tool", "chosen", multiple=True, type=click.Choice([*TOOLS]), metavar="TOOL")
@click.option("--every-tool", is_flag=True)
@click.option("--executions", default=100)
def main(
    folder: Path, only: Sequence[str], chosen: Sequence[str], every_tool: bool, executions: int
) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    rows, verdicts = list[_Row](), folder / "verdicts"
    verdicts.mkdir(parents=True, exist_ok=True)
    for name in only or ARCHITECTURES:
        files = {t: verdicts / f"{name}, {t}.json" for t in _tools_of(name, chosen, every_tool)}
        made = defaultdict[str, list[_Row]](list)
        if pending := [tool for tool, file in files.items() if not file.exists()]:
            for row in _pairs(name, pending, folder, executions):
                click.echo(json.dumps(row)[:500], err=True)
                made[row["tool"]].append(row)
                if row["defect"] or row["truth"] == "unusable":
                    files[row["tool"]].write_text(json.dumps(made[row["tool"]]))
        rows += [row for file in files.values() for row in json.loads(file.read_text())]
    _report(rows)


if __name__ == "__main__":
    main()
