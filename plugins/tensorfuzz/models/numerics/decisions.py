"""Says how far each decision was from its other branches, in any framework."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from tensorfuzz import Decision
from tensorfuzz.models.numerics.decision_log import MOST_ELEMENTS, DecisionLog, Tensors

_CANCELLATION = "cancellation"
# Margins of a larger tensor would cost as much as the model does.
_WIDEST, _MOST_CHOICES, _WHOLE_NUMBERS = 2**16, 1024, 32
_TINY, _HUGE, _ROUNDING = 1e-30, 1e30, 2.0**-24
_CLIPPED = ("clipped", "left as it was")
# These only hand on the margins of their arguments.
CARRIERS = ("negate", "product", "least", "most", "total", "move", "cast")
GIVE_MARGINS = ("compare", "both", "either", "every", "some")


@dataclass(kw_only=True)
class Use:
    """One operation as it ran, on something that an input affects."""

    role: str
    site: Callable[[], str]
    arguments: Sequence[Any]
    """Tensors, numbers, or None for one left out. A condition or a clipped value comes first."""
    results: Sequence[Any]
    """An operation that chooses gives its indices last."""
    margins: Sequence[Any]
    """For each argument, or None."""
    axis: int | tuple[int, ...] | None = None
    redo: Callable[[Any], Any] | None = None
    """Does the same to another first argument."""


def with_cancellation(watch: Collection[str], precision: str | None) -> frozenset[str]:
    """A float64 copy is there to show lost digits, so it leads the search to where they go."""
    return frozenset(
        [*watch, *[_CANCELLATION] * (precision == "float64" and "activations" in watch)]
    )


def matters(role: str | None, watch: Collection[str]) -> bool:
    """Tell whether a role has anything to report, even with no margin among its arguments."""
    if role in ("add", "distance", "total"):
        return _CANCELLATION in watch
    if role == "activation":
        return "activations" in watch
    return role is not None and role not in CARRIERS and "decisions" in watch


def is_whole(tensor: Any) -> bool:
    return "int" in str(getattr(tensor, "dtype", type(tensor).__name__))


def _is_truth(tensor: Any) -> bool:
    return "bool" in str(getattr(tensor, "dtype", type(tensor).__name__))


@cache
def _numbers(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


class Decider:
    """Each role is a method, which returns the margin of the result if that has one."""

    def __init__(self, tensors: Tensors, watch: Collection[str]) -> None:
        self._tensors, self._lib, self._real = tensors, tensors.library, tensors.real
        self._watch, self.log = watch, DecisionLog(tensors)

    def see(self, use: Use) -> Any:
        shaped = [each for each in (*use.arguments, *use.results) if hasattr(each, "shape")]
        if not shaped or any(0 in tuple(each.shape) for each in shaped):
            return None
        if use.role in ("activation", "clip", "larger") and "activations" in self._watch:
            self._stretch(use)
        if use.role == "activation" or max(map(self._tensors.width, shaped)) > _WIDEST:
            return None
        return getattr(self, f"_{use.role}")(use)

    def _signed(self, truth: Any, gap: Any) -> Any:
        lib = self._lib
        gap = lib.where(gap < _HUGE, gap, _HUGE) + _TINY  # NaN is far from everything.
        return self._tensors.signed(truth, gap)

    def _margin(self, use: Use, at: int) -> Any:
        """A truth value that came from nowhere known, or has changed since, is 1 from the other."""
        value, margin = self._real(use.arguments[at]), use.margins[at]
        plain = self._lib.where(value != 0, 1.0, -1.0)
        return plain if margin is None else self._lib.where(margin * plain > 0, margin, plain)

    def _noted(self, use: Use, margin: Any) -> Any:
        if margin is not None:
            self.log.sides(use.site(), margin)
        return margin

    def _compare(self, use: Use) -> Any:
        if (
            len(use.arguments) < 2
            or not _is_truth(use.results[0])
            or not hasattr(use.results[0], "shape")
        ):
            return None
        left, right = use.arguments[:2]
        gap = abs(self._real(left) - self._real(right)) + 0.5 * (is_whole(left) and is_whole(right))
        for margin in (each for each in use.margins[:2] if each is not None):
            gap = gap + abs(margin) / (1 + abs(margin))  # A count of truths moves only in steps.
        return self._noted(use, self._signed(use.results[0], gap))

    def _joined(self, left: Any, right: Any) -> Any:
        """A conjunction is as far from true as its false parts are, together."""
        lib = self._lib
        lacking = lib.where(left < 0, left, 0.0) + lib.where(right < 0, right, 0.0)
        return lib.where(lacking < 0, lacking, lib.where(left < right, left, right))

    def _reduced(self, use: Use, sign: int) -> Any:
        lib, margin = self._lib, sign * self._margin(use, 0)
        axis = tuple(range(len(margin.shape))) if use.axis is None else use.axis
        lacking = lib.sum(lib.where(margin < 0, margin, 0.0), axis=axis)
        whole = sign * lib.where(lacking < 0, lacking, lib.amin(margin, axis=axis))
        return self._tensors.shaped(whole, use.results[0])

    def _both(self, use: Use, sign: int = 1) -> Any:
        if not _is_truth(use.results[0]):
            return None
        pair = (sign * self._margin(use, at) for at in (0, 1))
        return self._noted(use, sign * self._joined(*pair))

    def _either(self, use: Use) -> Any:
        return self._both(use, -1)

    def _every(self, use: Use) -> Any:
        return self._noted(use, self._reduced(use, 1))

    def _some(self, use: Use) -> Any:
        return self._noted(use, self._reduced(use, -1))

    def _negate(self, use: Use) -> Any:
        return -use.margins[0] if use.margins[0] is not None and _is_truth(use.results[0]) else None

    def _product(self, use: Use) -> Any:
        if len(use.margins) != 2 or any(each is None for each in use.margins):
            return None
        return self._noted(use, self._joined(self._margin(use, 0), self._margin(use, 1)))

    def _least(self, use: Use) -> Any:
        return None if use.margins[0] is None else self._every(use)

    def _most(self, use: Use) -> Any:
        return None if use.margins[0] is None else self._some(use)

    def _total(self, use: Use) -> Any:
        return self._distance(use) if use.margins[0] is None else self._reduced(use, -1)

    def _move(self, use: Use) -> Any:
        if (margin := use.margins[0]) is None or not hasattr(use.results[0], "shape"):
            return None
        return use.redo(margin) if use.redo else self._tensors.shaped(margin, use.results[0])

    def _cast(self, use: Use) -> Any:
        if (
            "float" in str(use.arguments[0].dtype)
            and is_whole(use.results[0])
            and use.margins[0] is None
        ):
            self._whole(use)
        return use.margins[0]

    def _branch(self, use: Use) -> None:
        if use.margins[0] is None and _is_truth(use.arguments[0]):  # Else it has been noted.
            self._noted(use, self._margin(use, 0))

    def _clip(self, use: Use) -> None:
        value = self._real(use.arguments[0])
        for bound, sign, end in zip(use.arguments[1:], (1, -1), ("lower", "upper"), strict=False):
            if bound is not None:
                excess = sign * (self._real(bound) - value)
                self.log.sides(
                    f"{use.site()}, {end}", self._signed(excess > 0, abs(excess)), _CLIPPED
                )

    def _larger(self, use: Use, sign: int = 1) -> Any:
        if len(use.results) == 2:
            return self._largest(use, sign)
        if len(use.arguments) != 2:
            return (self._most if sign > 0 else self._least)(use)
        excess = sign * (self._real(use.arguments[1]) - self._real(use.arguments[0]))
        names = ("the second argument", "the first argument")
        self.log.sides(use.site(), self._signed(excess > 0, abs(excess)), names)
        return None

    def _smaller(self, use: Use) -> Any:
        return self._larger(use, -1)

    def _largest(self, use: Use, sign: int = 1) -> None:
        lib, scores, chosen = (
            self._lib,
            sign * self._real(use.arguments[0]),
            self._real(use.results[-1]),
        )
        if not isinstance(use.axis, int):
            scores, chosen = lib.reshape(scores, (-1,)), lib.reshape(chosen, (-1,))
        elif len(scores.shape):
            has_axis = len(chosen.shape) == len(scores.shape)
            scores = lib.moveaxis(scores, use.axis, -1)
            chosen = lib.moveaxis(chosen, use.axis, -1) if has_axis else chosen[..., None]
        if not 1 < (count := (scores.shape or [0])[-1] or 0) <= _MOST_CHOICES:
            return
        # By the indices, since scores that tie are not all chosen.
        taken = lib.amin(abs(chosen[..., None] - self._real(list(range(count)))), axis=-2) == 0
        worst = lib.amin(lib.where(taken, scores, math.inf), axis=-1)[..., None]
        distances = lib.where(taken, 0.0, abs(worst - scores) + _TINY)
        self.log.nearest(
            use.site(), Decision(distances=distances, names=_numbers(count), kind="choice")
        )

    def _smallest(self, use: Use) -> None:
        self._largest(use, -1)

    def _bin(self, use: Use) -> None:
        lib, value, ends = (
            self._lib,
            self._real(use.arguments[0])[..., None],
            self._real(use.arguments[1]),
        )
        if len(ends.shape) != 1 or (count := ends.shape[0] + 1) > _MOST_CHOICES:
            return
        far = self._real([_HUGE])
        below, above = (
            lib.concatenate([-far, ends], axis=0) - value,
            value - lib.concatenate([ends, far], axis=0),
        )
        taken = self._real(use.results[0])[..., None] == self._real(list(range(count)))
        distances = lib.where(taken, 0.0, abs(lib.where(below > above, below, above)) + _TINY)
        self.log.nearest(
            use.site(), Decision(distances=distances, names=_numbers(count), kind="choice")
        )

    def _whole(self, use: Use) -> None:
        """A number that is made whole often goes on to pick from a table."""
        value, result = (self._real(each)[..., None] for each in (use.arguments[0], use.results[0]))
        if self._tensors.width(value) <= MOST_ELEMENTS:
            numbers = self._real(list(range(_WHOLE_NUMBERS)))
            distances = self._lib.where(result == numbers, 0.0, abs(value - numbers) + _TINY)
            self.log.nearest(use.site(), Decision(distances=distances, kind="choice"))

    def _stretch(self, use: Use) -> None:
        lib, value = self._lib, use.arguments[0]
        if (
            "float" in str(getattr(value, "dtype", ""))
            and (rows := self._tensors.by_row(value)) is not None
        ):
            ends = self._real(lib.stack([lib.amax(rows, axis=1), -lib.amin(rows, axis=1)], axis=1))
            distances = lib.where(ends > 0, 1 / lib.where(ends > 0, ends, 1.0) + _TINY, math.inf)
            self.log.record(
                f"{use.site()}, its argument", Decision(distances=distances, kind="activation")
            )

    def _add(self, use: Use) -> None:
        if (
            _CANCELLATION in self._watch
            and len(use.arguments) > 1
            and "float" in str(use.results[0].dtype)
        ):
            terms = abs(self._real(use.arguments[0])) + abs(self._real(use.arguments[1]))
            self._cancelled(use, abs(self._real(use.results[0])), terms)

    def _distance(self, use: Use) -> None:
        """Its terms are out of sight, but they are about as large as its argument."""
        if _CANCELLATION in self._watch and "float" in str(use.results[0].dtype):
            terms, result = (
                self._tensors.by_row(abs(self._real(each)))
                for each in (use.arguments[0], use.results[0])
            )
            if terms is not None and result is not None:
                self._cancelled(use, result, self._lib.amax(terms, axis=1)[:, None])

    def _cancelled(self, use: Use, result: Any, terms: Any) -> None:
        """One distance leads to the fewest digits left, and the other to large terms as well."""
        lib, terms = self._lib, terms + _ROUNDING
        left = result / terms + _ROUNDING
        both = [lib.where(result > 0, each, math.inf) for each in (left, left / terms + _TINY)]
        decision = Decision(distances=lib.stack(both, axis=-1), kind="edge")
        self.log.nearest(f"{use.site()}, cancellation", decision)
