"""Folds the source's batch norms into its weights, as a converter did before it rounded them.

A batch norm multiplies each channel of a kernel by the gain `scale / sqrt(variance + epsilon)`, and
turns its bias into `(bias - mean) * gain + offset`. Which of the source's vectors play those parts
is found by value: only the right ones give numbers that round to the stored ones.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz.comparing.twin.matching import TensorMatcher
from tensorfuzz.metrics import thresholds


class FoldedKernel(NamedTuple):
    """Each part broadcasts against the stored weight."""

    values: Array
    fits: Array
    """The channels that are a multiple of the source's."""
    doubt: Array
    """The width of the interval that a channel's gain lies in, as a share of that gain."""


@dataclass
class ScaledKernel:
    """A stored kernel whose channels are multiples of the source's."""

    theirs: Array
    axis: int
    low: Array
    high: Array
    """The least and the most that each channel may have been multiplied by."""
    gains: list[Array]
    """Those of a batch norm that fits, with each epsilon that it may have. Empty if none does."""

    def kernel(self) -> FoldedKernel:
        low, high = self.low, self.high
        if self.gains:
            gain, width = self.gains[0], np.ptp(self.gains, axis=0)
            fits = (low <= gain) & (gain <= high)
        else:
            gain, width, fits = (low + high) / 2, high - low, _is_known(low, high)
        doubt = np.where(fits & (gain != 0), width / np.abs(gain), 0)
        shape = [-1 if at == self.axis else 1 for at in range(self.theirs.ndim)]
        values = self.theirs * gain.reshape(shape)
        return FoldedKernel(values, fits.reshape(shape), doubt.reshape(shape))


class BatchNorms:
    def __init__(self, source: Arrays) -> None:
        self._vectors = defaultdict[int, list[Array]](list)
        for tensor in source.values():
            if np.squeeze(tensor).ndim == 1:
                self._vectors[tensor.size].append(tensor.ravel().astype(float))
        self._foldings = defaultdict[int, list[ScaledKernel]](list)
        """Those of the kernels so far, by their count of channels."""

    def folding(self, values: Array, slack: Array, matcher: TensorMatcher) -> ScaledKernel | None:
        """`slack` is how far rounding may have moved each of a stored kernel's values."""
        if not (found := _scaled_from(values, slack, matcher)):
            return None
        theirs, axis = found
        low, high = _gain_intervals(*(_channels(each, axis) for each in (values, theirs, slack)))
        gains = self._possible_gains(low, high, _is_known(low, high))
        if not gains and values.size < thresholds.FEWEST_TO_SCALE * len(low):
            return None
        self._foldings[len(low)].append(folding := ScaledKernel(theirs, axis, low, high, gains))
        return folding

    def folded_bias(self, values: Array, slack: Array) -> Array | None:
        """A bias is stored more finely than its kernel, so it also rules out wrong epsilons."""
        for folding in self._foldings[values.size]:
            biases = [self._bias(values.ravel(), slack.ravel(), gain) for gain in folding.gains]
            if fitting := [at for at, bias in enumerate(biases) if len(bias)]:
                folding.gains = [folding.gains[at] for at in fitting]
                return biases[fitting[0]].reshape(values.shape)
        return None

    def _bias(self, stored: Array, slack: Array, gain: Array) -> Array:
        """Return the folded bias that rounds to the stored one, or an empty array."""
        vectors = np.array([*self._vectors[stored.size], np.zeros(stored.size)])
        # The converter's own sums, in float32, lose the last bits of their largest term.
        allowed = slack + thresholds.SUM_NOISE * np.abs(vectors).max(axis=0) * (1 + abs(gain))
        # Of all the choices of an offset, a bias and a mean, each channel leaves only a few.
        first = vectors[:, 0]
        misses = first[:, None, None] + (first[:, None] - first) * gain[0] - stored[0]
        offsets, biases, means = np.nonzero(np.abs(misses) <= allowed[0])
        for at in range(stored.size):
            column = vectors[:, at]
            folded = column[offsets] + (column[biases] - column[means]) * gain[at]
            kept = np.abs(folded - stored[at]) <= allowed[at]
            offsets, biases, means = offsets[kept], biases[kept], means[kept]
            if not len(offsets):
                return np.zeros(0)
        found = vectors[offsets] + (vectors[biases] - vectors[means]) * gain
        # A coarse bias fits wrong choices too, and then tells nothing.
        return found[0] if (np.ptp(found, axis=0) <= allowed - slack).all() else np.zeros(0)

    def _possible_gains(self, low: Array, high: Array, is_known: Array) -> list[Array]:
        """Return the gains of a batch norm that fits, with each epsilon that it may have."""
        if is_known.sum() < thresholds.FEWEST_TO_SCALE / 2:
            return []
        vectors = self._vectors[len(low)]
        low, high = low[is_known], high[is_known]
        # One gain for all channels is known far more closely than each channel's own.
        shared = low.max(), high.min()
        common = [
            np.full(len(is_known), g) for g in (np.mean(shared), *shared) if shared[0] <= shared[1]
        ]
        has_one = (low <= 1) & (high >= 1)
        if has_one.all() or (has_one.mean() > 0.5 and not common):
            return [np.ones(len(is_known))]  # There is none, though some channels may be wrong.
        for scale in (*vectors, np.ones(len(is_known))):
            if (scale[is_known] * low <= 0).any():
                continue
            ends = np.sort([(scale[is_known] / each) ** 2 for each in (low, high)], axis=0)
            for variance in (each for each in vectors if each.min() >= 0):
                least, most = ends - variance[is_known]
                if (least := max(least.max(), 0)) <= (most := most.min()):
                    usual = [each for each in thresholds.EPSILONS if least <= each <= most]
                    epsilons = usual or [(least + most) / 2, least, most]
                    return [scale / np.sqrt(variance + each) for each in epsilons]
        return common


def _scaled_from(values: Array, slack: Array, matcher: TensorMatcher) -> tuple[Array, int] | None:
    """Return the source's weight of which most channels are multiples, and the channels' axis."""
    best, most = None, 0.5
    for layout in matcher.layouts(values.shape):
        theirs = layout.of(matcher.tensors, values.shape)
        for axis in (at for at, side in enumerate(values.shape) if side > 1):
            few = np.linspace(0, values.shape[axis] - 1, thresholds.SAMPLED_CHANNELS).astype(int)
            parts = (_channels(each.take(few, axis), axis) for each in (values, theirs, slack))
            if np.less_equal(*_gain_intervals(*parts)).mean() < 0.5:
                continue
            low, high = _gain_intervals(*(_channels(e, axis) for e in (values, theirs, slack)))
            if (share := float(np.mean(low <= high))) > most:
                best, most = (theirs, axis), share
    return best


def _is_known(low: Array, high: Array) -> Array:
    return np.asarray((low <= high) & (low * high > 0) & np.isfinite(low * high))


def _channels(values: Array, axis: int) -> Array:
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


def _gain_intervals(ours: Array, theirs: Array, slack: Array) -> tuple[Array, Array]:
    """Return the least and the most that each of their channels may be multiplied by, to round to
    ours. If the least is the larger, no multiple does."""
    ends = (ours - slack) / theirs, (ours + slack) / theirs
    return np.fmax.reduce(np.fmin(*ends), axis=1), np.fmin.reduce(np.fmax(*ends), axis=1)
