"""Quantise all-MiniLM-L6-v2 with `quantize_static`'s defaults and ten sentences, and repair it.

The commands run with their default settings, in FOLDER. Each file is then held to the source on
other sentences, in one padded batch, on plain ONNX Runtime.
"""

import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import numpy as np

from tensorfuzz import Array, Arrays

_SEEDS = """The cat sat on the mat.
Stock markets fell sharply on Monday after the announcement.
How do I reset my password?
She has been playing the violin since she was six.
Heavy rain is expected across the north tomorrow.
The recipe calls for two eggs and a cup of flour.
Our team won the final in extra time.
Photosynthesis turns light into chemical energy.
Please send me the report by Friday.
The train to Berlin leaves at half past nine."""
_FRESH = """A dog barked at the postman.
Quantum computers could break today's encryption within a decade, some researchers warn.
Hi
Where can I buy cheap tickets?
The committee postponed its decision.
Die Katze schläft.
def f(x): return x + 1
Mount Everest is 8,849 metres high.
I love it!!!
He never came back from the war, and his mother kept the room as it was."""


def _fed(tokeniser: Any, texts: list[str]) -> Arrays:
    encoded = tokeniser.encode_batch(texts)
    ids, mask = (
        np.array([getattr(e, part) for e in encoded]) for part in ("ids", "attention_mask")
    )
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def _embeddings(file: Path, fed: Arrays) -> Array:
    import onnxruntime

    states = onnxruntime.InferenceSession(file).run(None, fed)[0]
    sums = (states * fed["attention_mask"][..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def _command(folder: Path, line: str) -> None:
    started, program = time.monotonic(), Path(sys.executable).with_name("tensorfuzz")
    status = subprocess.run([program, *line.split()], cwd=folder).returncode
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    click.echo(f"{line}: exit {status}, {time.monotonic() - started:.0f} s, {peak:.1f} GB so far")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
def main(folder: Path) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import quantize_static
    from tokenizers import Tokenizer

    folder.mkdir(parents=True)
    for name in ("onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder / Path(name).name)
    (folder / "seeds.txt").write_text(_SEEDS)
    tokeniser, source = Tokenizer.from_file(str(folder / "tokenizer.json")), folder / "model.onnx"
    tokeniser.enable_padding()
    pending = (_fed(tokeniser, [text]) for text in _SEEDS.splitlines())
    reader = SimpleNamespace(get_next=lambda: next(pending, None))
    quantize_static(source, folder / "int8.onnx", reader)
    _command(folder, "compare int8.onnx --reference model.onnx --seeds seeds.txt --run-dir run")
    _command(folder, "repair run --output fixed.onnx")
    fed = _fed(tokeniser, _FRESH.splitlines())
    for file in (folder / "int8.onnx", folder / "fixed.onnx"):
        cosines = (_embeddings(file, fed) * _embeddings(source, fed)).sum(axis=1)
        size = file.stat().st_size / source.stat().st_size
        click.echo(
            f"{file.name}: size {size:.1%}, cosine {cosines.mean():.3f}, least {cosines.min():.3f}"
        )


if __name__ == "__main__":
    main()
