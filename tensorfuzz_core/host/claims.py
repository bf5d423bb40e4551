"""An entry point's name can claim a source of models or seeds, so nothing is imported to ask."""

import re
from typing import NamedTuple

# Each form of claim, and the option that is given the source unless the claim names another.
_FORMS = {
    "suffix": (r"\.\S+", "path"),
    "folder": (r"\*/\S+", "path"),
    "scheme": (r"\S+://", "name"),
    "object": (r"<\S+>", "model"),
}


class Claim(NamedTuple):
    name: str
    """The entry point's whole name, as in "<frames.Table> as data rank 1"."""
    form: str
    pattern: str
    option: str
    rank: int
    """Where several claims fit, the highest wins."""


def claim_in(name: str) -> Claim | None:
    for form, (pattern, option) in _FORMS.items():
        if found := re.fullmatch(rf"({pattern})(?: as (\w+))?(?: rank (-?\d+))?", name):
            return Claim(name, form, found[1], found[2] or option, int(found[3] or 0))
    return None
