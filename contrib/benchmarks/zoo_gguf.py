"""Send each language model of the zoo through llama.cpp's converter and quantiser, sound and with
planted defects, and judge every file with `compare`. It needs tensorfuzz-gguf.

A sound file is judged right if it has no finding but `budget`, and a broken one if a `defect` names
its cause. Files with an importance matrix are made only if llama.cpp's programs are on the PATH.
FOLDER keeps the files and the verdicts, so a run can be continued.
"""

import json
import logging
import shutil
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click

import tensorfuzz
import zoo_llama_cpp as tools
from zoo_decoders import FAMILIES, PROMPTS, Defect, save_source

_PLAIN = ("F16", "Q8_0", "Q4_0", "Q4_K_M", "Q2_K")
_PROGRAMS = ("llama-imatrix", "llama-quantize")
_BY_IMPORTANCE = ("Q4_K_M", "Q3_K_M", "Q2_K")
_OF_THE_BROKEN = "Q4_K_M"
_Row = dict[str, Any]


class Case(NamedTuple):
    name: str
    write: Callable[[Path], None]
    culprit: str | None = None


def _write_broken(whole: Path, defect: Defect, output: Path) -> None:
    tools.plant(whole, defect, planted := whole.with_name("planted.gguf"))
    tools.quantise(planted, _OF_THE_BROKEN, output)
    planted.unlink()


def _cases(family: str, whole: Path) -> Iterator[Case]:
    for kind in _PLAIN:
        yield Case(kind, partial(tools.quantise, whole, kind))
    for kind in _BY_IMPORTANCE if all(map(shutil.which, _PROGRAMS)) else ():
        yield Case(f"{kind} by importance", partial(tools.quantise_by_importance, whole, kind))
    for name, defect in FAMILIES[family].defects.items():
        yield Case(name, partial(_write_broken, whole, defect), defect.culprit)


def _verdict(case: Case, folder: Path, executions: int) -> _Row:
    case.write(file := folder / f"{case.name}.gguf")
    started, quiet = time.monotonic(), {"console": {"enabled": False}}
    try:
        result = tensorfuzz.compare(
            file, PROMPTS, reference=folder / "source", executions=executions, reporters=quiet
        )
    except tensorfuzz.TensorFuzzError as error:
        return {"is_right": False, "kinds": [], "said": str(error)}
    kinds = [each.kind or each.objective for each in result.findings]
    said = [f"{each.kind} {list(each.culprits)}: {each.cause}" for each in result.findings]
    if case.culprit:
        is_right = any(each.startswith("defect") and case.culprit in each for each in said)
    else:
        is_right = set(kinds) <= {"budget"} and not result.unchecked
    return {
        "is_right": is_right,
        "kinds": kinds,
        "said": " ".join([*said, *result.unchecked]),
        "seconds": round(time.monotonic() - started, 1),
    }


def _line(label: str, rows: Sequence[_Row]) -> str:
    sound, broken = ([row for row in rows if row["is_broken"] == each] for each in (False, True))
    counts = [
        (sum(row["is_right"] for row in sound), sound),
        (sum("defect" in row["kinds"] for row in broken), broken),
        (sum(row["is_right"] for row in broken), broken),
    ]
    return f"| {label} | {' | '.join(f'{count} of {len(among)}' for count, among in counts)} |"


def _report(rows: Sequence[_Row]) -> None:
    click.echo("| family | sound, and no finding but `budget` | called a defect | cause named |")
    click.echo("| --- " * 4 + "|")
    for family in dict.fromkeys(row["family"] for row in rows):
        click.echo(_line(family, [row for row in rows if row["family"] == family]))
    click.echo(_line("all", rows))
    for row in (each for each in rows if not each["is_right"]):
        click.echo(f"Wrong: {json.dumps(row)}")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--only", multiple=True, type=click.Choice([*FAMILIES]), metavar="FAMILY")
@click.option("--case", "chosen", multiple=True, help="A file's type, or the name of a defect.")
@click.option("--executions", default=300)
@click.option(
    "--downloads",
    type=click.Path(path_type=Path),
    default=Path(__file__).parents[2] / ".converter_cache",
    help="Where llama.cpp's converter is kept, once pip has fetched it.",
)
def main(
    folder: Path, only: Sequence[str], chosen: Sequence[str], executions: int, downloads: Path
) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    families, rows = only or FAMILIES, list[_Row]()
    new = [family for family in families if not (folder / family / "F32.gguf").exists()]
    for family in new:
        save_source(family, folder / family / "source")
    converter = tools.fetch_converter(downloads)
    tools.convert(converter, [folder / family / "source" for family in new])
    for family in families:
        for case in _cases(family, folder / family / "F32.gguf"):
            if chosen and case.name not in chosen:
                continue
            if not (stored := folder / family / f"{case.name}.json").exists():
                row = {"family": family, "case": case.name, "is_broken": bool(case.culprit)}
                stored.write_text(json.dumps(row | _verdict(case, folder / family, executions)))
                click.echo(stored.read_text()[:500], err=True)
            rows.append(json.loads(stored.read_text()))
    _report(rows)


if __name__ == "__main__":
    main()
