"""Counts the sweep's results. A report is a real bug if it holds on the plain library."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np

Record = dict[str, Any]
_TINY = 1e-15
"""Real data seldom comes nearer to 0 than this without being 0."""


def is_ordinary(report: Record) -> bool:
    sizes = np.abs(np.concatenate([np.ravel(each) for each in report["row"].values()]))
    return not ((sizes > 0) & (sizes < _TINY)).any()


def print_tables(records: Sequence[Record]) -> None:
    tools = sorted({each["tool"] for each in records}, reverse=True)
    counted = Counter(each["name"] for each in records)
    records = [each for each in records if counted[each["name"]] == len(tools)]
    real: dict[str, set[str]] = {}
    for tool in tools:
        own = [each for each in records if each["tool"] == tool]
        reports = [(each["name"], report) for each in own for report in each["reports"]]
        real[tool] = {name for name, report in reports if report["holds"]}
        ordinary = {n for n, report in reports if report["holds"] and is_ordinary(report)}
        flagged = {name for name, _ in reports}
        print(
            f"{tool}: {len(own)} functions in {sum(each['seconds'] for each in own):.0f} "
            f"CPU-seconds, a median of {median(each['executions'] for each in own):.0f} executions"
        )
        print(
            f"  flagged {len(flagged)}, with a real bug {len(real[tool])} ({len(ordinary)} on "
            f"ordinary numbers), with only noise {len(flagged - real[tool])}"
        )
        for kind in sorted({report["kind"] for _, report in reports if "kind" in report}):
            held = [report["holds"] for _, report in reports if report["kind"] == kind]
            print(f"  {kind or 'no kind'}: {sum(held)} of {len(held)} findings are real bugs")
        for each in own:
            if "error" in each:
                print(f"  could not run {each['name']}: {each['error']}")
    for tool in tools:
        others = set().union(*(real[other] for other in tools if other != tool))
        print(f"only {tool}: {'; '.join(sorted(real[tool] - others))}")
