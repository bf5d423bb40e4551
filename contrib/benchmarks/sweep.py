"""Looks for NaN and infinity in public libraries, with TensorFuzz and with Hypothesis.

    python contrib/benchmarks/sweep.py RESULTS.jsonl [--tools ...] [--libraries ...] [--match TEXT]

Each result is added to the file as it comes, and a run goes on from what the file holds. It needs
torchmetrics, kornia and MONAI besides the project's own libraries.
"""

import argparse
import gc
import json
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import sweep_truth
from sweep_tables import print_tables
from sweep_terms import LIBRARIES, Line, lines
from sweep_tools import with_hypothesis, with_tensorfuzz

TOOLS = {"tensorfuzz": with_tensorfuzz, "hypothesis": with_hypothesis}
SECONDS = 2.0
_OVERRUN = 1.15
"""If TensorFuzz takes this much more than its time, Hypothesis is given as much as it took."""


def trial(line: Line, tool: str, seconds: float) -> dict[str, Any]:
    # Neither pays for what the library sets up on its first call.
    rng = np.random.default_rng(0)
    sweep_truth.run(
        line, {n: sweep_truth.drawn(s, rng).astype(np.float32) for n, s in line.spaces.items()}
    )
    gc.freeze()
    started, problem = time.process_time(), {}
    try:
        reports, executions = TOOLS[tool](line, seconds)
    except Exception as error:  # It counts as a function in which the tool found nothing.
        reports, executions, problem = [], 0, {"error": str(error)[:400]}
    spent = time.process_time() - started
    for report in reports:
        report |= sweep_truth.verdict(line, report["row"])
        report["row"] = {name: each.tolist() for name, each in report["row"].items()}
    facts = {"name": line.name, "tool": tool, "seconds": round(spent, 2), "executions": executions}
    return facts | {"reports": reports} | problem


def read(path: Path) -> dict[tuple[str, str], dict[str, Any]]:
    records = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {(each["name"], each["tool"]): each for each in records}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--tools", nargs="*", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--libraries", nargs="*", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--match", default="", help="only the functions whose name holds this")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    done = read(options.results)
    warm = set[tuple[str, bool]]()
    for line in lines(options.libraries if options.tools else ()):
        for tool in options.tools if options.match in line.name else ():
            taken = done.get((line.name, "tensorfuzz"), {}).get("seconds", 0)
            seconds = taken if taken > _OVERRUN * SECONDS else SECONDS
            earlier = done.get((line.name, tool))
            if earlier is None or (tool == "hypothesis" and earlier["seconds"] * _OVERRUN < taken):
                if (tool, line.is_jax) not in warm:  # Imports are not searching.
                    warm.add((tool, line.is_jax))
                    trial(line, tool, 0.5)
                done[line.name, tool] = record = trial(line, tool, seconds)
                with options.results.open("a") as file:
                    print(json.dumps(record), file=file)
    print_tables(list(done.values()))


if __name__ == "__main__":
    main()
