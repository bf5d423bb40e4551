"""Say how near some small pretrained models come to the end of float16's range.

Each is compared with its float16 copy, and then repaired. PHOTOS is a folder of images. The table
has a row for each model, and --layers writes one for each layer. It downloads the models.
"""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import click
import numpy as np

import tensorfuzz

_LIMIT = float(np.finfo(np.float16).max)
_TEXT = {
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": {},
    "sentence-transformers/all-MiniLM-L6-v2": {},
    "google/flan-t5-small": {"task": "encoder"},
    "google-t5/t5-small": {"task": "encoder"},
}
_VISION = ("facebook/dinov2-small", "microsoft/resnet-50")
_SENTENCES = [
    "Translate to German: The train leaves at noon.",
    "What is the boiling point of water?",
    "The council met on Monday and agreed to mend the bridge.",
    "The acting is fine, but the plot goes nowhere.",
    "Name three fruits.",
    "My children loved it, and so did I.",
]


def _audit(name: str, photos: Path, executions: int) -> tuple[tensorfuzz.Result, tensorfuzz.Repair]:
    seeds: Any = _SENTENCES if name in _TEXT else photos
    limits = {"max_length": 200} if name in _TEXT else {}
    with TemporaryDirectory() as folder:
        result = tensorfuzz.compare(
            {"use": f"hf://{name}", **_TEXT.get(name, {})},
            seeds,
            precision="float16",
            inputs={"*": limits},
            executions=executions,
            reporters={"console": {"enabled": False}},
            run_dir=Path(folder, "run"),
        )
        return result, tensorfuzz.repair(Path(folder, "run"))


def _headroom(peak: float) -> str:
    return np.format_float_positional(_LIMIT / peak, 3, fractional=False, trim="-") if peak else ""


def _cells(result: tensorfuzz.Result, done: tensorfuzz.Repair) -> list[str]:
    verdict = ", ".join(sorted({str(each.kind) for each in result.findings})) or "pass"
    if not done.clean:
        return [verdict, str(done.reason), "", "", "", ""]
    layer = max(done.peaks, key=lambda each: done.peaks[each][1])
    headroom = (_headroom(max(side)) for side in zip(*done.peaks.values(), strict=True))
    kept = ", ".join(f"`{each}`" for each in done.keep_float32) or "none"
    return [verdict, f"`{layer}`", *headroom, kept, f"{done.narrow_share:.1%}"]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--executions", default=300)
@click.option("--only", default="", help="A part of the models' names.")
@click.option("--layers", type=click.File("w"), default="headroom.csv")
def main(photos: Path, executions: int, only: str, layers: TextIO) -> None:
    click.echo("| model | verdict | tightest layer | on seeds | searched | keep | narrow |")
    click.echo("| --- " * 7 + "|")
    table = csv.writer(layers, lineterminator="\n")
    table.writerow(["model", "layer", "headroom on seeds", "headroom searched"])
    for name in (each for each in (*_TEXT, *_VISION) if only in each):
        result, done = _audit(name, photos, executions)
        click.echo(f"| {name} | {' | '.join(_cells(result, done))} |")
        table.writerows(
            [name, layer, *map(_headroom, peaks)] for layer, peaks in done.peaks.items()
        )


if __name__ == "__main__":
    main()
