"""Says in words whether a model can ship, and what a comparison measured."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tensorfuzz import Result
from tensorfuzz.metrics.gaps import percent
from tensorfuzz.reporters.wording import closing_line, finished, plural

_MOST_QUANTISERS = 3
_MOST_RANKED = 8


def verdict(result: Result) -> str:
    if result.clean:
        return "PASS"
    is_broken = any(not each.accepted for each in result.findings)
    return "FAIL" if is_broken or (result.flaky and not result.allow_flaky) else "NO VERDICT"


def reason(result: Result) -> str:
    if failing := [each for each in result.findings if not each.accepted]:
        kinds = ", ".join(dict.fromkeys(each.kind or each.objective for each in failing))
        return f"The model cannot ship: {plural(len(failing), 'finding')} ({kinds})."
    if result.unchecked and finished(result) and not result.flaky:
        return " ".join(result.unchecked)
    if not result.clean or result.stop_reason == "replayed":
        return closing_line(result)
    if result.findings:
        return "Nothing is worse than in the baseline."
    is_open = measured(result, "defect").get("is_black_box")
    return (
        "The model keeps to your budget." if is_open else "Nothing was found that fails the model."
    )


def measured(result: Result, objective: str) -> dict[str, Any]:
    return dict(result.measurements.get(objective, {}))


def warnings(result: Result) -> list[str]:
    return [text for each in result.measurements.values() for text in each.get("warnings", ())]


def error_lines(result: Result) -> Iterator[tuple[str, str]]:
    budget, defect = measured(result, "budget"), measured(result, "defect")
    for name, errors in budget.get("errors", {}).items():
        if "share" in errors:
            yield "Error", f"{name}: {_spread(errors['share'], share)}, of its usual size"
        else:  # As a stored run of format 2 may have it.
            yield "Error", f"{name}: {_spread(errors, '{:.3g}'.format)}, in its own units"
        if "cosine" in errors:
            yield "Cosine", f"{name}: {_spread(errors['cosine'], '{:.4f}'.format)}"
    if "kl" in budget:
        yield (
            "Rounding",
            f"KL divergence {float(budget['kl']):.3g} and the same top token at "
            f"{float(budget['top_token_agreement']):.1%} of the seeds' {budget['positions']:,} "
            f"positions; KL {float(budget['worst_kl']):.3g} on the worst input of the search",
        )
    if (lifted := defect.get("share_without_rounding")) is not None and result.clean:
        yield "Unrounded", f"{share(lifted)} off at worst, with the rounding taken out"
    if (agreement := budget.get("label_agreement")) is not None:
        yield (
            "Labels",
            f"the same on {100 * agreement:.4g}% of {plural(result.plan.seed_count, 'seed')}",
        )
    if every := quantisers(result):
        clipping = sorted(
            (each for each in every if each["clipped"]), key=lambda each: -each["clipped"]
        )
        worst = ", ".join(
            f"{each['node']} ({share(each['clipped'])})" for each in clipping[:_MOST_QUANTISERS]
        )
        yield (
            "Clipping",
            f"{len(clipping)} of {len(every)} quantisers clip some seed"
            + f"; most of all {worst}" * bool(worst),
        )


def ranking_lines(result: Result) -> Iterator[tuple[str, str]]:
    if ranked := measured(result, "budget").get("ranking"):
        yield "Ranking", "the error that each causes alone, on the seeds"
        for each in ranked[:_MOST_RANKED]:
            yield "", f"{share(each['error']):>7}  the {each['part']} of {each['node']}"


def method_lines(result: Result) -> Iterator[tuple[str, str]]:
    if method := measured(result, "defect").get("method"):
        yield "Method", method
    if result.stop_reason != "replayed":
        ended = "" if finished(result) else " It was cut short."
        if result.stop_reason == "settled":
            ended = " It stopped when no new finding came. To search on, set `executions`."
        yield (
            "Searched",
            f"{plural(result.executions, 'input')} from {plural(result.plan.seed_count, 'seed')}, "
            f"in {result.seconds:.1f} s.{ended}",
        )
    yield from (("Unchecked", text) for text in result.unchecked if text not in reason(result))
    if machine := measured(result, "runtime").get("machine"):
        versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
        features = f" ({', '.join(machine['features'])})" * bool(machine["features"])
        yield "Machine", f"{machine['cpu']}{features}; {versions}"


def quantisers(result: Result) -> list[dict[str, Any]]:
    return list(measured(result, "calibration").get("quantisers", ()))


def share(value: float | str) -> str:
    """JSON holds an infinity as text."""
    return percent(float(value)) if math.isfinite(float(value)) else "not finite"


def _spread(errors: Mapping[str, Any], shown: Callable[[float], str]) -> str:
    median, seeds, worst = (shown(float(errors[k])) for k in ("seed_median", "seed_worst", "worst"))
    return f"{median} on the median seed, {seeds} on the worst, {worst} in the search"
