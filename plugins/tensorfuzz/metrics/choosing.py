"""Decides how to compare an output that the user has said nothing about. In doubt it takes values,
which miss nothing that labels would show."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from tensorfuzz import Array, Arrays, ConfigError, Context, ModelInfo
from tensorfuzz._outputs import choose_outputs, flat
from tensorfuzz.metrics import thresholds, tolerances
from tensorfuzz.metrics.agreement import Choice, Labels, Values
from tensorfuzz.metrics.classes import Scores, detect_scores, is_distribution

_LOGITS = re.compile(r"(?<![a-z])logits?(?![a-z])", re.IGNORECASE)


def paired_outputs(
    option: str | Sequence[str] | None, context: Context, key: str
) -> tuple[list[str], Arrays]:
    """Return the outputs to compare, and what the reference gave on the seeds."""
    if (reference := context.seed_reference) is None:
        raise ConfigError(f"{key} needs a `reference` to compare the model with.")
    assert context.reference is not None
    model, outputs = context.model, context.seed_outputs
    names = choose_outputs(option, context, f"{key}.output", "biufcT", everything=True)
    needed = []
    if option is None:
        names = [n for n in names if n in reference or not _may_be_left_out(n, model)]
        names = [n for n in names if n not in model.diagnostics]
        names = [n for n in names if n not in model.summaries] or names
        own = {name: context.reference_names.get(name, name) for name in reference}
        needed = [n for n in reference if not _may_be_left_out(own[n], context.reference)]
    if not names or not set(needed) <= set(names) <= set(reference):
        ours = {n: o for n, o in outputs.items() if n not in (*context.layers, *model.diagnostics)}
        raise ConfigError(
            f"The model's outputs {_listed(ours)} cannot be matched with the reference's "
            f"{_listed(reference)}. Give them the same names in the option `outputs`, or list the "
            f"ones to compare in {key}.output."
        )
    for name in names:
        ours, theirs = {name: outputs[name]}, reference[name]
        if outputs[name].ndim != theirs.ndim and outputs[name].size != theirs.size:
            raise ConfigError(
                f"The model's output {_listed(ours)} cannot be compared with the reference's "
                f"{_listed({context.reference_names.get(name, name): theirs})}. If they are not "
                "the same thing, `postprocess` can make one from the other."
            )
    return names, reference


def _may_be_left_out(name: str, model: ModelInfo) -> bool:
    return any(fnmatchcase(name, each) for each in (*model.summaries, *model.optional_outputs))


def _listed(outputs: Arrays) -> str:
    return ", ".join(f"{name!r} {list(output.shape[1:])}" for name, output in outputs.items())


def by_value(name: str, context: Context, atol: float | None, rtol: float | None) -> Values:
    model, reference = _pair(name, context)
    floats = tolerances.coarsest_format(context, model, reference)
    whole = atol is None and rtol is None and all(x.dtype.kind in "biu" for x in (model, reference))
    if rtol is None:
        is_counted = atol is not None and all(x.dtype.kind in "biu" for x in (model, reference))
        rtol = 0 if is_counted else thresholds.RTOLS[floats.name]
    if atol is not None:
        return Values(atol, rtol)
    if not reference.size:  # The seeds show nothing of its scale.
        return Values(np.array([rtol]), rtol, whole)
    usual = tolerances.usual_atol(model, reference, rtol, floats).reshape(reference.shape[1:] or 1)
    return Values(
        np.maximum(usual, tolerances.gradient_atol(name, context, rtol, floats)), rtol, whole
    )


def by_label(name: str, context: Context, scores: Scores | None) -> Labels:
    pair = _pair(name, context)
    classes = next((side for side in pair[0].shape[:0:-1] if side != 1), 1)
    ours, theirs = (scores or detect_scores(each.reshape(-1, classes)) for each in pair)
    return Labels(ours, theirs, classes)


def as_choice(name: str, context: Context, scores: Scores | None) -> Choice | None:
    """Return None unless the output is surely one choice among classes."""
    model, reference = pair = _pair(name, context)
    declared = [each for info in (context.model, context.reference) if info for each in info.values]
    names = {name, context.reference_names.get(name, name)}
    is_vector = sum(side > 1 for side in reference.shape[1:]) == 1 and reference.dtype.kind == "f"
    if not is_vector or not reference.size or names & set(declared) or name.startswith("gradient/"):
        return None
    floats = tolerances.coarsest_format(context, model, reference)
    rtol = max(thresholds.RTOLS[floats.name], thresholds.RTOLS["float32"])
    labels = by_label(name, context, scores)
    are_logs = [is_distribution(np.exp(each.astype(float).clip(max=1)), rtol) for each in pair]
    is_alike = labels.scores == labels.reference_scores
    if not (
        scores
        or any(map(_LOGITS.search, names))
        or (is_alike and (are_logs[1] or is_distribution(reference, rtol)))
    ):
        return None
    choice = Choice(labels, Values(rtol, rtol), exact=True, shifted=are_logs[0] != are_logs[1])
    ours, theirs = choice.alike(model, reference)
    loose = Values(thresholds.INEXACT_PROBABILITY, 0)
    if is_alike and labels.scores == "logits":
        finite = np.where(np.isfinite(flat(theirs)), flat(theirs), 0)
        spread = float(np.median(np.ptp(finite.astype(float), axis=1))) or 1
        loose = Values(thresholds.INEXACT_LOGIT * spread, thresholds.INEXACT_LOGIT)
        choice = replace(choice, values=Values(np.full(labels.classes, rtol * spread), rtol))
    if not floats.is_low_precision and not choice.values.compare(ours, theirs).failed.any():
        return choice
    return replace(choice, values=loose, exact=False)


def _pair(name: str, context: Context) -> tuple[Array, Array]:
    return context.seed_outputs[name], (context.seed_reference or {})[name]
