"""Tries a file in a process of its own, since llama.cpp aborts on many a fault in the metadata."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import llama_cpp

from tensorfuzz_gguf.gelu import ExactGelu
from tensorfuzz_gguf.runtime import Model, Session, tokenise

_COMPLAINT = re.compile(r"(?:error[\w ]*|what\(\)|\.c(?:pp)?:\d+): +(.+)")


class Trial(NamedTuple):
    problem: str | None
    """Why it cannot be run, in words that follow its name."""
    has_tables: bool = False
    """Its graph looks GELU up in a table."""
    keeps_tables: bool = False
    """In some place `ExactGelu` cannot mend that."""


def try_file(path: Path, architecture: str) -> Trial:
    # A backtrace would start a debugger.
    changes = {"PYTHONPATH": os.pathsep.join(sys.path), "GGML_NO_BACKTRACE": "1"}
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, path, architecture],
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | changes,
        stdin=subprocess.DEVNULL,
    )
    if done.returncode == 0:
        return Trial(*json.loads(done.stdout.splitlines()[-1]))
    lines = done.stderr.strip().splitlines()
    complaints = (found[1] for line in lines if (found := _COMPLAINT.search(line)))
    reason = next(complaints, lines[-1] if lines else f"its status was {done.returncode}")
    return Trial(f"cannot be run by llama.cpp: {reason.rstrip('.')}")


def _try(path: Path, architecture: str) -> Trial:
    not_a_decoder = Trial("is not a decoder that reads from left to right")
    model = Model(path, {})
    if not model.is_decoder:
        return not_a_decoder
    gelu = ExactGelu(architecture)
    session = Session(model, size=256, threads=1, exact=False, watchers=[gelu])
    if not session.is_causal:
        return not_a_decoder
    session.read([0], outputs=1)
    if llama_cpp.llama_vocab_type(model.vocabulary) != llama_cpp.LLAMA_VOCAB_TYPE_NONE:
        tokenise(model, "", framed=True)
    return Trial(None, has_tables=bool(gelu.replaced or gelu.left), keeps_tables=bool(gelu.left))


if __name__ == "__main__":
    print(json.dumps(_try(Path(sys.argv[1]), sys.argv[2])))
