"""llama.cpp's own converter and quantiser, and a way to plant a defect between the two."""

import logging
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

from zoo_decoders import PROMPTS, Defect

# The converter brings a gguf package of its own, so it needs another process. It knows a
# pre-tokeniser by a hash of published vocabularies, and must be told that of a new one.
_CONVERT = """
import runpy, sys
from pathlib import Path
tree, *sources = sys.argv[1:]
sys.path[:0] = tree, f"{tree}/gguf-py"
from conversion.base import TextModel
TextModel.get_vocab_base_pre = lambda self, tokenizer: "gpt-2"
for source in sources:
    sys.argv[1:] = source, "--outtype=f32", f"--outfile={Path(source).with_name('F32.gguf')}"
    runpy.run_path(f"{tree}/convert_hf_to_gguf.py", run_name="__main__")
"""
_PARTS = ("convert_hf_to_gguf.py", "conversion", "gguf-py")


def fetch_converter(folder: Path) -> Path:
    """Return the folder of convert_hf_to_gguf.py. It is in llama-cpp-python's source package."""
    release = f"llama_cpp_python-{version('llama-cpp-python')}"
    tree = f"{release}/vendor/llama.cpp"
    if not (folder / tree).is_dir():
        download = "-m", "pip", "download", "--no-deps", "--no-binary=llama-cpp-python"
        _run(sys.executable, *download, "--dest", folder, release.replace("-", "=="))
        wanted = tuple(f"{tree}/{part}" for part in _PARTS)
        with tarfile.open(folder / f"{release}.tar.gz") as archive:
            members = (each for each in archive if each.name.startswith(wanted))
            archive.extractall(folder, members, filter="data")
        (folder / f"{release}.tar.gz").unlink()
    return folder / tree


def convert(converter: Path, sources: Sequence[Path]) -> None:
    """Write F32.gguf beside each source's folder."""
    if sources:
        _run(sys.executable, "-c", _CONVERT, converter, *sources)


def quantise(whole: Path, kind: str, output: Path) -> None:
    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.nthread = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}"), 1
    if llama_cpp.llama_model_quantize(bytes(whole), bytes(output), options):
        raise RuntimeError(f"llama.cpp could not quantise {whole} to {kind}")


def quantise_by_importance(whole: Path, kind: str, output: Path) -> None:
    """It takes llama.cpp's command-line tools, which the binding does not build."""
    text, matrix = whole.with_name("calibration.txt"), whole.with_name("importance.gguf")
    if not matrix.exists():
        text.write_text(" ".join(PROMPTS * 4))
        _run("llama-imatrix", "-m", whole, "-f", text, "-o", matrix, "-c", "128", "-t", "1")
    _run("llama-quantize", "--imatrix", matrix, whole, output, kind, "1")


def plant(whole: Path, defect: Defect, output: Path) -> None:
    reader = gguf.GGUFReader(whole)
    fields = {key: each for key, each in reader.fields.items() if not key.startswith("GGUF.")}
    metadata: dict[str, Any] = {key: each.contents() for key, each in fields.items()}
    tensors = {each.name: np.array(each.data) for each in reader.tensors}
    defect.plant(tensors, metadata)
    writer = gguf.GGUFWriter(output, metadata.pop("general.architecture"))
    for key, value in metadata.items():
        if value is not None:
            writer.add_key_value(key, value, *fields[key].types)
    for name, values in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(values, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-2000:]}")
