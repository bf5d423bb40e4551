"""Where a NaN or infinity began. Every account of one is made from these facts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tensorfuzz import Array
from tensorfuzz.models.numerics.hints import Facts, Hint
from tensorfuzz.models.numerics.sites import Site

_LONGEST_CODE = 120
_OVERFLOW = "float16 ends at 65,504. Keep this step in float32, or scale its argument first."
_REWRITTEN = "The optimiser merges constants, which can round an epsilon away. Clip instead."


@dataclass(frozen=True, eq=False)
class Origin:
    site: Site
    result: Array
    """One element."""
    arguments: Sequence[Array] = ()
    how: Literal["made", "stored", "rewritten"] = "made"
    hint: Hint | None = None
    masks: Sequence[Site] = ()
    """Where the infinities among its arguments come from."""
    in_gradient: bool = False
    differentiated: str | None = None
    """The operation of the forward pass, if it is known. `arguments` and `hint` are then its."""

    @property
    def is_mask(self) -> bool:
        """An infinite constant, which is to blame only if nothing else is."""
        return self.how == "stored" and not np.isnan(self.result)

    def __str__(self) -> str:
        site, text = self.site, f"{self._subject()} {self._what_happens()}"
        if line := site.caller or site.line:
            text += f", at {line}"
            if line.code:
                text += f": `{line.code[:_LONGEST_CODE]}`"
        if inner := [*filter(None, [site.caller and site.line, site.framework_line])]:
            code = inner[-1].code[:_LONGEST_CODE]
            text += f" (inside, at {' and '.join(map(str, inner))}{code and f': `{code}`'})"
        text += "."
        if self.masks:
            text += f" The infinity comes from {self.masks[0].place}."
        if hint := self._hint():
            text += f" Hint: {hint}"
        return text

    def _subject(self) -> str:
        site = replace(self.site, backward=False)
        if self.how == "stored" and site.operation == "lift_fresh":  # PyTorch's name for a literal.
            site = replace(site, operation="The code")
        if self.differentiated:
            named = replace(site, operation=self.differentiated, path_tells=False, node=None)
            return f"The gradient of {named.title}" + (f" ({site.node})" if site.node else "")
        is_backward = self.in_gradient or self.site.backward
        return f"In the gradient, {site.title}" if is_backward else site.title

    def _what_happens(self) -> str:
        result = _number(self.result)
        given = " and ".join(map(_values, self.arguments[:3]))
        if self.how == "stored":
            return f"reads a constant or weight that is {result}"
        if self.how == "rewritten":
            return (
                f"gives {result} once TensorFlow's optimiser has rewritten the graph. "
                f"As written, it is given {given}"
            )
        arguments = "arguments" if len(self.arguments) > 1 else "argument"
        outcome = f"gives {result}"
        if self.differentiated:  # The result is only a part of the gradient, so it has no sign.
            outcome = "is NaN" if np.isnan(self.result) else "is infinite"
        return f"{outcome} for the {arguments} {given}" if given else outcome

    def _hint(self) -> str | None:
        if self.how != "made":
            return _REWRITTEN if self.how == "rewritten" else None
        at_zero = any(each.size == 1 and each == 0 for each in self.arguments)
        overflowed = self.result.dtype == np.float16 and np.isinf(self.result) and not at_zero
        if overflowed:
            return _OVERFLOW
        # Advice on a step inside a gradient is of no use, since the user did not write that step.
        if not self.hint or ((self.in_gradient or self.site.backward) and not self.differentiated):
            return None
        return self.hint(Facts(self.arguments, self.result, bool(self.differentiated)))


def _number(value: Array) -> str:
    if np.isnan(value):
        return "NaN"
    # The shortest digits that tell it from its neighbours: 1.0000001 must not read as 1.
    return str(value + 0).removesuffix(".0")


def _values(array: Array) -> str:
    if array.size == 1:
        return _number(array.ravel()[0])
    sizes = np.abs(array) if array.dtype.kind == "c" else array
    low = np.fmin.reduce(sizes, None, initial=np.inf)
    high = np.fmax.reduce(sizes, None, initial=-np.inf)
    if low == high and np.isfinite(sizes).all():
        return f"[all {_number(low)}]"
    return f"[{low:.4g} to {high:.4g}]"
