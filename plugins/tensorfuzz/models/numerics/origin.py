"""Where a NaN or infinity began. Every account of one is made from these facts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tensorfuzz import Array
from tensorfuzz.models.numerics.sites import Site

_LONGEST_CODE = 120
_BACKWARD = (
    "Roots, norms and angles have no finite gradient at 0, even in a branch that `where` drops. "
    "Add an epsilon to the argument."
)
_OVERFLOW = "float16 ends at 65,504. Keep this step in float32, or scale its argument first."
_REWRITTEN = "The optimiser merges constants, which can round an epsilon away. Clip instead."


@dataclass(frozen=True, eq=False)
class Origin:
    site: Site
    result: Array
    """One element."""
    arguments: Sequence[Array] = ()
    how: Literal["made", "stored", "rewritten"] = "made"
    hint: str | None = None
    """The operation's usual one."""
    masks: Sequence[Site] = ()
    """Where the infinities among its arguments come from."""

    @property
    def is_mask(self) -> bool:
        """An infinite constant, which is to blame only if nothing else is."""
        return self.how == "stored" and not np.isnan(self.result)

    def __str__(self) -> str:
        site = self.site
        title = site.title if site.node or not site.backward else f"T{site.title[1:]}"
        text = f"{title} {self._what_happens()}"
        if line := site.caller or site.line:
            text += f", at {line}"
            if line.code:
                text += f": `{line.code[:_LONGEST_CODE]}`"
        if site.caller:
            text += f" (inside, at {site.line})"
        text += "."
        if self.masks:
            text += f" The infinity comes from {self.masks[0].place}."
        if hint := self._hint():
            text += f" Hint: {hint}"
        return text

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
        return f"gives {result} for the {arguments} {given}" if given else f"gives {result}"

    def _hint(self) -> str | None:
        if self.how != "made":
            return _REWRITTEN if self.how == "rewritten" else None
        at_zero = any(each.size == 1 and each == 0 for each in self.arguments)
        overflowed = self.result.dtype == np.float16 and np.isinf(self.result) and not at_zero
        return _BACKWARD if self.site.backward else _OVERFLOW if overflowed else self.hint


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
    return f"[{low:.4g} to {high:.4g}]"
