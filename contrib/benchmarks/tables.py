"""Turns trials into Markdown tables."""

import math
from collections.abc import Iterable, Sequence
from itertools import product
from statistics import mean, median_low

import numpy as np
from scipy import stats

from trials import Results, Trial


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cost(trial: Trial, measure: str) -> float:
    """A miss costs more than any find, so a median does not flatter a search that often misses."""
    return float(getattr(trial, measure)) if trial.found else math.inf


def median(trials: Sequence[Trial], measure: str = "executions") -> str:
    return _shown(median_low(_cost(trial, measure) for trial in trials), measure)


def median_interval(trials: Sequence[Trial]) -> str:
    costs = sorted(_cost(trial, "executions") for trial in trials)
    rank = max(0, int(stats.binom.ppf(0.025, len(costs), 0.5)) - 1)
    return f"{median(trials)} ({_shown(costs[rank])} to {_shown(costs[-1 - rank])})"


def rate_interval(trials: Sequence[Trial]) -> str:
    found = sum(trial.found for trial in trials)
    low, high = stats.binomtest(found, len(trials)).proportion_ci(method="wilson")
    return f"{found} of {len(trials)} ({low:.0%} to {high:.0%})"


def _shown(middle: float, measure: str = "executions") -> str:
    if middle == math.inf:
        return "miss"
    return f"{middle:,.0f}" if measure == "executions" else f"{middle:.2f}"


def overall(results: Results) -> str:
    rows = []
    for search, cases in results.items():
        trials = [trial for each in cases.values() for trial in each]
        reliable = sum(3 * sum(t.found for t in each) >= 2 * len(each) for each in cases.values())
        counts = rate_interval(trials), f"{reliable} of {len(cases)}"
        rows.append([search, *counts, median_interval(trials), median(trials, "seconds")])
    header = ["search", "trials that found it", "cases found 2 times in 3"]
    return markdown([*header, "median executions", "median seconds"], rows)


def by_case(results: Results) -> str:
    def cell(trials: Sequence[Trial]) -> str:
        found = sum(trial.found for trial in trials)
        return median(trials) + (f" ({found} of {len(trials)})" if 0 < found < len(trials) else "")

    cases = {case: None for each in results.values() for case in each}
    rows = [
        [case, *(cell(each[case]) if case in each else "" for each in results.values())]
        for case in cases
    ]
    return markdown(["case", *results], rows)


def win_rates(results: Results, measure: str) -> str:
    """How often a trial of the row's search beats one of the column's, on the same case."""

    def rate(first: str, second: str) -> str:
        scores = [
            0.5
            + 0.5 * (_cost(a, measure) < _cost(b, measure))
            - 0.5 * (_cost(a, measure) > _cost(b, measure))
            for case, trials in results[first].items()
            for a, b in product(trials, results[second].get(case, ()))
        ]
        return "" if first == second or not scores else f"{mean(scores):.0%}"

    return markdown(["", *results], [[a, *(rate(a, b) for b in results)] for a in results])


def log_ratios(trials: Sequence[Trial], others: Sequence[Trial], budget: int) -> list[float]:
    """Of executions, paired by random seed. A miss counts as four times the budget."""

    def cost(trial: Trial) -> int:
        return trial.executions if trial.found else 4 * budget

    return [math.log(cost(a) / cost(b)) for a, b in zip(trials, others, strict=False)]


def geometric_mean(logs: Sequence[float]) -> tuple[float, float, float]:
    """Return it, and the ends of its 95% interval."""
    margin = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs) if len(logs) > 1 else math.inf
    ratio, low, high = np.exp(mean(logs) + np.array([0, -margin, margin]))
    return ratio, low, high


def ratios(results: Results, budget: int) -> str:
    """Each search's executions over those of the first, and the case where that is largest."""
    (_, base), *others = results.items()
    rows = []
    for search, cases in others:
        logs = {c: log_ratios(done, base[c], budget) for c, done in cases.items() if c in base}
        if logs:
            ratio, low, high = geometric_mean([each for own in logs.values() for each in own])
            worst = max(logs, key=lambda case: mean(logs[case]))
            most = f"{worst}, {math.exp(mean(logs[worst])):.1f}"
            rows.append([search, f"{ratio:.2f} ({low:.2f} to {high:.2f})", most])
    return markdown(["search", "ratio", "largest"], rows)
