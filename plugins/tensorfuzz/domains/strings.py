"""Columns of free text."""

from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np
from pydantic import PrivateAttr
from rapidfuzz.distance import Editops, Levenshtein

from tensorfuzz import Array, Column, ConfigError, InputConfig, Plugin, hookimpl
from tensorfuzz._edits import edits_between
from tensorfuzz.domains.keys import check_keys


class Strings(Plugin):
    """Holds text to its `alphabet`, its `max_length` and the edits that `max_change` allows."""

    _limits: dict[str, "_TextLimits"] = PrivateAttr(default_factory=dict)

    @hookimpl
    def check(self, name: str, seeds: Array, limits: InputConfig) -> None:
        if seeds.dtype.kind != "T":
            return
        check_keys(name, seeds, limits)
        if seeds.ndim != 1:
            raise ConfigError(
                f"{name!r} has shape {seeds.shape}. Text needs one string for each seed."
            )
        if limits.max_change is not None and limits.max_change % 1:
            raise ConfigError(
                f"inputs.{name}.max_change counts edits of text, so it must be whole."
            )
        for number, text in enumerate(seeds.tolist()):
            if limits.max_length and len(text) > limits.max_length:
                raise ConfigError(
                    f"Seed {number} for {name!r} has {len(text)} characters, and max_length is "
                    f"{limits.max_length}. Shorten it, or raise the limit."
                )
            if limits.alphabet and (others := sorted(set(text) - set(limits.alphabet))):
                raise ConfigError(
                    f"Seed {number} for {name!r} holds {others[0]!r}, which is not in the alphabet."
                )

    @hookimpl
    def constrain(
        self, name: str, seeds: Array, limits: InputConfig | None, column: Column, max_length: int
    ) -> Column | None:
        if limits is None or limits.choices or seeds.dtype.kind != "T":
            return None
        self._limits[name] = own = _TextLimits(seeds, limits, max_length)
        return replace(column, max_length=own.max_length)

    @hookimpl
    def project(self, name: str, values: Array, seed_ids: Array) -> Array | tuple[Array, Array]:
        limits = self._limits[name]
        nearest = limits.enforce(values, seed_ids)
        # The user's own `project` comes next, and may yet make a text valid.
        return nearest if limits.is_projected else (nearest, limits.allows(nearest, seed_ids))

    @hookimpl
    def contains(self, name: str, values: Array, seed_ids: Array) -> Array:
        return self._limits[name].allows(values, seed_ids)


class _TextLimits:
    def __init__(self, seeds: Array, config: InputConfig, models_limit: int) -> None:
        self._seeds: list[str] = seeds.tolist()
        self.max_length = config.max_length or max(1, models_limit, 2 * max(map(len, self._seeds)))
        self._alphabet = None if config.alphabet is None else frozenset(config.alphabet)
        self._max_edits = None if config.max_change is None else int(config.max_change)
        self.is_projected = config.project is not None

    def enforce(self, values: Array, seed_ids: Array) -> Array:
        """Return the nearest allowed text. A few rows may be left for `allows` to refuse."""
        pairs = zip(values.tolist(), seed_ids.tolist(), strict=True)
        return np.array([self._repair(text, self._seeds[seed]) for text, seed in pairs], "T")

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
            edits: list[Any] = edits_between(seed, text).as_list()
            start = crc32(text.encode()) % (most + 1)
            kept = Editops(
                [*edits[:start], *edits[start + len(edits) - most :]], len(seed), len(text)
            )
            text = kept.apply(seed, text)[: self.max_length]
        return text.rstrip("\0")  # NumPy's files cannot hold one at the end.
