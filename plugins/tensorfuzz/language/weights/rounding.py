"""Whether stored rows are roundings of the source rows that they are paired with."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Weight
from tensorfuzz.language.weights import limits
from tensorfuzz.metrics.formats import FORMATS

_CHUNK = 2**16  # So many numbers stay in the processor's cache from one pass to the next.
_LEAST_SPACING = np.float32(1e-30)
_HUGE = np.float32(1e9)  # No error counts as more, and NaN counts as this.


class Rows(NamedTuple):
    """Stored rows. `spacing` has the shape of `values`, and is None for a float format."""

    values: Array
    spacing: Array | None
    format: str

    @classmethod
    def of(cls, weight: Weight) -> "Rows":
        values = np.asarray(weight.values, np.float32)
        spacing = None
        if weight.spacing is not None:
            spacing = np.broadcast_to(np.asarray(weight.spacing, np.float32), values.shape)
        return cls(values, spacing, weight.format or "float32")

    def pick(self, index: Array | slice | int | tuple[Array, Array]) -> "Rows":
        spacing = None if self.spacing is None else self.spacing[index]
        return Rows(self.values[index], spacing, self.format)

    def reshaped(self, *shape: int) -> "Rows":
        spacing = None if self.spacing is None else self.spacing.reshape(shape)
        return Rows(self.values.reshape(shape), spacing, self.format)

    def transposed(self) -> "Rows":
        spacing = None if self.spacing is None else self.spacing.swapaxes(-1, -2)
        return Rows(self.values.swapaxes(-1, -2), spacing, self.format)

    def steps(self) -> Array:
        """Return the distance between two levels at each value."""
        if self.spacing is not None:
            return np.maximum(self.spacing, _LEAST_SPACING)
        floats = FORMATS[self.format]
        sizes = np.maximum(np.abs(self.values), np.float32(floats.tiny))
        return np.asarray(np.maximum(sizes * np.float32(floats.eps), _LEAST_SPACING))


def chunks(count: int, width: int) -> Iterator[slice]:
    size = max(1, _CHUNK // width)
    return (slice(start, start + size) for start in range(0, count, size))


def fit(stored: Rows, source: Array) -> Array:
    """Return which rows are, on the whole, as near as rounding leaves them. That is enough to pair
    them, but one of them may yet hold a defect."""
    errors = np.abs(stored.values - source) / stored.steps()
    is_nearest = errors.max(axis=-1) <= limits.NEAREST
    return np.asarray(is_nearest | (_rms(np.fmin(errors, limits.LARGE_ERROR)) <= limits.ROW_RMS))


def sound(stored: Rows, rows: Array, source: Array, origins: Array) -> Array:
    """Return which of the stored `rows` are sound roundings of the rows `origins` of `source`.

    They come from one matrix and so from one quantiser, whose habits they are judged by.
    """
    width = source.shape[1]
    is_nearest = np.empty(len(rows), bool)
    for chunk in chunks(len(rows), width):
        part = stored.pick(rows[chunk])
        errors = np.abs(part.values - source[origins[chunk]]) / part.steps()
        is_nearest[chunk] = errors.max(axis=1) <= limits.NEAREST
    if is_nearest.all() or stored.spacing is None:
        return is_nearest

    parts = [
        _measure(stored.pick(rows[chunk]), source[origins[chunk]])
        for chunk in chunks(len(rows), width)
    ]
    peaks, window_rms, sums = (np.concatenate(each) for each in zip(*parts, strict=True))
    is_sound = is_nearest | (sums[:, 0] <= width * limits.ROW_RMS**2)
    if not is_sound.any() or _is_scaled(sums[is_sound].sum(axis=0), width * is_sound.sum()):
        return np.zeros(len(rows), bool)

    is_fitted = np.median((peaks[is_sound] > limits.NEAREST).mean(axis=0)) > limits.FITTED_SHARE
    is_sound &= ~_is_scaled(sums.T, width)
    is_far = (peaks > limits.FAR_PEAK) | (window_rms > limits.FAR_RMS)
    suspects, windows = np.nonzero(is_far & is_sound[:, None])
    if is_fitted:
        # The last window of a row may be short, and then repeats its last weight.
        columns = windows[:, None] * limits.WINDOW + np.arange(limits.WINDOW)
        columns = np.minimum(columns, width - 1)
        far = stored.pick((rows[suspects, None], columns))
        suspects = suspects[~_is_clipped(far, source[origins[suspects, None], columns])]
    is_sound[suspects] = False
    return np.asarray(is_sound | is_nearest)


def _measure(stored: Rows, source: Array) -> tuple[Array, Array, Array]:
    """Return each window's largest error and RMS error, and each row's three sums: of error times
    error, error times weight, and weight times weight. All are in steps."""
    steps = stored.steps()
    errors, weights = (stored.values - source) / steps, source / steps
    sizes = np.fmin(np.abs(errors), _HUGE)
    starts = np.arange(0, source.shape[1], limits.WINDOW)
    lengths = np.diff(starts, append=source.shape[1])
    peaks = np.maximum.reduceat(sizes, starts, axis=1)
    window_rms = np.sqrt(np.add.reduceat(sizes * sizes, starts, axis=1) / lengths)
    cut = np.fmin(sizes, np.float32(limits.LARGE_ERROR))
    # A zeroed block has no spacing, and its weights would outweigh all others.
    weights[sizes == _HUGE] = 0
    pairs = (cut, cut), (np.copysign(cut, errors), weights), (weights, weights)
    sums = np.stack([np.einsum("ij,ij->i", a, b) for a, b in pairs], axis=1)
    return peaks, window_rms, np.nan_to_num(sums.astype(np.float64))


def _is_clipped(windows: Rows, source: Array) -> Array:
    """Whether windows that are far off are so only by clipping, or by a fitted scale."""
    kept = np.abs(windows.values).max(axis=1) / np.abs(source).max(axis=1)
    shape = len(source), limits.WINDOW // limits.LEAST_BLOCK, limits.LEAST_BLOCK
    blocks = windows.reshaped(*shape)
    rising = np.take_along_axis(blocks.values, source.reshape(shape).argsort(), axis=-1)
    falls = (np.maximum.accumulate(rising, axis=-1) - rising).max(axis=-1)
    is_in_order = (falls <= limits.OUT_OF_ORDER * blocks.steps().min(axis=-1)).all(axis=1)
    least, most = limits.KEPT_PEAK
    return np.asarray(is_in_order & (least <= kept) & (kept <= most))


def _is_scaled(sums: Array, count: int) -> Array:
    """Whether errors follow the weights more than rounding and chance explain."""
    error_squares, products, weight_squares = sums
    slope = products / weight_squares
    noise = np.maximum(error_squares / weight_squares - slope**2, 0)
    leeway = limits.LEAST_SCALING + limits.DEVIATIONS * np.sqrt(noise / count)
    has_shrunk = slope < -limits.SHRINKING * noise - leeway
    return np.asarray(has_shrunk | (slope > limits.GROWTH * noise + leeway))


def _rms(values: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(values * values, axis=-1)))
