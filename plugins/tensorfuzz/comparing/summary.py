"""What a comparison measured and how, and what it could not check."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorfuzz import Arrays
from tensorfuzz._outputs import sides
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.modes import AgainstFloat64, BlackBox, Exact
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.gaps import cosine, percent, rounded_up

_Pair = tuple[Arrays, Arrays]
"""The model's outputs for a row, and the source's."""


def errors_by_output(comparison: Comparison, searched: Sequence[_Pair] = ()) -> dict[str, Any]:
    """Give each in the output's own units, as a share and, for an embedding, as a cosine."""
    metric, seeds = comparison.metric, [each[1:] for each in comparison.bench.seeds.values()]

    def spread(values: Sequence[float], worst: Any = np.max) -> dict[str, float]:
        own = values[: len(seeds)]
        return {"seed_median": np.median(own), "seed_worst": worst(own), "worst": worst(values)}

    pairs, errors = [*seeds, *searched], dict[str, Any]()
    for name in metric.floats:
        errors[name] = spread([metric.measure("absolute", [name], *pair)[0] for pair in pairs])
        errors[name]["share"] = spread([metric.measure("typical", [name], *p)[0] for p in pairs])
        alike = [(a[name], b[name]) for a, b in pairs if sides(a[name]) == sides(b[name])]
        is_long = alike and alike[0][1].size > thresholds.SHORT_OUTPUT
        if is_long and len(alike) == len(pairs) and name not in metric.scores:
            errors[name]["cosine"] = spread([cosine(*pair)[0] for pair in alike], np.min)
    return errors


def label_agreement(comparison: Comparison) -> float | None:
    metric, seeds = comparison.metric, comparison.bench.seeds.values()
    if not (metric.scores or metric.discrete):
        return None
    return 1 - float(np.mean([metric.relabelled(*seed[1:])[0] for seed in seeds]))


def method(comparison: Comparison) -> str:
    mode = comparison.mode
    if isinstance(mode, AgainstFloat64):
        return "The model is held to float64's values, as far as the last bit of its inputs allows."
    if isinstance(mode, BlackBox):
        if comparison.unbudgeted:
            return "Only the two models' outputs were compared."
        return f"The model is held to your budget alone, since {mode.obstacle}."
    within = f"to within {percent(mode.tolerance)}"
    if isinstance(mode, Exact):
        return f"The model rounds no more than its source, so it is held to that, {within}."
    text = f"The model's graph, with its rounding taken out, is held to the source {within}."
    if mode.weight_noise > mode.tolerance:
        weights = mode.twin.weights
        text += (
            f" But the rounding of {weights.doubtful_count:,} of its {len(weights.values):,} "
            f"rounded weights could not be undone, so a defect must reach "
            f"{percent(mode.weight_noise)} to show."
        )
    return text


def no_verdict(comparison: Comparison, errors: Mapping[str, Any]) -> list[str]:
    """Say what could not be checked, what was measured, and the setting that would accept it."""
    metric, mode = comparison.metric, comparison.mode
    if not (isinstance(mode, BlackBox) and (names := comparison.unbudgeted)):
        return []
    errors = errors or comparison.derived(errors_by_output)
    measured = [
        f"{name!r} is {percent(errors[name]['share']['seed_median'])} off on the median seed, and "
        f"{percent(errors[name]['share']['worst'])} at worst."
        for name in names
        if name in errors
    ]
    agreement = label_agreement(comparison)
    if agreement is not None and all(n in metric.scores or n in metric.discrete for n in names):
        measured.append(f"The labels agree on {100 * agreement:.4g}% of the seeds.")
        setting = f"min_agreement = {np.floor(100 * agreement) / 100:g}"
    else:
        worst = max(errors[name]["worst"] for name in metric.floats)
        setting = f"atol = {rounded_up(thresholds.SUGGESTED_HEADROOM * worst):g}"
    noise = "Noise" if mode.source_is_random else "Rounding"
    text = f"{noise} cannot be told from a defect, since {mode.obstacle}. {' '.join(measured)}"
    if "inf" not in setting:
        text += f" To accept that, set objectives.budget.{setting}."
    return [text]
