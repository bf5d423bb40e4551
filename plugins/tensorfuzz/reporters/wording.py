"""Says in words what a run plans to do and what it found."""

import shlex
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from tensorfuzz import Approach, Array, Axis, Column, Finding, Plan, Progress, Result
from tensorfuzz.metrics.gaps import percent

REPORT = "report.html"
_STOPS = {
    "executions": "The execution budget is spent",
    "seconds": "The time is up",
    "max_findings": "Reached max_findings",
    "settled": "New findings had stopped coming",
    "interrupted": "Interrupted",
    "error": "Stopped by an error",
    "unfinished": "Still going, or killed",
    "replayed": "Replayed",
}


def shown(text: str, keep: str = "\n") -> str:
    """Spell out the characters that are invisible, or that would drive a terminal."""
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value + 0:.4g}"


def finished(result: Result) -> bool:
    return result.stop_reason not in ("interrupted", "error", "unfinished")


def command(verb: str, plan: Plan, finding: Finding | None = None) -> str:
    """Return the shell command, or the Python for a run that was given Python objects."""
    folder = str(plan.run_dir)
    if plan.live:
        return f"tensorfuzz.{verb}({folder!r}, {', '.join(f'{key}=...' for key in plan.live)})"
    folder = f"./{folder}" if folder.startswith("-") else folder
    return shlex.join(["tensorfuzz", verb, folder, *(("--finding", finding.id) if finding else ())])


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def plan_lines(plan: Plan) -> Iterator[tuple[str, str]]:
    yield "Model", plan.model
    if plan.reference:
        yield "Reference", plan.reference
    fixed = [name for name, column in plan.columns.items() if not column.mutated]
    yield (
        "Seeds",
        f"{plan.seed_count:,}" + (f"; never changed: {', '.join(fixed)}" if fixed else ""),
    )
    for name, column in plan.columns.items():
        if column.mutated:
            yield "Mutates", f"{name} {_limits(column)}"
    for name, criterion in plan.objectives.items():
        yield "Checks", f"{name}: {criterion}"
    budgets = [
        f"{plan.seconds:g} s" if plan.seconds else "",
        plural(plan.executions, "execution") if plan.executions else "",
        plural(plan.max_findings, "finding") if plan.max_findings else "",
    ]
    until = " or ".join(filter(None, budgets))
    if plan.task != "replay":
        yield "Search", f"{plan.search}, random seed {plan.random_seed}, until {until}"
    if plan.run_dir:
        yield "Saves to", str(plan.run_dir)


def _limits(column: Column) -> str:
    sides = zip_longest(column.axes, column.shape)
    shape = (" x " if column.axes else "x").join(_side(*each) for each in sides) or "scalar"
    parts = []
    if choices := column.choices:
        listed = ", ".join(
            repr(each) if isinstance(each, str) else f"{each:g}" for each in choices[:8]
        )
        parts.append(f"one of {listed}" + f" and {len(choices) - 8:,} more" * (len(choices) > 8))
    elif column.range:
        low, high = column.range
        span = f"within [{np.min(low):g}, {np.max(high):g}]" + (
            " by element" if np.ndim(low) else ""
        )
        parts.append(f"{span}, the seeds' own range" if column.range_from_seeds else span)
    if column.max_length:
        alphabet = f"an alphabet of {len(set(column.alphabet))}" if column.alphabet else ""
        parts.append(f"up to {column.max_length:,} characters from {alphabet or 'any alphabet'}")
    if column.max_change:
        unit = " edits" if column.max_length else ""
        parts.append(f"at most {column.max_change:g}{unit} from its seed")
    if column.levels:
        parts.append(f"on {column.levels} levels")
    if column.fixed:
        parts.append(f"{len(column.fixed)} of {column.shape[-1]} fixed")
    for listing, words in ((column.whole, "whole"), (column.missing, "may be missing")):
        if listing and not (words == "whole" and (column.choices or column.dtype.kind != "f")):
            parts.append(
                words if listing is True else f"{len(listing)} of {column.shape[-1]} {words}"
            )
    if column.projected:
        parts.append("projected")
    kind = "text" if column.dtype.kind == "T" else f"{shape} {column.dtype}"
    return f"({kind}) {', '.join(parts)}"


def _side(axis: Axis | None, size: int) -> str:
    if axis is None:
        return str(size)
    return f"{axis.name} {axis.low:,} to {axis.high:,}" + f" by {axis.step:,}" * (axis.step > 1)


def progress_line(progress: Progress) -> str:
    rate = progress.executions / progress.seconds if progress.seconds else 0
    left = [] if progress.seconds_left is None else [f"{progress.seconds_left:.0f} s"]
    if progress.executions_left is not None:
        left.append(f"{progress.executions_left:,}")
    found = plural(progress.findings, "finding") + (
        f", {progress.flaky} flaky" if progress.flaky else ""
    )
    return (
        f"{plural(progress.executions, 'execution')} | {rate:,.0f}/s | "
        f"corpus {progress.corpus_size:,} | {found} | {' or '.join(left)} left"
    )


def headline(finding: Finding) -> str:
    what = f"{finding.objective}: {finding.group}" if finding.group else finding.objective
    what += " (accepted in the baseline)" * finding.accepted
    if finding.is_seed:
        return f"{what}; seed {finding.seed_id} fails as it is"
    return f"{what}, at execution {finding.execution:,}"


def extent(finding: Finding, plan: Plan) -> str:
    if plan.comparing:
        return f"reaches {finding.seeds_reached:,} of {plural(plan.seed_count, 'seed')}"
    return plural(finding.hits, "hit")


def finding_lines(finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.detail:
        yield "Detail", finding.detail
    if finding.cause:
        yield "Cause", finding.cause
    if finding.advice:
        yield "Next", finding.advice
    if finding.severity is not None:
        yield severity(finding)
    for name, row in finding.inputs.items():
        seed = finding.seed[name]
        if row.dtype.kind in "biuf" and not np.array_equal(row, seed, equal_nan=True):
            yield "Input", f"{name}: from seed {finding.seed_id}, {change(seed, row)}"
        elif row.dtype.kind == "T" and not np.array_equal(row, seed):
            yield "Input", f"{name}: {values(row)}, from seed {finding.seed_id}"
    for name, rows in (finding.mates or {}).items():
        yield "Mates", f"{name}: {values(rows)}"
    for label, outputs in (("Output", finding.outputs), ("Reference", finding.reference or {})):
        for name, row in outputs.items():
            yield label, f"{name}: {values(row)}"
    if finding.path:
        yield "Saved in", str(finding.path)


def severity(finding: Finding) -> tuple[str, str]:
    """Return a label and a text. That of a comparison's own objectives is an error."""
    assert finding.severity is not None
    if finding.objective not in ("defect", "overflow", "calibration", "runtime"):
        return "Severity", f"{finding.severity:.4g}"
    if finding.severity == np.inf:
        return "Error", "the result is not finite, or has another shape"
    return "Error", f"{percent(finding.severity)} of the output's usual size"


def in_size(seed: Array, row: Array) -> Array:
    """Return the seed cut or repeated to the row's size, which is what changes count from."""
    return np.asarray(
        seed[np.ix_(*(np.arange(n) % own for n, own in zip(row.shape, seed.shape, strict=True)))]
    )


def differs(seed: Array, row: Array) -> Array:
    return np.asarray((row != seed) & ((row == row) | (seed == seed)))


def change(seed: Array, row: Array) -> str:
    if row.shape != seed.shape:
        sizes = ["x".join(map(str, each.shape)) for each in (row, seed)]
        rest = change(in_size(seed, row), row).replace("unchanged", "otherwise unchanged")
        return f"size {sizes[0]} instead of {sizes[1]}, {rest}"
    if not (changed := int(differs(seed, row).sum())):
        return "unchanged"
    if not row.ndim:
        return f"{row[()]!s} instead of {seed[()]!s}"
    with np.errstate(over="ignore"):
        furthest = np.fmax.reduce(np.abs(row.astype(float) - seed), None, initial=0)
    missing = f", {np.isnan(row).sum():,} missing" * bool(np.isnan(row).any())
    return f"{changed:,} of {plural(row.size, 'element')} changed, by up to {furthest:.3g}{missing}"


def values(row: Array, most: int = 4) -> str:
    if row.dtype.kind not in "biuf":
        return repr(row.tolist())[:200]
    if row.size <= most:
        return ", ".join(f"{value:.4g}" for value in row.astype(float).flat)
    finite = row[np.isfinite(row)].astype(float)
    counts = {"NaN": np.isnan(row).sum(), "infinite": np.isinf(row).sum()}
    parts = [f"{count:,} {kind}" for kind, count in counts.items() if count]
    if finite.size:
        parts.append(
            f"{plural(finite.size, 'value')} from {finite.min():.4g} to {finite.max():.4g}"
        )
    return ", ".join(parts)


def approach_line(approach: Approach) -> str:
    if approach.reached:
        return f"{approach.operation}: reached its edge"
    start = f"{approach.seed_headroom:.3g} in the seeds"
    return f"{approach.operation}: {approach.measure} fell to {approach.headroom:.3g}, from {start}"


def verdict(result: Result) -> str:
    if result.findings:
        return plural(len(result.findings), "finding")
    if result.flaky:
        return plural(len(result.flaky), "flaky failure")
    if result.unchecked:
        return "Not fully checked"
    return "No findings" if finished(result) else "No findings so far"


def closing_line(result: Result) -> str:
    if result.stop_reason == "replayed":
        failing = len(result.findings) + len(result.flaky)
        passing = " ".join(result.unchecked) or "Nothing fails any more."
        return f"Still failing: {verdict(result)}." if failing else passing
    found = plural(len(result.findings), "finding") if result.findings else "no findings"
    flaky = f", {len(result.flaky)} flaky" if result.flaky else ""
    dropped = (
        f" {plural(result.dropped, 'mutant')} broke a limit and did not run."
        if result.dropped
        else ""
    )
    return (
        f"{_STOPS[result.stop_reason]}: {found}{flaky} in "
        f"{plural(result.executions, 'execution')} and {result.seconds:.1f} s.{dropped}"
        + "".join(f" {text}" for text in result.unchecked)
    )
