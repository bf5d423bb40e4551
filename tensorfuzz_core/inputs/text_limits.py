"""The values that one column of text may take."""

from zlib import crc32

import numpy as np
from rapidfuzz.distance import Levenshtein

from tensorfuzz_core.config.settings import InputConfig
from tensorfuzz_core.spec.arrays import TEXT, Array


def apply_edits(seed: str, text: str, edits: list[tuple[str, int, int]]) -> str:
    """Apply to the seed only some of the edits that turn it into `text`."""
    parts, done = [], 0
    for kind, at, source in edits:
        parts += [seed[done:at], "" if kind == "delete" else text[source]]
        done = at + (kind != "insert")
    return "".join([*parts, seed[done:]])


def edits_between(seed: str, text: str) -> list[tuple[str, int, int]]:
    return [(each.tag, each.src_pos, each.dest_pos) for each in Levenshtein.editops(seed, text)]


class TextLimits:
    def __init__(self, seeds: Array, config: InputConfig, models_limit: int) -> None:
        self._seeds: list[str] = seeds.tolist()
        self.max_length = config.max_length or max(1, models_limit, 2 * max(map(len, self._seeds)))
        self._alphabet = None if config.alphabet is None else frozenset(config.alphabet)
        self._max_edits = None if config.max_change is None else int(config.max_change)

    def enforce(self, values: Array, seed_ids: Array) -> Array:
        """Return the nearest allowed text. A few rows may be left for `allows` to refuse."""
        pairs = zip(values.tolist(), seed_ids.tolist(), strict=True)
        return np.array([self._repair(text, self._seeds[seed]) for text, seed in pairs], TEXT)

    def allows(self, values: Array, seed_ids: Array) -> Array:
        pairs = zip(values.tolist(), seed_ids.tolist(), strict=True)
        return np.array([self._is_valid(text, self._seeds[i]) for text, i in pairs], bool)

    def _is_valid(self, text: str, seed: str) -> bool:
        return (
            len(text) <= self.max_length
            and not text.endswith("\0")
            and (self._alphabet is None or self._alphabet.issuperset(text))
            and not self._is_too_far(text, seed)
        )

    def _is_too_far(self, text: str, seed: str) -> bool:
        most = self._max_edits
        return most is not None and Levenshtein.distance(seed, text, score_cutoff=most) > most

    def _repair(self, text: str, seed: str) -> str:
        if self._alphabet is not None and not self._alphabet.issuperset(text):
            text = "".join(filter(self._alphabet.__contains__, text))
        text = text[: self.max_length]
        if (most := self._max_edits) and self._is_too_far(text, seed):
            # Undo a run of edits. Which one varies with the text, so that new ones can get in.
            edits = edits_between(seed, text)
            start = crc32(text.encode()) % (most + 1)
            kept = edits[:start] + edits[start + len(edits) - most :]
            text = apply_edits(seed, text, kept)[: self.max_length]
        return text.rstrip("\0")  # NumPy's files cannot hold one at the end.
