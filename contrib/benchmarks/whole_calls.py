"""Time whole calls, with a run directory, beside the bare runtimes at their best batch size.

FOLDER is what pretrained_exports.py wrote. Without it, only the small models are timed. Each
measurement has a process of its own. Linux only. Run this on an idle machine.
"""

import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

import tables
from stages import STAGES, timed_stages
from workloads import WORKLOADS, Digits, Workload

_T = TypeVar("_T")
_BATCH_SIZES = (1, 4, 16, 64, 256, 1024, 2048, 4096)
_SECONDS_TO_CHOOSE, _SECONDS_TO_TIME, _TEXTS_TO_CHOOSE = 0.5, 3, 64
_TIMINGS = 3
# A batch that takes so long has nothing left to gain from its size, and may not fit in memory.
_LONGEST_BATCH_SECONDS = 0.5
_EXECUTIONS_IN_A_GRADIENT = 3
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


class Rate(NamedTuple):
    """Rows for each second."""

    by_clock: float
    by_cpu: float


@dataclass(frozen=True)
class Call:
    rate: Rate
    seconds: float
    verdict: float | None
    """The seconds until the run was known to fail."""
    findings: int
    megabytes: float
    stages: dict[str, float]
    texts: list[str]


def _peak_megabytes() -> float:
    """`getrusage` would count the peak of the process that started this one."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def _call(command: str, workload: Workload, folder: Path, **budget: int) -> Call:
    import tensorfuzz

    failed, mutants, texts = list[float](), list[int](), list[str]()

    class Stopwatch(tensorfuzz.Plugin):
        @tensorfuzz.hookimpl
        def on_failure(self) -> None:
            failed.append(time.perf_counter() - started)

        @tensorfuzz.hookimpl
        def observe(self, outcome: tensorfuzz.Outcome) -> None:
            mutants.append(len(outcome.failed))
            for column in outcome.inputs.values() if workload.seeds == "text" else ():
                texts.extend(column.tolist())

    workload.import_libraries()
    settings = workload.settings(folder) | budget
    settings["reporters"] = {"console": {"enabled": False}, "stopwatch": Stopwatch()}
    with tempfile.TemporaryDirectory() as run_dir, timed_stages(0.01) as spent:
        started, cpu = time.perf_counter(), time.process_time()
        result = getattr(tensorfuzz, command)(run_dir=run_dir, **settings)
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    plain = result.plan.seed_count + sum(mutants)
    rows = plain + (result.executions - plain) / _EXECUTIONS_IN_A_GRADIENT
    return Call(
        rate=Rate(rows / seconds, rows / cpu),
        seconds=seconds,
        verdict=min(failed, default=None),
        findings=len(result.findings),
        megabytes=_peak_megabytes(),
        stages={stage: spent[stage] / spent.total() for stage in STAGES},
        texts=texts,
    )


def _bare(workload: Workload, folder: Path, texts: list[str]) -> tuple[int, Rate]:
    """Return the best batch size and its rate, once the models are loaded."""
    workload.import_libraries()
    runtimes = workload.runtimes(folder)

    def rate(size: int, texts: list[str], seconds: float) -> Rate:
        batches = workload.batches(size, texts)
        for run in runtimes:
            run(batches[0])
        rows, started, cpu = 0, time.perf_counter(), time.process_time()
        while (elapsed := time.perf_counter() - started) < seconds:
            for batch in batches:
                rows += len(next(iter(batch.values())))
                for run in runtimes:
                    run(batch)
        return Rate(rows / elapsed, rows / (time.process_time() - cpu))

    rates, some = dict[int, float](), texts[:: 1 + len(texts) // _TEXTS_TO_CHOOSE]
    for size in _BATCH_SIZES:
        rates[size] = rate(size, some, _SECONDS_TO_CHOOSE).by_clock
        if size / rates[size] > _LONGEST_BATCH_SECONDS:
            break
    best = max(rates, key=rates.__getitem__)
    # The fastest timing gives the stricter share. One pass over the texts is long enough as it is.
    return best, max(rate(best, texts, _SECONDS_TO_TIME) for _ in range(1 if texts else _TIMINGS))


def _apart(work: Callable[..., _T], *arguments: Any, **keywords: Any) -> _T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments, **keywords).result()


@click.command(help=__doc__)
@click.argument("folder", type=_FOLDER, required=False)
@click.option("--only", default="", help="A pattern for the names of the workloads.")
@click.option("--short", is_flag=True, help="Give a few executions, and not the default minute.")
@click.option("--compare", is_flag=True, help="Time `compare` on the pairs, at default settings.")
def main(folder: Path | None, only: str, short: bool, compare: bool) -> None:
    totals, stages = [], []
    for name, workload in WORKLOADS.items():
        is_at_hand = folder or isinstance(workload, Digits)
        if not (is_at_hand and re.search(only, name)) or (compare and not workload.reference):
            continue
        budget = {"executions": workload.executions} if short else {}
        call = _apart(_call, "compare" if compare else "fuzz", workload, folder, **budget)
        verdict = "" if call.verdict is None else f"{call.verdict:.0f}"
        row = [name, f"{call.seconds:.0f}", f"{call.findings}", verdict, f"{call.megabytes:,.0f}"]
        if not compare:
            size, bare = _apart(_bare, workload, folder, call.texts)
            row += [f"{size:,}", f"{bare.by_clock:,.1f}"]
            row += [f"{ours / theirs:.0%}" for ours, theirs in zip(call.rate, bare, strict=True)]
        click.echo(" | ".join(row), err=True)
        totals.append(row)
        stages.append([name, *(f"{share:.0%}" for share in call.stages.values())])
    columns = ["", "seconds", "findings", "seconds to FAIL", "peak MB"]
    if not compare:
        columns += ["bare: batch", "bare: rows a second", "share of bare", "by CPU time"]
    click.echo(tables.markdown(columns, totals) + "\n")
    click.echo(tables.markdown(["share of time", *STAGES], stages))


if __name__ == "__main__":
    main()
