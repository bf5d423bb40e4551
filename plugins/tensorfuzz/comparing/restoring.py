"""Undoes the rounding of a model's weights, with the help of its source's.

No weight moves by more than rounding could have moved it, so a wrong weight stays wrong.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays, Weight
from tensorfuzz.comparing.partners import Partners
from tensorfuzz.models.numerics.precision import FORMATS

_HALF = 0.502
# In steps. Rounding to the nearest level leaves 0.29.
_GOOD_FIT = 0.4
_FEWEST_TO_FIT, _CHANNELS_TO_SCREEN = 8, 4
_SMALL = 64
# float16 converters move constants beyond these to them.
_LEAST, _MOST = 2e-7, 1e4


class _Doubt(NamedTuple):
    """What is still unknown of a weight: the rounding of its elements, and its channels' scales."""

    spacing: Array
    gain: Array


class Restoration:
    def __init__(self, stored: Mapping[str, Weight], source: Mapping[str, Weight]) -> None:
        self._partners = Partners({name: each.values for name, each in source.items()})
        self.values: dict[str, Array] = {}
        self.exact: dict[str, Array] = {}
        """Those that are surely the source's."""
        self.remarks: dict[str, str] = {}
        """For each weight that is mostly the source's: how the rest is not."""
        self.lost: dict[str, str] = {}
        """The constants that their format cannot hold, each with an account of it."""
        self._doubts: dict[str, _Doubt] = {}
        for name, weight in stored.items():
            if (weight.spacing is not None or weight.format) and weight.values.size:
                self._restore(name, weight)
        self._shakes: list[Arrays] = []
        del self._partners

    @property
    def doubtful_count(self) -> int:
        return len(self._doubts)

    @property
    def doubtful_bytes(self) -> int:
        return sum(self.values[name].nbytes for name in self._doubts)

    def shaken(self, number: int) -> Arrays:
        """Return other weights that the source might have, for all that is known."""
        while len(self._shakes) <= number:
            rng, weights = np.random.default_rng(len(self._shakes)), dict(self.values)
            for name, (spacing, gain) in self._doubts.items():
                own = self.values[name]
                noise = spacing * (rng.random(own.shape, np.float32) - 0.5)
                weights[name] = np.asarray(
                    own * (1 + gain * rng.normal(size=gain.shape)) + noise, np.float32
                )
            self._shakes.append(weights)
        return self._shakes[number]

    def _restore(self, name: str, weight: Weight) -> None:
        values, spacing, tensors = weight.values, _spacing(weight), self._partners.tensors
        near = [each.of(tensors, values.shape) for each in self._partners.nearest(values, 2)]
        if weight.format == "float16" and name in tensors and tensors[name].shape == values.shape:
            near.insert(0, tensors[name])
        fitting = [each for each in near if _rounds_to(each, weight, spacing).all()]
        # If two weights would round to this one, it tells too little to choose between them.
        if fitting and (weight.format or np.array_equal(fitting[0], fitting[-1])):
            own = self.values[name] = self.exact[name] = fitting[0].astype(np.float32)
            if weight.format and values.size == 1 and abs(own - values) > 0.5 * abs(own):
                self.lost[name] = f"the constant {own.item():.3g} becomes {values.item():.3g}"
            return
        if near and np.mean(_rounds_to(near[0], weight, spacing)) > 0.5:
            wrong = int(np.sum(np.abs(near[0] - values) > 3 * spacing))
            if wrong:
                self.remarks[name] = f"{wrong:,} of its {values.size:,} values are not the source's"
        self.values[name], doubt = self._rescaled(values, spacing)
        if weight.format and values.size <= _SMALL:
            # A number such as 2 or 0.5 was never rounded, and may be an exponent.
            doubt = doubt._replace(spacing=doubt.spacing * (np.frexp(values)[0] * 16 % 1 > 0))
        if doubt.spacing.any() or doubt.gain.any():
            self._doubts[name] = doubt

    def _rescaled(self, values: Array, spacing: Array) -> tuple[Array, _Doubt]:
        """Converters fold a batch norm into the weight before it, which scales each channel."""
        tensors, steps = self._partners.tensors, np.broadcast_to(spacing, values.shape)
        axes = [
            a
            for a, side in enumerate(values.shape)
            if side > 1 and values.size >= _FEWEST_TO_FIT * side
        ]
        tried = []
        for layout in self._partners.layouts(values.shape) if axes else ():
            theirs = layout.of(tensors, values.shape)
            for axis in axes:
                few = np.linspace(0, values.shape[axis] - 1, _CHANNELS_TO_SCREEN).astype(int)
                parts = (np.moveaxis(each, axis, 0)[few] for each in (values, theirs, steps))
                tried.append((float(np.median(_fit(*parts, axis=0)[2])), axis, layout))
        if not tried or min(tried)[0] > _GOOD_FIT:
            return values, _Doubt(spacing, np.zeros(()))
        _, axis, layout = min(tried)
        fitted, gain, misfit = _fit(values, layout.of(tensors, values.shape), steps, axis=axis)
        is_good = misfit <= _GOOD_FIT
        moved = values + np.clip(fitted - values, -spacing, spacing) * is_good
        return moved.astype(np.float32), _Doubt(spacing * ~is_good, np.where(is_good, gain, 0))


def _fit(values: Array, theirs: Array, steps: Array, *, axis: int) -> tuple[Array, Array, Array]:
    """Scale each of their channels to ours. Also return the scale's error, and the misfit."""

    def total(each: Array) -> Array:
        others = tuple(at for at in range(each.ndim) if at != axis)
        return np.asarray(each.sum(axis=others, keepdims=True, dtype=float))

    fitted = theirs * (total(values * theirs) / np.maximum(total(theirs * theirs), 1e-60))
    count = values.size // values.shape[axis]
    misfit = np.sqrt(total(((fitted - values) / steps) ** 2) / count)
    gain = np.sqrt(total(steps**2) / count / 12 / np.maximum(total(values**2), 1e-60))
    # A channel that rounds to next to nothing fits anything.
    return fitted, gain, np.where(gain < 0.1, np.nan_to_num(misfit, nan=np.inf), np.inf)


def _spacing(weight: Weight) -> Array:
    if weight.spacing is not None:
        return np.maximum(weight.spacing, np.float32(1e-37))
    floats = FORMATS[str(weight.format)]
    sizes = np.maximum(np.nan_to_num(np.abs(weight.values), posinf=0), floats.tiny)
    return np.asarray(np.ldexp(np.float32(floats.eps), np.frexp(sizes)[1] - 1))


def _rounds_to(theirs: Array, weight: Weight, spacing: Array) -> Array:
    ours = weight.values
    fits = (np.abs(theirs - ours) <= _HALF * spacing + 2e-7 * np.abs(ours)) | (theirs == ours)
    if weight.format == "float16" and not fits.all():
        fits |= np.maximum(np.abs(ours), np.abs(theirs)) <= _LEAST
        fits |= (
            (np.abs(ours) >= _MOST)
            & (theirs / ours >= 1)
            & (ours.size <= _SMALL or np.abs(theirs) > 1e30)
        )
    return np.asarray(fits)
