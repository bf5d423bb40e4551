"""A slice of the zoo of language models, made by llama.cpp's own converter."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import tensorfuzz
from support import ROOT

FAMILIES = ("qwen2", "gemma3_text", "mixtral")
CASES = ("Q4_K_M", "dropped bias", "wrong window", "swapped experts")


def test_each_family_is_sound_and_each_planted_defect_is_named(tmp_path):
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"
    subprocess.run([*pip, "--target=site", ROOT / "contrib/tensorfuzz-gguf"], check=True)
    path = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    flags = [*(f"--only={each}" for each in FAMILIES), *(f"--case={each}" for each in CASES)]
    subprocess.run(
        [sys.executable, ROOT / "contrib/benchmarks/zoo_gguf.py", "zoo", "--executions=40", *flags],
        env=os.environ | {"PYTHONPATH": path},
        check=True,
    )
    rows = [json.loads(file.read_text()) for file in Path("zoo").glob("*/*.json")]
    assert len(rows) == 2 * len(FAMILIES)
    assert [row for row in rows if not row["is_right"]] == []


@pytest.mark.skipif(find_spec("tensorfuzz_gguf") is not None, reason="It is installed.")
def test_without_its_back_end_a_file_says_what_to_install():
    Path("model.gguf").touch()
    with pytest.raises(tensorfuzz.ConfigError, match=r"pip install \./contrib/tensorfuzz-gguf"):
        tensorfuzz.fuzz("model.gguf", ["a text"])
