"""Finds the stretches of the twin that make its result differ from the source's.

A stretch is guilty if it gives another value than the source from the source's own input, and that
error alone, with every other one taken away, changes the outputs.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays, Step
from tensorfuzz.comparing.blame.alignment import OUTPUTS, Alignment, pairs_on_seeds
from tensorfuzz.comparing.blame.culprits import Culprit, CulpritFinder
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.noise import excess
from tensorfuzz.comparing.twin.intervention import Intervention, jittered, putting
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.gaps import relative_error


class Fault(NamedTuple):
    places: list[Culprit]
    """Several, if it repeats in the blocks of the model."""
    effect: float
    """The error of the outputs with this fault alone."""


def faults(comparison: Comparison, row: Arrays) -> list[Fault]:
    """Return them, the one with the largest effect first."""
    alignment = Alignment(comparison, row, comparison.derived(pairs_on_seeds))
    for _ in range(thresholds.MOST_OPTIONS + 1):
        limits = _suspects(alignment)
        guilty = list(_guilty(comparison, alignment, limits))
        # An error that is too small to tell from noise at first may lie earlier in its stretch.
        if not alignment.tighten({end: limits[end] for ends, _ in guilty for end in ends}):
            break
    finder = CulpritFinder(comparison, alignment)
    found = [Fault([*map(finder.by_experiment, ends)], effect) for ends, effect in guilty]
    return sorted(found, key=lambda each: -each.effect)


def _guilty(
    comparison: Comparison, alignment: Alignment, suspects: Iterable[str]
) -> Iterator[tuple[list[str], float]]:
    """Yield the ends of stretches that are alike, and their effect on the outputs."""
    finder, walker = CulpritFinder(comparison, alignment), alignment.walker
    alike = defaultdict(set)
    for end in suspects:
        alike[finder.by_rule(end).signature].add(end)
    whole = excess(comparison, walker.free_outputs, walker.right)[0]
    enough = min(1, thresholds.GUILTY_SHARE * whole)
    for ends in list(alike.values())[: thresholds.MOST_SUSPECTS]:
        in_order = [end for end in (*alignment.walk.steps, OUTPUTS) if end in ends]
        ours, theirs = _with_only(alignment, ends)
        if ours is None:
            yield in_order, np.inf
        elif excess(comparison, ours, theirs)[0] > enough:
            yield in_order, float(comparison.metric.error_or_mismatch(ours, theirs)[0])


def _suspects(alignment: Alignment) -> dict[str, float]:
    """Return the ends whose error is past the noise, the largest first, each with its limit."""
    walk, noise = alignment.walk, _noise(alignment)
    errors = {name: walk.error(name) for name in walk.targets if name in walk.values}
    found = {OUTPUTS: 1.0} if alignment.error(walk, OUTPUTS) > 1 else {}
    for name in sorted(errors, key=lambda each: -errors[each])[: 2 * thresholds.MOST_FAULTS]:
        limit = thresholds.LEAST_STEP_ERROR + thresholds.MARGIN_FOR_SAMPLES * noise[name]
        if errors[name] > limit:
            found[name] = limit
    return found


def _noise(alignment: Alignment) -> dict[str, float]:
    """Return how far float32's last bits and the weights in doubt move each paired step."""
    walk, twin = alignment.walk, alignment.walker.twin
    noise = defaultdict[str, float](float)
    for number in range(thresholds.FEWEST_PERTURBATIONS):
        rng = np.random.default_rng(number)
        noisy = {name: jittered(target, rng) for name, target in walk.targets.items()}
        record = Intervention(jitter=rng, patch=putting(noisy), keeps_values=True)
        twin.walk(alignment.walker.row, record, twin.weights.perturbed(number))
        for name in walk.targets.keys() & walk.values.keys() & record.values.keys():
            if (value := record.values[name]).shape == walk.values[name].shape:
                moved = relative_error(value, walk.values[name])
                noise[name] = max(noise[name], moved if np.isfinite(moved) else 0)
    return noise


def _with_only(alignment: Alignment, ends: Collection[str]) -> tuple[Arrays | None, Arrays]:
    """Return the outputs with only these stretches left wrong, and those with none."""
    walk, walker = alignment.walk, alignment.walker
    if OUTPUTS in ends and len(ends) == 1:
        return walk.outputs, walker.right

    def corrected(step: Step, value: Array) -> Array:
        if step.name in ends or step.name not in walk.targets:
            return value
        target, own = walk.targets[step.name], walk.values[step.name]
        if value.shape != own.shape:
            return value
        if own.shape != target.shape or value.dtype.kind != "f":
            return target if np.array_equal(value, own) else value
        # The source's value itself would also wipe out the error that has come from before.
        return np.where(np.isfinite(own), target + (value - own), target)

    try:
        outputs = walker.twin.run(walker.row, patch=corrected)
    except Exception:  # With the rest put right, its result no longer fits.
        outputs = None
    return outputs, walker.right if OUTPUTS in ends else walk.outputs
