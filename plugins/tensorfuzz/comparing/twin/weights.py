"""Undoes the rounding of a model's weights, with the help of its source's.

No weight moves by more than rounding could have moved it, so a wrong weight stays wrong.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays, Weight
from tensorfuzz.comparing.twin.batch_norms import BatchNorms, FoldedKernel
from tensorfuzz.comparing.twin.matching import TensorMatcher
from tensorfuzz.comparing.twin.pieces import from_pieces
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.formats import FORMATS


class _Doubt(NamedTuple):
    """What is still unknown of a weight: the rounding of its elements, and its channels' scales."""

    spacing: Array
    gain: Array
    """The width of the interval that a channel's scale lies in, as a share of that scale."""


class RecoveredWeights:
    def __init__(self, stored: Mapping[str, Weight], source: Arrays) -> None:
        self.values: dict[str, Array] = {}
        self.exact: dict[str, Array] = {}
        """Those that are surely the source's."""
        self.lost: dict[str, str] = {}
        """The constants that their format cannot hold, each with an account of it."""
        self._doubts: dict[str, _Doubt] = {}
        self._perturbed: list[Arrays] = []
        matcher, batch_norms = TensorMatcher(source), BatchNorms(source)
        rounded = {
            name: weight
            for name, weight in stored.items()
            if (weight.spacing is not None or weight.format) and weight.values.size
        }
        left = [n for n, weight in rounded.items() if not self._take_as_it_is(n, weight, matcher)]
        left = [name for name in left if not self._take_in_pieces(name, stored[name], source)]
        # Converters fold a batch norm into the layer before it. Kernels show which one it was,
        # and biases then settle its epsilon.
        foldings = {
            name: batch_norms.folding(stored[name].values, _slack(stored[name]), matcher)
            for name in left
            if np.squeeze(stored[name].values).ndim > 1
        }
        for name in (each for each in left if each not in foldings):
            bias = batch_norms.folded_bias(stored[name].values, _slack(stored[name]))
            if bias is None:
                self._take_in_doubt(name, stored[name], None)
            else:
                self.values[name] = bias.astype(np.float32)
        for name, folding in foldings.items():
            self._take_in_doubt(name, stored[name], folding.kernel() if folding else None)

    @property
    def doubtful_count(self) -> int:
        return len(self._doubts)

    def known(self) -> dict[str, Array]:
        """Return those whose rounding is wholly undone."""
        return {name: each for name, each in self.values.items() if name not in self._doubts}

    @property
    def perturbation_count(self) -> int:
        if not (size := sum(self.values[name].nbytes for name in self._doubts)):
            return 0
        fewest, most = thresholds.FEWEST_PERTURBATIONS, thresholds.MOST_PERTURBATIONS
        return int(np.clip(thresholds.PERTURBED_BYTES // size, fewest, most))

    def perturbed(self, number: int) -> Arrays:
        """Return other weights that the source might have, for all that is known."""
        while len(self._perturbed) <= number:
            rng, weights = np.random.default_rng(len(self._perturbed)), dict(self.values)
            for name, (spacing, gain) in self._doubts.items():
                own = self.values[name]
                scale = 1 + gain * (rng.random(gain.shape) - 0.5)
                shares = rng.random(own.shape, np.float32)
                # A constant of the code may put a value just on an edge, as log(16) does in a
                # bucket's number. Only the very ends of its doubt are sure to show that.
                if own.size == 1 and len(self._perturbed) < 2:
                    shares = np.full_like(shares, len(self._perturbed))
                noise = spacing * (shares - 0.5)
                weights[name] = np.asarray(own * scale + noise, np.float32)
            self._perturbed.append(weights)
        return self._perturbed[number]

    def _take_as_it_is(self, name: str, weight: Weight, matcher: TensorMatcher) -> bool:
        values, tensors = weight.values, matcher.tensors
        if (is_saturated := _saturated(weight)).any():
            top = np.abs(values[is_saturated]).min()
            alike = {n: np.clip(t, -top, top) for n, t in tensors.items() if t.size == values.size}
            matcher = TensorMatcher(alike)
        nearest = matcher.nearest(values, thresholds.MOST_OPTIONS)
        near = [each.of(tensors, values.shape) for each in nearest]
        if weight.format == "float16" and name in tensors and tensors[name].shape == values.shape:
            near.insert(0, tensors[name])
        fitting = [each for each in near if _rounds_to(each, weight).all()]
        # If two weights would round to this one, it tells too little to choose between them.
        if not fitting or not (weight.format or np.array_equal(fitting[0], fitting[-1])):
            return False
        own = self.values[name] = self.exact[name] = fitting[0].astype(np.float32)
        if weight.format and (values.size <= thresholds.FEW_CONSTANTS or is_saturated.any()):
            most = np.where(is_saturated, _slack(weight), thresholds.CONSTANT_LOST * np.abs(own))
            if (is_lost := np.abs(own - values) > most).any():
                at = np.where(is_lost, np.abs(own), -1).argmax()
                self.lost[name] = f"the constant {own.flat[at]:.3g} becomes {values.flat[at]:.3g}"
        return True

    def _take_in_pieces(self, name: str, weight: Weight, source: Arrays) -> bool:
        if (found := from_pieces(weight.values, _slack(weight), source)) is not None:
            self.values[name] = found.astype(np.float32)
        return found is not None

    def _take_in_doubt(self, name: str, weight: Weight, kernel: FoldedKernel | None) -> None:
        values, spacing = weight.values, spacing_of(weight)
        self.values[name], doubt = values, _Doubt(spacing, np.zeros(()))
        if kernel:
            self.values[name] = np.where(kernel.fits, kernel.values, values).astype(np.float32)
            doubt = _Doubt(spacing * ~kernel.fits, kernel.doubt)
        if weight.format and values.size <= thresholds.FEW_CONSTANTS:
            # A round number may be an exponent, which no noise must touch.
            is_round = np.frexp(values)[0] * 2**thresholds.ROUND_NUMBER_BITS % 1 == 0
            doubt = doubt._replace(spacing=doubt.spacing * ~is_round)
        if doubt.spacing.any() or doubt.gain.any():
            self._doubts[name] = doubt


def spacing_of(weight: Weight) -> Array:
    """Return the distance between the levels that each element could be stored as."""
    if weight.spacing is not None:
        spacing = np.where(_is_empty(weight.values, weight.spacing), 0, weight.spacing)
        return np.asarray(np.maximum(spacing, FORMATS["float32"].tiny), np.float32)
    floats = FORMATS[weight.format or "float32"]
    sizes = np.maximum(np.nan_to_num(np.abs(weight.values), posinf=0), floats.tiny)
    return np.asarray(np.ldexp(np.float32(floats.eps), np.frexp(sizes)[1] - 1))


def _is_empty(values: Array, spacing: Array) -> Array:
    """Quantisers give a tensor or channel of zeros the scale 1. Nothing there has been rounded."""
    if not (is_one := np.asarray(spacing) == 1).any():
        return np.asarray(is_one)
    sides = (1,) * (values.ndim - is_one.ndim) + is_one.shape
    shared = tuple(at for at, side in enumerate(sides) if side == 1)
    return np.asarray(is_one & ~values.any(axis=shared, keepdims=True))


def are_mostly_4_bit(stored: Mapping[str, Weight]) -> bool:
    """Of those that are quantised. Fewer bits count too."""
    sizes = {True: 0, False: 0}
    for each in stored.values():
        if each.spacing is not None:
            is_near = np.abs(each.values) < thresholds.FOUR_BIT_LEVELS * spacing_of(each)
            sizes[bool(is_near.all())] += each.values.size
    return sizes[True] > sizes[False]


def _slack(weight: Weight) -> Array:
    """Return how far rounding may have moved each element."""
    sizes = np.nan_to_num(np.abs(weight.values), posinf=0)
    slack = thresholds.HALF_A_LEVEL * spacing_of(weight) + thresholds.SUM_NOISE * sizes
    if weight.format == "float16":
        least = thresholds.FLOAT16_CLAMPS[0]
        return np.where(sizes <= least, np.float32(least), slack)
    return np.asarray(slack)


def _rounds_to(theirs: Array, weight: Weight) -> Array:
    ours = weight.values
    fits = (np.abs(theirs - ours) <= _slack(weight)) | (theirs == ours)
    if weight.format == "float16" and not fits.all():
        fits |= _saturated(weight) & (theirs / ours >= 1)
    if weight.format and not fits.all():  # Only a value past the format's end becomes infinite.
        fits |= np.isinf(ours) & (theirs * np.sign(ours) > FORMATS[weight.format].max)
    return np.asarray(fits)


def _saturated(weight: Weight) -> Array:
    """Return a mask of the elements that a converter to float16 may have clamped."""
    if weight.format != "float16":
        return np.zeros((), bool)
    sizes = np.abs(weight.values)
    return np.asarray(
        sizes >= max(thresholds.FLOAT16_CLAMPS[1], sizes[np.isfinite(sizes)].max(initial=0))
    )
