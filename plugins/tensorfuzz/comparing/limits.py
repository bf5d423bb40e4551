"""The limits that `budget` holds a model to: the user's, the default ones, and a baseline's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias
from zlib import crc32

import numpy as np

from tensorfuzz import Array, Arrays, ConfigError
from tensorfuzz._outputs import sides
from tensorfuzz.comparing.classifier import Causes
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.float_range import is_finite
from tensorfuzz.comparing.modes import BlackBox
from tensorfuzz.comparing.options import BudgetOptions
from tensorfuzz.comparing.seeds import most_outliers
from tensorfuzz.comparing.survey import survey
from tensorfuzz.comparing.ties import without_ties
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.agreement import Values
from tensorfuzz.metrics.gaps import cosine

_Test: TypeAlias = Callable[[Arrays, Arrays], Array]
_Pair: TypeAlias = tuple[Arrays, Arrays]
"""The model's outputs for a row, and the source's."""
GROSS = "any input has a gross error"
_RUINED = "any seed is ruined"


@dataclass
class ErrorLimits:
    """Each limit is keyed by a sentence that says how it is broken: its finding's group."""

    on_rows: dict[str, _Test] = field(default_factory=dict)
    on_seeds: dict[str, set[int]] = field(default_factory=dict)
    """Those on the seeds as a whole, with the seeds that break them."""
    warnings: list[str] = field(default_factory=list)


def limits_for(comparison: Comparison, options: BudgetOptions) -> ErrorLimits:
    limits, mode = _users(comparison, options), comparison.mode
    if not (isinstance(mode, BlackBox) and mode.source_is_random):  # Noise is no error.
        if not (limits.on_rows or limits.on_seeds):
            limits = _default(comparison)
        if isinstance(mode, BlackBox) and not any(limits.on_seeds.values()):
            limits.on_rows |= _gross(comparison, options)
    if baseline := (comparison.context.baseline or {}).get("budget"):
        limits.on_seeds |= _as_good_as(comparison, baseline)
    return limits


def seeds_checksum(comparison: Comparison) -> int:
    columns = comparison.context.seeds.values()
    parts = (
        repr(each.tolist()).encode() if each.dtype.kind == "T" else each.astype("f").tobytes()
        for each in columns
    )
    return crc32(b"".join(parts))


def budget_of(comparison: Comparison) -> BudgetOptions:
    every = comparison.context.objectives
    return next((each for each in every if isinstance(each, BudgetOptions)), BudgetOptions())


def is_within_budget(
    comparison: Comparison, seeds: Sequence[_Pair], mutants: Sequence[_Pair]
) -> bool:
    """For another version of the model. No seed is excused as an outlier."""
    metric, options = comparison.metric, budget_of(comparison)
    tests = [*_users_tests(comparison, options).values()]
    if (least := options.min_agreement) is not None:
        if not _agree(sum(metric.relabelled(*pair)[0] for pair in seeds), len(seeds), least):
            return False
    elif not tests:
        return not any(_is_far_off(comparison, *pair)[0] for pair in seeds)
    held = seeds if options.seeds_only else [*seeds, *mutants]
    return not any(test(*pair)[0] for test in tests for pair in held)


def _agree(flipped: int, count: int, least: float) -> bool:
    return flipped <= (1 - least) * count + 1e-9


def _users(comparison: Comparison, options: BudgetOptions) -> ErrorLimits:
    metric, limits = comparison.metric, ErrorLimits()
    has_labels = metric.scores or (metric.discrete and options.confidence is None)
    if options.limits_labels and not has_labels:
        raise ConfigError("objectives.budget: the model has no output that holds class scores.")
    if (least := options.min_agreement) is not None:
        flipped = _seeds_where(comparison, metric.relabelled)
        is_kept = _agree(len(flipped), len(comparison.bench.seeds), least)
        name = f"labels agree on under {100 * least:g}% of the seeds"
        limits.on_seeds[name] = set() if is_kept else flipped
    tests = _users_tests(comparison, options)
    if not options.seeds_only:
        limits.on_rows = tests
    for name, test in tests.items() if options.seeds_only else ():
        limits.on_seeds[f"{name}, on a seed"] = _seeds_where(comparison, test)
    return limits


def _users_tests(comparison: Comparison, options: BudgetOptions) -> dict[str, _Test]:
    tests = dict[str, _Test]()
    if (sure := options.confidence) is not None:
        name = f"a label with confidence {sure:g} or more changes"
        tests[name] = partial(comparison.metric.overturned, confidence=sure)
    if (angle := options.min_cosine) is not None:
        name = f"the cosine falls below {angle:g}"
        tests[name] = _by_output(comparison, lambda ours, theirs: ~(cosine(ours, theirs) >= angle))
    if options.limits_values:
        name = f"a value is off by more than {options.atol or 0:g} + {options.rtol or 0:g} x "
        tests[f"{name}the source's"] = _beyond_values(comparison, options)
    return tests


def _leeway(comparison: Comparison) -> float:
    is_coarse = comparison.twin and comparison.twin.has_4_bit_weights
    return thresholds.FOUR_BIT_LEEWAY if is_coarse else 1


def _is_far_off(comparison: Comparison, ours: Arrays, theirs: Arrays) -> Array:
    metric = comparison.metric
    if isinstance(comparison.mode, BlackBox):
        far = metric.error(ours, theirs) > thresholds.TOO_MUCH_FOR_A_BLACK_BOX
    else:
        far = metric.exceeds(ours, theirs, thresholds.TOO_MUCH_ROUNDING, _leeway(comparison))
    return np.asarray(far | metric.overturned(ours, theirs, thresholds.CONFIDENT))


def _default(comparison: Comparison) -> ErrorLimits:
    metric, seeds = comparison.metric, comparison.bench.seeds
    is_open = isinstance(comparison.mode, BlackBox)
    limit = thresholds.TOO_MUCH_FOR_A_BLACK_BOX if is_open else thresholds.TOO_MUCH_ROUNDING
    leeway, is_far_off = _leeway(comparison), partial(_is_far_off, comparison)

    def is_ruined(ours: Arrays, theirs: Arrays) -> Array:
        far = metric.exceeds(ours, theirs, thresholds.MILD_ROUNDING, leeway)
        return np.asarray(far | metric.overturned(ours, theirs, thresholds.CERTAIN))

    symptoms = []
    if metric.scores:
        symptoms.append("a confident label changes, or the scores are lost,")
    if is_open or set(metric.floats or metric.discrete) - set(metric.scores):
        symptoms.append(f"a result is over {leeway * limit:.0%} off")
    # This is a finding's group, which stored runs hold, so its words must stay.
    several = f"{' or '.join(symptoms)} on more than a stray seed"
    limits = ErrorLimits(on_seeds={several: set(), _RUINED: set()})
    # What another objective reports is not said twice.
    far_off = set() if comparison.derived(survey).failing else _seeds_where(comparison, is_far_off)
    with comparison.context.on_the_clock() as has_time:
        far_off = {
            at
            for at in far_off
            if has_time() and not Causes(comparison, *seeds[at]).is_explained[0]
        }
    if len(far_off) > most_outliers(len(seeds)):
        limits.on_seeds[several] = far_off
    elif ruined := {at for at in far_off if is_ruined(*seeds[at][1:])[0]}:
        limits.on_seeds[_RUINED] = ruined
    elif far_off:
        symptom = " or ".join(symptoms).rstrip(",")
        limits.warnings.append(f"On {len(far_off)} of {len(seeds):,} seeds, {symptom}.")
    return limits


def _gross(comparison: Comparison, options: BudgetOptions) -> dict[str, _Test]:
    """No rounding explains such an error, and only a limit on the values themselves accepts it."""
    metric = comparison.metric
    if not metric.floats or (options.limits_values and not options.seeds_only):
        return {}
    usual = np.median([*comparison.derived(survey).errors.values()])
    limit = np.clip(
        thresholds.GROSS_FACTOR * usual, thresholds.LEAST_GROSS, thresholds.SURELY_GROSS
    )
    beyond = _beyond_values(comparison, options)

    def is_gross(ours: Arrays, theirs: Arrays) -> Array:
        error = metric.error(ours, theirs)
        # A NaN on either side is another objective's finding.
        are_finite = [is_finite(each, metric.floats, len(error)) for each in (ours, theirs)]
        return np.asarray((error > limit) & np.all(are_finite, axis=0) & beyond(ours, theirs))

    return {GROSS: is_gross}


def _as_good_as(comparison: Comparison, baseline: Mapping[str, Any]) -> dict[str, set[int]]:
    if baseline["seeds_checksum"] != seeds_checksum(comparison):
        raise ConfigError("The baseline was run on other seeds, so its errors cannot be compared.")
    errors = comparison.derived(survey).errors
    limit = thresholds.WORSE_THAN_BASELINE * float(baseline["harm"]) + thresholds.NEGLIGIBLE
    is_worse = np.mean([*errors.values()]) > limit
    worse = {at for at, error in errors.items() if is_worse and error > limit}
    return {"the seeds' mean error is a quarter above the baseline's": worse}


def _beyond_values(comparison: Comparison, options: BudgetOptions) -> _Test:
    values = Values(options.atol or 0, options.rtol or 0)
    return _by_output(comparison, lambda ours, theirs: values.compare(ours, theirs).failed)


def _by_output(comparison: Comparison, fails: Callable[[Array, Array], Array]) -> _Test:
    if not (names := comparison.metric.floats):
        raise ConfigError("objectives.budget: the model has no output that holds floats.")

    in_sets, sets = comparison.metric.in_sets, comparison.metric.detections

    def test(ours: Arrays, theirs: Arrays) -> Array:
        pairs = [(ours[name], theirs[name]) for name in names if name not in in_sets]
        masks = [fails(a, b) if sides(a) == sides(b) else np.ones(len(b), bool) for a, b in pairs]
        masks += [sets.beyond(fails, ours, theirs)] if sets else []
        return np.asarray(np.any(masks, axis=0))

    return test


def _seeds_where(comparison: Comparison, test: _Test) -> set[int]:
    seeds = comparison.bench.seeds
    failing = {at: mask for at, (_, *pair) in seeds.items() if (mask := test(*pair))[0]}
    if not comparison.metric.detections:
        return set(failing)
    with comparison.context.on_the_clock() as has_time:
        return {
            at
            for at, mask in failing.items()
            if has_time() and without_ties(comparison, test, seeds[at][0], mask)[0]
        }
