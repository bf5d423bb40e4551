"""A repair that a signal or a full disk ends says so, and leaves nothing behind."""

import os
import resource
import signal
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import tensorfuzz
from exports import compare, graph
from tensorfuzz.commands.stored import repair as repair_command

SEEDS = np.float32(np.random.default_rng(0).uniform(0.1, 0.8, (8, 4)))


@pytest.fixture(autouse=True)
def _leaves_nothing(monkeypatch):
    weights = np.full((4, 800), 0.01, np.float32)
    model = graph("m.onnx", "(float[n,4] x) => (float[n,800] y)", {"y": "MatMul(x, w)"}, w=weights)
    compare(model, SEEDS, precision="float16", run_dir="run", executions=10)
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("scratch").absolute()))
    here = Path.cwd()
    before = set(here.rglob("*"))
    with _handled(signal.SIGINT, signal.default_int_handler), _handled(signal.SIGHUP):
        yield
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_DFL
    assert set(here.rglob("*")) == before


@contextmanager
def _handled(number, handler=signal.SIG_DFL):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def _before(monkeypatch, name, act):
    """Do something each time that the repair calls this function of `os`."""
    usual = getattr(os, name)
    monkeypatch.setattr(os, name, lambda *given, **named: (act(), usual(*given, **named))[1])


def _repair():
    return CliRunner().invoke(repair_command, ["run", "-o", "new/fixed.onnx"])


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_while_it_writes_and_more_while_it_tidies_up(name, monkeypatch):
    with monkeypatch.context() as patch:
        for function in ("fsync", "rmdir"):
            _before(patch, function, lambda: signal.raise_signal(getattr(signal, name)))
        done = _repair()
    assert done.exit_code == 130
    assert done.stderr.endswith("The repair was interrupted. Nothing is written.\n")


def test_a_signal_that_a_library_swallows_still_counts(monkeypatch):
    def swallow():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)

    _before(monkeypatch, "fsync", swallow)
    with pytest.raises(KeyboardInterrupt):
        tensorfuzz.repair("run", "fixed.onnx", quiet=True)


def test_a_signal_that_is_ignored_as_under_nohup_stops_nothing(monkeypatch):
    _before(monkeypatch, "fsync", lambda: signal.raise_signal(signal.SIGHUP))
    with _handled(signal.SIGHUP, signal.SIG_IGN):
        assert tensorfuzz.repair("run", "fixed.onnx", quiet=True).clean
    Path("fixed.onnx").unlink()


@pytest.mark.parametrize("place", ["trial copy", "output"])
def test_a_disk_that_is_full(place, monkeypatch):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, usual[1]))

    # The output's folder is the first that is made after the scratch folder.
    is_due = lambda: place == "trial copy" or any(Path("scratch").iterdir())  # noqa: E731
    _before(monkeypatch, "mkdir", lambda: is_due() and fill())
    try:
        done = _repair()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert done.exit_code == 2
    assert ("fixed.onnx" in done.stderr) == (place == "output")
    assert "Is the disk full" in done.stderr
    assert "Traceback" not in done.stderr
