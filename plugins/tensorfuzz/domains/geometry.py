"""The sets that `inputs.NAME.domain` can name. Each holds along the last axis or two of a row."""

from collections.abc import Sequence

import numpy as np

from tensorfuzz import Array, ConfigError, Plugin, Range, hookimpl

# A Cholesky factor in float32 still exists at this ratio of the least eigenvalue to the greatest.
_LEAST_EIGENVALUE_RATIO = 1e-5
_LEAST_EIGENVALUE = 1e-6

_Shape = tuple[int, ...]


class Simplex(Plugin):
    """Probabilities: no value is negative, and those along the last axis add up to 1."""

    @hookimpl
    def usual_range(self) -> Range:
        return Range(0.0, 1.0)

    @hookimpl
    def nearest(self, values: Array) -> Array:
        check_vectors("simplex", values)
        # Scaling keeps zeros and tiny shares, which is where logarithms fail.
        weights = np.maximum(values.astype(float), 0)
        weights = np.where(weights.any(axis=-1, keepdims=True), weights, 1)
        return _unless_only_rounding(values, weights / weights.sum(axis=-1, keepdims=True), 1)

    @hookimpl
    def corners(self, shape: _Shape) -> list[Array]:
        basis = np.eye(size := shape[-1])
        uniform, all_but_first = np.full(size, 1 / size), (1 - basis[0]) / max(1, size - 1)
        return [basis[0], uniform, basis[-1], all_but_first, (basis[0] + basis[-1]) / 2]


class Unit(Plugin):
    """Vectors of length 1 along the last axis, such as directions and quaternions."""

    @hookimpl
    def usual_range(self) -> Range:
        return Range(-1.0, 1.0)

    @hookimpl
    def nearest(self, values: Array) -> Array:
        check_vectors("unit", values)
        is_zero = ~values.any(axis=-1, keepdims=True)
        vectors = np.where(is_zero, np.eye(values.shape[-1])[0], values)
        vectors /= np.abs(vectors).max(axis=-1, keepdims=True)  # So that no square underflows.
        vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
        return _unless_only_rounding(values, vectors, 1)

    @hookimpl
    def corners(self, shape: _Shape) -> list[Array]:
        basis, diagonal = np.eye(shape[-1]), np.full(shape[-1], shape[-1] ** -0.5)
        # A quaternion has its real part first or last, so both ends hold an identity.
        return [basis[0], -basis[0], basis[-1], -basis[-1], diagonal, -diagonal, *basis[1:-1][:2]]


class Rotation(Plugin):
    """Rotation matrices in the last two axes: orthogonal, with a determinant of 1."""

    @hookimpl
    def usual_range(self) -> Range:
        return Range(-1.0, 1.0)

    @hookimpl
    def nearest(self, values: Array) -> Array:
        _check_square("rotation", values, ' For quaternions, use "unit".')
        left, _, right = np.linalg.svd(values.astype(float))
        left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
        return _unless_only_rounding(values, left @ right, 2)

    @hookimpl
    def corners(self, shape: _Shape) -> list[Array]:
        size = shape[-1]
        planes = [(a, b) for b in range(min(size, 3)) for a in range(b)]
        half_turns = [_turn(size, plane, cosine=-1, sine=0) for plane in planes]
        # The quarter-turns are where Euler angles lock.
        quarter_turns = [_turn(size, plane, cosine=0, sine=s) for plane in planes for s in (1, -1)]
        found = [np.eye(size), *half_turns, *quarter_turns]
        if (
            size == 3
        ):  # A half-turn about an axis that is not one of the frame's, and a third of one.
            found += [np.full((3, 3), 2 / 3) - np.eye(3), np.roll(np.eye(3), 1, axis=0)]
        return found


class PositiveDefinite(Plugin):
    """Symmetric matrices in the last two axes, with eigenvalues of at least 1e-5 of the largest."""

    @hookimpl
    def usual_range(self) -> Range:
        return Range(-10.0, 10.0)

    @hookimpl
    def nearest(self, values: Array) -> Array:
        _check_square("positive_definite", values)
        matrices = _symmetric(values.astype(float))
        eigenvalues, vectors = np.linalg.eigh(matrices)
        largest = np.abs(eigenvalues).max(axis=-1, keepdims=True)
        floor = np.maximum(_LEAST_EIGENVALUE_RATIO * largest, _LEAST_EIGENVALUE)
        # Negative ones are mirrored. If they were clipped, most rows would be nearly singular.
        # Twice the floor keeps a matrix valid once it is rounded.
        mended = np.maximum(np.abs(eigenvalues), 2 * floor)
        rebuilt = _symmetric((vectors * mended[..., None, :]) @ vectors.mT)
        is_valid = (eigenvalues >= floor).all(axis=-1)
        return np.where(is_valid[..., None, None], matrices, rebuilt)

    @hookimpl
    def corners(self, shape: _Shape) -> list[Array]:
        size, little = shape[-1], 10 * _LEAST_EIGENVALUE_RATIO
        identity, ones = np.eye(size), np.ones((size, size))
        flat_along_one_axis = np.diag([1.0] * (size - 1) + [little])
        nearly_rank_one = ones + size * little * identity
        return [identity, identity + ones, flat_along_one_axis, nearly_rank_one, little * identity]


class Boxes(Plugin):
    """Boxes as (x1, y1, x2, y2) along the last axis, with x1 <= x2 and y1 <= y2."""

    @hookimpl
    def usual_range(self) -> Range:
        return Range(0.0, 1.0)

    @hookimpl
    def nearest(self, values: Array) -> Array:
        if values.shape[1:][-1:] != (4,):
            raise ConfigError(_wrong_shape("boxes", "[..., 4]", values))
        first, second = values[..., :2], values[..., 2:]
        return np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)

    @hookimpl
    def corners(self, span: Range) -> list[Array]:
        point, whole, line = [0, 0, 0, 0], [0, 0, 1, 1], [0, 0, 1, 0]
        touching_quarters = [[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]]
        shares = np.array([point, whole, line, [0, 0, 0, 1], *touching_quarters, [1, 1, 1, 1]])
        return [span.low + share * np.subtract(span.high, span.low) for share in shares]


def check_vectors(domain: str, values: Array) -> None:
    if values.ndim < 2:
        raise ConfigError(_wrong_shape(domain, "[..., n]", values))


def _check_square(domain: str, values: Array, advice: str = "") -> None:
    if values.ndim < 3 or values.shape[-1] != values.shape[-2]:
        raise ConfigError(_wrong_shape(domain, "[..., n, n]", values) + advice)


def _wrong_shape(domain: str, wanted: str, values: Array) -> str:
    return f"The domain {domain!r} needs rows of shape {wanted}, not {list(values.shape[1:])}."


def _symmetric(matrices: Array) -> Array:
    return np.asarray((matrices + matrices.mT) / 2)


def _turn(size: int, plane: Sequence[int], cosine: float, sine: float) -> Array:
    matrix = np.eye(size)
    matrix[np.ix_(plane, plane)] = [[cosine, -sine], [sine, cosine]]
    return matrix


def _unless_only_rounding(values: Array, exact: Array, axes: int) -> Array:
    """Leave alone what is as valid as its type allows, since a failure may hang on its last bit."""
    if values.dtype.kind != "f":
        return exact
    slack = np.finfo(values.dtype).eps
    is_valid = (np.abs(exact - values) <= slack).all(axis=tuple(range(-axes, 0)), keepdims=True)
    return np.where(is_valid, values, exact)
