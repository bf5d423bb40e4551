"""Keeps an attention mask valid: some real positions, with all of the padding at one end."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensorfuzz_core.config.settings import InputConfig
from tensorfuzz_core.spec.arrays import Array, Arrays

MASK = "attention_mask"
BESIDE_TOKENS = (MASK, "token_type_ids")
"""A tokeniser makes these, which hold one value throughout for single texts of one length."""


class Mask(NamedTuple):
    pads_left: bool

    def nearest(self, values: Array) -> Array:
        """Return masks with as many real positions as these, and at least one."""
        is_real = np.arange(values.shape[1]) < np.count_nonzero(values, axis=1)[:, None].clip(1)
        return np.asarray(is_real[:, ::-1] if self.pads_left else is_real, values.dtype)


def masks_in(seeds: Arrays, mutated: Mapping[str, InputConfig]) -> dict[str, Mask]:
    """Leave out a mask that the seeds show to be of another sort, or that has its own `choices`."""
    found = {}
    for name in (each for each in seeds if each.endswith(MASK)):
        rows = [np.asarray(row)[None] for row in seeds[name]]
        if rows[0].ndim != 2 or (name in mutated and mutated[name].choices):
            continue
        for mask in (Mask(pads_left=True), Mask(pads_left=False)):
            if all(np.array_equal(mask.nearest(row), row) for row in rows):
                found[name] = mask
    return found
