"""Shows the whole-number arithmetic of NumPy code, through arrays that report what they do."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

import numpy as np

from tensorfuzz import Array
from tensorfuzz.models.numerics.integers import can_wrap, shown
from tensorfuzz.models.numerics.places import RunningPlaces
from tensorfuzz.models.numerics.sites import Line, users_line
from tensorfuzz.sdk.inspection import See

# These would give the user's code plain arrays, whose arithmetic is out of sight.
_MAKERS = ("array", "asarray", "ascontiguousarray", "zeros", "ones", "full", "empty", "arange")
_PRODUCTS = (np.dot, np.vdot, np.inner, np.tensordot, np.einsum, np.convolve, np.correlate)
_watching: ContextVar[tuple[See, RunningPlaces] | None] = ContextVar("watching", default=None)


@contextmanager
def watching_numpy(see: See, places: RunningPlaces) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(_watching.reset, _watching.set((see, places)))
        for name in _MAKERS:
            stack.callback(setattr, np, name, getattr(np, name))
            setattr(np, name, _making_watched(getattr(np, name)))
        yield


def _making_watched(make: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(make)
    def made(*given: Any, **options: Any) -> Any:
        result, caller = make(*given, **options), sys._getframe(1)
        if not (_watching.get() and users_line([Line(caller.f_code.co_filename, 0)])):
            return result
        if given and isinstance(given[0], Watched) and make.__name__.endswith("array"):
            result = _show("astype", [given[0]], result, lambda: result)
        return watched(result)

    return made


class Watched(np.ndarray):
    """Its elements are arrays with no axes, since NumPy's own scalars would report nothing."""

    def __array_ufunc__(self, ufunc: Any, method: str, *given: Any, **options: Any) -> Any:
        targets = options.get("out") or (given[:1] if method == "at" else ())
        if any(isinstance(each, Watched) and not each.ndim for each in options.get("out", ())):
            # `total += 1` must not change the other names of what stands for a scalar.
            targets, options = (), {k: v for k, v in options.items() if k != "out"}
        plain, options = _plain(given), {k: _plain(v) for k, v in options.items()}
        before = [
            each.copy() if targets and isinstance(each, np.ndarray) else each for each in plain
        ]
        call = getattr(ufunc, method)
        result = call(*plain, **options)

        def in_float64() -> Array:
            # Past the first argument, these methods take positions.
            kept = 1 if method in ("at", "reduceat") else None
            doubled = [a if at == kept else np.array(a, float) for at, a in enumerate(before)]
            exact = call(
                *doubled, **{k: v for k, v in options.items() if k not in ("out", "dtype")}
            )
            return np.asarray(doubled[0] if method == "at" else exact)

        if can_wrap(ufunc.__name__):
            own = plain[0] if method == "at" else result
            operands = before[::2] if method == "at" else before
            result = _show(ufunc.__name__, operands, own, in_float64)
        if method == "at":
            return None
        return targets[0] if len(targets) == 1 else watched(result)

    def __array_function__(self, function: Any, types: Any, given: Any, options: Any) -> Any:
        if function not in _PRODUCTS:
            return watched(super().__array_function__(function, types, given, options))
        plain = _plain(given)
        doubled = (each.astype(float) if isinstance(each, np.ndarray) else each for each in plain)
        rest = {k: v for k, v in options.items() if k not in ("out", "dtype")}
        result = function(*plain, **{k: _plain(v) for k, v in options.items()})
        return watched(
            _show("dot", [], result, lambda: function(*doubled, **rest), function.__name__)
        )

    def __getitem__(self, at: Any) -> Any:
        return watched(super().__getitem__(at))

    def __setitem__(self, at: Any, value: Any) -> None:
        if isinstance(value, Watched) and value.dtype != self.dtype and self.dtype.kind in "iu":
            value = value.astype(self.dtype)
        super().__setitem__(at, value)

    def __iter__(self) -> Iterator[Any]:
        return iter([self[at] for at in range(len(self))])

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.item() if not self.ndim else _plain(self))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def astype(self, *given: Any, **options: Any) -> Any:
        result = _plain(self).astype(*given, **options)
        return watched(_show("astype", [self], result, lambda: result))

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other, out)


def watched(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(watched, value))
    if isinstance(value, np.integer):
        value = np.asarray(value)
    return (
        value.view(Watched) if type(value) is np.ndarray and value.dtype.kind in "biuf" else value
    )


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.view(np.ndarray) if isinstance(value, Watched) else value


def _show(kind: str, given: Any, result: Any, again: Callable[[], Any], name: str = "") -> Any:
    """Return the result, with whatever the watcher has put in its place."""
    is_whole = isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "iu"
    if not (is_whole and (watching := _watching.get())):
        return result
    see, places = watching
    key, place = places.here(name or kind)
    arguments, array = [np.asarray(_plain(each)) for each in given], np.asarray(result)
    if (other := shown(see, kind, key, place, arguments, array, again)) is not None:
        array[...] = other
    return array
