"""Says why a model that raises on every seed may do so, and what to change."""

import re
import traceback
from pathlib import Path

from tensorfuzz import Arrays, Plugin, hookimpl
from tensorfuzz.engine import summarize

# By what the error's type and message hold. The first that fits is given.
_ADVICE = {
    r"MemoryError|out of memory|\bOOM\b|allocate": "It ran out of memory. Lower batch_size.",
    r"^(Import|ModuleNotFound|Name|FileNotFound|Permission|Connection\w*|OS)Error": (
        "That points to its own code or its surroundings, and not to the seeds."
    ),
    r"numpy\.ndarray": (
        "It seems to expect a framework's tensors, and a plain function is given NumPy arrays. "
        "Convert them in it, or choose that framework's back end with {key}.use."
    ),
    r"out of range|out of (data )?bounds|is not in \[": (
        "A value is probably too large to be an index. Check the seeds, and inputs.NAME.range."
    ),
    r"dtype|data type|scalar type|\bcast|\bufunc": (
        "The seeds' type is the likely cause. Convert them, or set {key}.preprocess."
    ),
    r"shape|dimension|\bsize|\brank|\baxis|broadcast|channels|indices": (
        "The seeds' shape is the likely cause. Reshape them, or set {key}.channels or "
        "{key}.preprocess. If it takes one example with no batch axis, set {key}.batched = false."
    ),
    "": "Call it yourself on one seed, as a batch of one row, to see the whole error.",
}


class Advice(Plugin):
    """Says what to change when a model raises on every seed, going by the error's words."""

    @hookimpl
    def advise(self, error: BaseException, inputs: Arrays, key: str) -> str:
        seen, frames = summarize(error), traceback.extract_tb(error.__traceback__)
        place = f" (at {Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
        advice = next(text for pattern, text in _ADVICE.items() if re.search(pattern, seen))
        given = " and ".join(
            f"{name!r} as {'text' if c.dtype.kind == 'T' else c.dtype} rows of shape {c.shape[1:]}"
            for name, c in inputs.items()
        )
        return f"{seen}{place}. It was given {given}. {advice.format(key=key)}"
