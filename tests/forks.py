"""Runs a Python script in a process of its own, without importing the frameworks again.

A server imports them once, but not TensorFuzz, and each script gets a fork of it. A test of what a
new process does, such as what it imports or in which order, must start one with `subprocess`.
"""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

# Elsewhere it is not safe to fork once the frameworks are loaded.
_CONTEXT = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
_CONTEXT.set_forkserver_preload(["keras", "torch"])


def run_script(script, *arguments, path=None):
    """Do as `python SCRIPT ARGUMENTS` does, with `path` as its sys.path if that is given."""
    words = [str(each) for each in (script, *arguments)]
    with TemporaryDirectory() as folder:
        files = Path(folder, "stdout"), Path(folder, "stderr")
        process = _CONTEXT.Process(target=_run, args=(words, path, dict(os.environ), files))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        printed = [file.read_text() for file in files]
    return subprocess.CompletedProcess(words, process.exitcode, *printed)


def _run(words, path, environment, files):
    gc.freeze()  # A collection would copy every page of the server.
    for descriptor, file in enumerate(files, start=1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = words
    sys.path[:] = [str(Path(words[0]).absolute().parent), *(path or sys.path)]
    runpy.run_path(words[0], run_name="__main__")
