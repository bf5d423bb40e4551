"""Says what an operation was given and what it made, with a hint for the well-known faults."""

from collections.abc import Sequence

import numpy as np

from tensorfuzz import Array
from tensorfuzz.models.numerics.sites import Site

_LONGEST_CODE = 120
_ROUNDING = "Rounding can carry a value just past the edge, so clip the argument."
_DIVISOR = "Keep the divisor away from 0, with an epsilon that its type can hold."
_HINTS = {
    "log": "Clip the argument above 0. For a probability, work from the logits instead, with "
    "log_softmax or a loss that takes logits.",
    "exp": "Subtract the maximum first, as softmax and logsumexp do, or clip the argument.",
    "sqrt": _ROUNDING,
    "acos": _ROUNDING,
    "rsqrt": "Add an epsilon that the type can hold, and clip the argument above 0.",
    "div": _DIVISOR,
    "reciprocal": _DIVISOR,
    "pow": "A fractional power needs a base of 0 or more, and a negative one a base that is not 0.",
    "softmax": "A row with every entry masked has no softmax. Leave one entry open, or mask with "
    "a large finite number.",
}
_BACKWARD = (
    "Roots, norms and angles have no finite gradient at 0, even in a branch that `where` drops. "
    "Add an epsilon to the argument."
)


def made(
    kind: str, site: Site, arguments: Sequence[Array], result: Array, masks: list[Site]
) -> str:
    given = " and ".join(map(_values, arguments[:3]))
    noun = "arguments" if arguments[1:] else "argument"
    text = f"{site.title} gives {_number(result)}" + (f" for the {noun} {given}" if given else "")
    source = f" The infinity comes from {masks[0].place}." if masks else ""
    hint = _hint(kind, site, arguments, result)
    return f"{_located(text, site)}{source}" + (f" Hint: {hint}" if hint else "")


def rewritten(site: Site, arguments: Sequence[Array], result: Array) -> str:
    text = (
        f"{site.title} gives {_number(result)} once TensorFlow's optimiser has rewritten the "
        f"graph. As written, it is given {' and '.join(map(_number, arguments))}"
    )
    hint = "The optimiser merges constants, which can round an epsilon away. Clip instead."
    return f"{_located(text, site)} Hint: {hint}"


def stored(site: Site, value: Array) -> str:
    return _located(f"{site.title} reads a constant or weight that is {_number(value)}", site)


def _located(text: str, site: Site) -> str:
    if site.line is None:
        return f"{text}."
    code = site.line.code[:_LONGEST_CODE]
    return f"{text}, at {site.line}" + (f": `{code}`." if code else ".")


def _number(value: Array) -> str:
    if np.isnan(value):
        return "NaN"
    # The shortest digits that tell it from its neighbours: 1.0000001 must not read as 1.
    return str(value + 0).removesuffix(".0")


def _values(array: Array) -> str:
    if array.size == 1:
        return _number(array.ravel()[0])
    sizes = np.abs(array) if array.dtype.kind == "c" else array
    low, high = (
        np.fmin.reduce(sizes, None, initial=np.inf),
        np.fmax.reduce(sizes, None, initial=-np.inf),
    )
    return f"[{low:.4g} to {high:.4g}]"


def _hint(kind: str, site: Site, arguments: Sequence[Array], result: Array) -> str | None:
    if site.backward:
        return _BACKWARD
    at_zero = any(each.size == 1 and each == 0 for each in arguments)
    if result.dtype == np.float16 and np.isinf(result) and not at_zero:
        return "float16 ends at 65,504. Keep this step in float32, or scale its argument first."
    return _HINTS.get(kind)
