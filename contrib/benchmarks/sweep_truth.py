"""Judges a failing input on the plain library, without TensorFuzz, whichever tool found it."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

import numpy as np

from sweep_terms import LABEL, Line, Row, Space

_LARGEST = float(np.finfo(np.float32).max)
_PATHS = 6
_AGREEMENT = 0.02


def run(line: Line, row: Row) -> Row:
    """Return the value, and the gradient of a weighted sum of it by each argument but a label."""
    return _in_jax(line, row) if line.is_jax else _in_torch(line, row)


def _weights(shape: tuple[int, ...]) -> np.ndarray:
    return np.linspace(1, 2, int(np.prod(shape))).reshape(shape)


def _in_torch(line: Line, row: Row) -> Row:
    import torch

    tensors = {name: torch.tensor(row[name]) for name in line.spaces}
    free = {n: t.requires_grad_() for n, t in tensors.items() if n != LABEL and line.has_gradient}
    with _staying_in_float64() if _is_double(row) else nullcontext():
        result = line.function(*tensors.values())
    outputs = {"value": result.detach().numpy()}
    if free and result.requires_grad:
        weights = torch.tensor(_weights(result.shape), dtype=result.dtype)
        slopes = torch.autograd.grad(result, list(free.values()), weights, materialize_grads=True)
        outputs |= {f"gradient/{n}": each.numpy() for n, each in zip(free, slopes, strict=True)}
    return outputs


def _is_double(row: Row) -> bool:
    return any(each.dtype == np.float64 for each in row.values())


@contextmanager
def _staying_in_float64() -> Iterator[None]:
    """Some libraries call `float()` on what they are given, and Keras casts float64 down."""
    import torch

    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(torch.Tensor, "float", torch.Tensor.double))
        if keras := sys.modules.get("keras"):
            patches.callback(keras.config.set_floatx, keras.config.floatx())
            keras.config.set_floatx("float64")
            casts = "keras.src.backend.common.dtypes.BIT64_TO_BIT32_DTYPE"
            patches.enter_context(mock.patch.dict(casts, float64="float64"))
        yield


_compiled: dict[str, Any] = {}


def _in_jax(line: Line, row: Row) -> Row:
    import jax

    def both(*arguments: Any) -> Any:
        result, pull_back = jax.vjp(line.function, *arguments)
        return result, pull_back(_weights(result.shape).astype(result.dtype))

    with jax.enable_x64(True) if _is_double(row) else nullcontext():
        result, slopes = _compiled.setdefault(line.name, jax.jit(both))(*map(row.get, line.spaces))
    named = {f"gradient/{n}": each for n, each in zip(line.spaces, slopes, strict=True)}
    return {name: np.asarray(each) for name, each in ({"value": result} | named).items()}


def into(space: Space, values: np.ndarray) -> Any:
    """Return the nearby point of a space, in float64."""
    values = values.astype(float)
    if space.domain == "simplex":
        return values / values.sum(-1, keepdims=True)
    if space.domain == "unit":
        return values / np.linalg.norm(values, axis=-1, keepdims=True)
    if space.domain == "rotation":
        left, _, right = np.linalg.svd(values)
        left[..., -1] *= np.linalg.det(left @ right)[..., None]
        return left @ right
    return values


def drawn(space: Space, rng: np.random.Generator) -> Any:
    low, high = space.range or (0 if space.domain == "simplex" else -1, 1)
    if space.is_binary:
        return rng.integers(2, size=space.shape).astype(float)
    if space.domain == "one_hot":
        return np.eye(space.shape[-1])[rng.integers(space.shape[-1], size=space.shape[:-1])]
    if space.domain == "positive_definite":
        root = rng.normal(size=space.shape)
        return root @ root.T + np.eye(len(root))
    if space.domain == "boxes":
        return np.sort(rng.uniform(low, high, (*space.shape[:-1], 2, 2)), -2).reshape(space.shape)
    return into(space, rng.uniform(low, high, space.shape))


def verdict(line: Line, row: Row) -> dict[str, object]:
    """Say whether an output that is not finite has a true value that float32 can hold."""
    row = {name: np.asarray(each, np.float32) for name, each in row.items()}
    try:
        with np.errstate(all="ignore"):
            given = run(line, row)
            bad = [name for name, each in given.items() if not np.isfinite(each).all()]
            truths = {n: _truth(line, row, n, ~np.isfinite(given[n])) for n in _first(bad)}
    except Exception as error:
        return {"holds": False, "why": f"raises {type(error).__name__}"}
    for name, true in truths.items():
        if true is not None and (np.abs(true) <= _LARGEST).all():
            gives = str(given[name][~np.isfinite(given[name])][0])
            return {"holds": True, "output": name, "gives": gives, "true": float(true[0])}
    return {"holds": False, "why": f"no finite {bad[0]}" if bad else "does not fail"}


def _first(bad: list[str]) -> list[str]:
    """The gradient of a value that is wrong already says nothing more."""
    return ["value"] if "value" in bad else bad


def _truth(line: Line, row: Row, name: str, is_bad: np.ndarray) -> Any:
    """Return the float64 value if the points around agree with it, else their limit, or None."""
    exact = {n: each.astype(float) for n, each in row.items()}
    rng = np.random.default_rng(1)
    ends = [{n: drawn(space, rng) for n, space in line.spaces.items()} for _ in range(_PATHS)]

    def towards(end: Row, share: float, is_relative: bool) -> Any:
        moved = dict(exact)
        for n, space in line.spaces.items():
            if not (space.is_binary or space.domain == "one_hot"):
                step = (
                    np.sign(end[n] - exact[n]) * abs(exact[n]) if is_relative else end[n] - exact[n]
                )
                moved[n] = into(space, exact[n] + share * step)
        return run(line, moved)[name][is_bad]

    at_the_row = run(line, exact)[name][is_bad]
    around = np.array([at_the_row, *(towards(end, 1e-7, True) for end in ends)])
    is_known = _agree(around, 10 * _AGREEMENT)
    if is_known.all():
        return at_the_row
    # A small factor makes a logarithm's steps tiny, but they stay equal.
    nearest = [[towards(end, share, False) for end in ends] for share in (1e-9, 1e-10, 1e-11)]
    first, second = np.diff(nearest, axis=0)
    if (~is_known & (np.abs(second - first) < np.abs(first) / 20).all(axis=0)).any():
        return None
    # Nearest first. There even float64 may have lost its digits, so wider steps get a turn too.
    for shares in ((1e-7, 1e-9, 1e-11), (1e-4, 1e-5, 1e-6)):
        beside = np.array([[towards(end, share, False) for end in ends] for share in shares])
        # Beside a large term, a logarithm's pole shows only in steps that do not shrink.
        first, second = np.abs(np.diff(beside, axis=0)).max(axis=1)
        settles = second <= np.maximum(first / 2, 1e-3)
        if (is_known | (settles & _agree(np.concatenate(beside[1:]), _AGREEMENT))).all():
            return np.where(is_known, at_the_row, beside[-1, 0])
    return None


def _agree(values: np.ndarray, share: float) -> Any:
    room = share * np.maximum(1, np.abs(values).min(axis=0))
    return np.isfinite(values).all(axis=0) & (np.ptp(values, axis=0) <= room)
