"""The edits between two texts, in time that is linear in their length."""

from itertools import pairwise
from typing import Any

from rapidfuzz.distance import Editops, Levenshtein, Postfix, Prefix

# Finding the fewest edits takes the length times their number, or times the shorter length.
_MOST_EXACT = 2048


def edits_between(seed: str, text: str) -> Editops:
    """Return the fewest, unless the texts are both long and far apart. Then there may be more."""
    if min(len(seed), len(text)) <= _MOST_EXACT:
        return Levenshtein.editops(seed, text)
    if (count := Levenshtein.distance(seed, text, score_cutoff=_MOST_EXACT)) <= _MOST_EXACT:
        return Levenshtein.editops(seed, text, score_hint=count)
    start = Prefix.similarity(seed, text)
    end = Postfix.similarity(seed[start:], text[start:])
    cuts = range(start, min(len(seed), len(text)) - end, _MOST_EXACT) or [start]
    ends = [*((at, at) for at in cuts), (len(seed) - end, len(text) - end)]
    edits: list[Any] = [
        (edit.tag, at + edit.src_pos, at + edit.dest_pos)
        for (at, _), (seed_end, text_end) in pairwise(ends)
        for edit in Levenshtein.editops(seed[at:seed_end], text[at:text_end])
    ]
    return Editops(edits, len(seed), len(text))
