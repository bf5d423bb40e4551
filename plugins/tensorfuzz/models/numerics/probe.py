"""What the user's rewritten code calls. Each method does what the code did, and takes a note."""

import numbers
import operator
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from tensorfuzz import Decision
from tensorfuzz.models.numerics.decisions import Decider, Use
from tensorfuzz.models.numerics.operations import find

_ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "In": lambda item, group: item in group,
    "NotIn": lambda item, group: item not in group,
}
_TINY, _HUGE = 1e-30, 1e30
_MOST_NOTES, _MOST_MEMBERS, _LONGEST_TEXT = 2**18, 32, 1000
_NUMBERS = (float, int, np.floating, np.integer)


class Probe(threading.local):
    """It takes notes only in the thread that has given it a decider."""

    decider: Decider | None = None
    floats_only = False
    """A module's code asks much about sizes and settings, which no input changes."""
    right: Any = None
    failure: Exception | None = None
    margins: dict[int, tuple[Any, Any]]
    """By id: an array of truth values, kept so that the id stays its own, and its margin."""

    def mark(self, site: str) -> bool:
        self._note(site, None)
        return True

    def enter(self, site: str, /, *given: Any) -> None:
        """In a batch of one, any call might be that row's turn. Not so one that gets the batch."""
        if self.decider is None:
            return
        log = self.decider.log
        passes_batch = any(isinstance(a, np.ndarray) and a.shape[:1] == (1,) for a in given)
        if log.count > 1 or not log.loose or (given and not passes_batch):
            self.mark(site)

    def compare(self, site: str, order: str, left: Any, right: Any) -> Any:
        result = _ORDERS[order](left, right)
        if self.decider is None:
            pass
        elif isinstance(result, np.ndarray):
            self._see(site, "compare", [left, right], result)
        elif isinstance(result, bool | np.bool_) and (
            not self.floats_only or isinstance(left, float) or isinstance(right, float)
        ):
            gap = _gap(left, right) if "In" not in order else _gap_within(left, right)
            gap = gap + _TINY if gap < _HUGE else _HUGE
            self._note(site, gap if result else -gap, left, right)
        self.right = right
        return result

    def test(self, site: str, value: Any) -> bool:
        truth = bool(value)
        if not self.floats_only:
            self._note(site, 1.0 if truth else -1.0, value)
        return truth

    def operate(self, site: str, name: str, *operands: Any) -> Any:
        if role := find("numpy", name).decision:
            margins = list(map(self._margin, operands))  # Before one is changed in place.
            before = (
                operands[0].copy()
                if name in ("iand", "ior") and margins[0] is not None
                else operands[0]
            )
            result = getattr(operator, name)(*operands)
            self._see(site, role, [before, *operands[1:]], result, margins)
            return result
        if (
            isinstance(operands[0], _NUMBERS)
            and isinstance(operands[1], _NUMBERS)
            and not self.floats_only
        ):
            self._note(
                site, Decision(distances=np.array([_gap(operands[1], 0)]), kind="edge"), *operands
            )
        return getattr(operator, name)(*operands)

    def watching(self, site: str, name: str, function: Any) -> Any:
        if (function is max or function is min) and not self.floats_only:
            return partial(self._extreme, site, function)
        is_numpys = (
            isinstance(getattr(function, "__self__", None), np.ndarray)
            or getattr(np, name, None) is function
        )
        return partial(self._call, site, name, function) if is_numpys and self.decider else function

    def _extreme(self, site: str, function: Any, /, *given: Any, **options: Any) -> Any:
        result = function(*given, **options)
        if len(given) > 1 and not options and all(isinstance(each, _NUMBERS) for each in given):
            winner = next((at for at, each in enumerate(given) if each is result), 0)
            gaps = [(at != winner) * (_gap(each, result) + _TINY) for at, each in enumerate(given)]
            names = [f"argument {at + 1}" for at in range(len(given))]
            self._note(site, Decision(distances=np.array(gaps), names=names, kind="choice"), *given)
        return result

    def _call(self, site: str, name: str, function: Any, /, *given: Any, **options: Any) -> Any:
        result, owner = function(*given, **options), getattr(function, "__self__", None)
        arguments = [owner, *given] if isinstance(owner, np.ndarray) else list(given)
        role, axis = find("numpy", name).decision or "bin", options.get("axis")
        if name in ("max", "min"):  # Unlike other frameworks' functions, these take no pair.
            role = "most" if name == "max" else "least"
        if role in ("every", "some", "least", "most", "total", "largest", "smallest"):
            arguments, axis = arguments[:1], arguments[1] if arguments[1:] else axis
        elif role == "clip":
            ends = [options.get(end, options.get(f"a_{end}")) for end in ("min", "max")]
            arguments += ends[len(arguments) - 1 :]
        elif role in ("move", "cast", "whole"):
            arguments = arguments[:1]
        if arguments and "out" not in options:
            self._see(
                site,
                role,
                arguments[1::-1] if name == "searchsorted" else arguments,
                result,
                axis=axis,
            )
        return result

    def _margin(self, value: Any) -> Any:
        return self.margins.get(id(value), (None, None))[1] if self.decider else None

    def _see(
        self,
        site: str,
        role: str,
        arguments: Sequence[Any],
        result: Any,
        margins: Sequence[Any] = (),
        axis: Any = None,
    ) -> None:
        if self.decider and isinstance(result, np.ndarray | np.generic):
            try:
                self._decide(self.decider, site, role, arguments, result, margins, axis)
            except Exception as error:  # The user's code might catch it, and go another way.
                self.failure = error

    def _decide(
        self,
        decider: Decider,
        site: str,
        role: str,
        arguments: Sequence[Any],
        result: Any,
        margins: Sequence[Any],
        axis: Any,
    ) -> None:
        arrays = [each if each is None else np.asarray(each) for each in arguments]
        if any(each is not None and each.dtype.kind not in "biuf" for each in [*arrays, result]):
            return
        margins = margins or list(map(self._margin, arguments))
        use = Use(
            role=role,
            site=lambda: site,
            arguments=arrays,
            results=[result],
            margins=margins,
            axis=axis,
        )
        with np.errstate(all="ignore"):
            margin = decider.see(use)
        if margin is not None and isinstance(result, np.ndarray):
            self.margins[id(result)] = result, margin

    def _note(self, site: str, event: Any, *values: Any) -> None:
        if self.decider and len(loose := self.decider.log.loose) < _MOST_NOTES:
            loose.append((site, event))
            if (
                values
                and not self.floats_only
                and not any(isinstance(each, np.generic | np.ndarray) for each in values)
            ):
                self.decider.log.plain.add(site)


def _gap(left: Any, right: Any) -> float:
    if isinstance(left, _NUMBERS) and isinstance(right, _NUMBERS):
        try:
            gap = abs(float(left) - float(right))
        except OverflowError:
            return _HUGE
        return gap + 0.5 * (
            isinstance(left, numbers.Integral) and isinstance(right, numbers.Integral) and gap > 0
        )
    if isinstance(left, str) and isinstance(right, str):
        return float(Levenshtein.distance(left[:_LONGEST_TEXT], right[:_LONGEST_TEXT])) or 1
    return 1


def _gap_within(item: Any, group: Any) -> float:
    if isinstance(item, str) and isinstance(group, str):
        return 1.01 - fuzz.partial_ratio(item[:_LONGEST_TEXT], group[:_LONGEST_TEXT]) / 100
    if type(group) in (list, tuple, set, frozenset, dict) and len(group) <= _MOST_MEMBERS:
        return min((_gap(item, each) for each in group), default=1) or 1
    return 1
