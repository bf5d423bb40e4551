"""What supervision costs, and whether a command that is killed resumes to the same run."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import click
import numpy as np
import psutil

import tables
from tensorfuzz import load_corpus, load_run

_COMMAND = str(Path(sys.executable).with_name("tensorfuzz"))
_MODEL = """
import ctypes
import numpy as np

def model(x):
    if ((x[:, 3:] == 1).all(axis=1) & (x[:, 0] < 0.1) & {crashes}).any():
        ctypes.string_at(0)
    return {{"a": np.log(x[:, 0]), "b": np.sqrt(5.9 - x.sum(axis=1)), "c": np.sin(9 * x)}}
"""


@click.group(help=__doc__, context_settings={"show_default": True})
def main() -> None:
    pass


def _start(*arguments: object) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [_COMMAND, *map(str, arguments)],
        stderr=subprocess.DEVNULL,
        # A shell starts background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def _outcome(folder: Path) -> Any:
    result = load_run(folder)
    findings = [(f.id, f.execution, f.hits, f.inputs["x"].tolist()) for f in result.findings]
    return result.executions, findings, len(result.flaky), load_corpus(folder)["x"].tolist()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _disturb(process: subprocess.Popen[bytes], blow: str) -> tuple[int, int]:
    """Return the command's exit status, and how many of its processes outlive it."""
    others = psutil.Process(process.pid).children(recursive=True)
    if blow == "kill the child" and others:
        os.kill(others[0].pid, signal.SIGKILL)
    else:
        process.send_signal(signal.SIGINT if blow == "interrupt" else signal.SIGKILL)
    status, deadline = process.wait(), time.monotonic() + 5
    while any(map(_is_alive, others)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return status, sum(map(_is_alive, others))


@main.command()
@click.option("--trials", default=20, type=click.IntRange(1))
@click.option("--executions", default=20_000, type=click.IntRange(100))
@click.option("--crashes", is_flag=True, help="The model also segfaults on rare rows.")
@click.option("--interrupt", is_flag=True, help="Send SIGINT to the command, in place of SIGKILL.")
def kills(trials: int, executions: int, crashes: bool, interrupt: bool) -> None:
    """Kill the command or its child at random moments, and resume."""
    chance, rows = random.Random(0), list[list[str]]()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.py").write_text(_MODEL.format(crashes=crashes))
        np.save(folder / "seeds.npy", np.random.default_rng(0).uniform(0.4, 0.6, (4, 6)))
        run = ["run", f"{folder}/model.py:model", "--seeds", folder / "seeds.npy", "--range", 0, 1]
        run += ["--executions", executions, "--run-dir"]
        started = time.monotonic()
        _start(*run, folder / "alone").wait()
        seconds, expected = time.monotonic() - started, _outcome(folder / "alone")
        while len(rows) < trials:
            run_dir = Path(tempfile.mkdtemp(dir=folder))
            blows = ["interrupt"] if interrupt else ["kill the command", "kill the child"]
            blow, moment = blows[len(rows) % len(blows)], chance.uniform(0, seconds)
            process = _start(*run, run_dir)
            time.sleep(moment)
            if process.poll() is not None:
                continue
            status, left = _disturb(process, blow)
            if status != 1:
                has_begun = (run_dir / "run.json").exists()
                _start(*(["resume"] if has_begun else run), run_dir).wait()
            is_same = _outcome(run_dir) == expected
            rows.append([blow, f"{moment:.2f}", f"{status}", f"{left}", "yes" if is_same else "NO"])
    click.echo(tables.markdown(["", "after seconds", "status", "left behind", "same run"], rows))
    sys.exit(any(row[3:] != ["0", "yes"] for row in rows))


_UNSUPERVISED = """
import sys, tensorfuzz
from contextlib import nullcontext
from tensorfuzz.policies import journalling

journalling._journalling = lambda *_: nullcontext()
model, seeds, executions, run_dir = sys.argv[1:]
tensorfuzz.fuzz(model, seeds, executions=int(executions), run_dir=run_dir)
"""


def _cpu_seconds(lines: list[tuple[object, ...]], cores: list[int]) -> list[float]:
    """Run the programs at once, each on its own core, so that a slow spell hits all alike."""
    started = [
        subprocess.Popen(["taskset", "-c", *map(str, (core, *line))], stderr=subprocess.DEVNULL)
        for line, core in zip(lines, cores, strict=True)
    ]
    endings = [os.wait4(each.pid, 0) for each in started]
    if any(status for _, status, _ in endings):
        raise click.ClickException("A run failed or had a finding. Give a sound model.")
    return [used.ru_utime + used.ru_stime for _, _, used in endings]


@main.command()
@click.argument("model")
@click.argument("seeds")
@click.option("--executions", default=1_000_000, type=click.IntRange(100))
@click.option("--rounds", default=6, type=click.IntRange(1))
def cost(model: str, seeds: str, executions: int, rounds: int) -> None:
    """Time the command on a sound model, beside the same run with no supervisor and no journal."""
    cores, rows, ratios = sorted(os.sched_getaffinity(0))[:2], [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            program = (sys.executable, "-c", _UNSUPERVISED, model, seeds, executions, first)
            flags = ("--seeds", seeds, "--executions", executions, "--run-dir", second)
            plain, supervised = _cpu_seconds([program, (_COMMAND, "run", model, *flags)], cores)
        ratios.append(supervised / plain)
        rows.append([f"{plain:.2f}", f"{supervised:.2f}", f"{ratios[-1]:.3f}"])
        cores.reverse()
    click.echo(tables.markdown(["CPU seconds: unsupervised", "the command", "ratio"], rows))
    click.echo(f"Supervision costs {geometric_mean(ratios) - 1:.1%}.")


if __name__ == "__main__":
    main()
