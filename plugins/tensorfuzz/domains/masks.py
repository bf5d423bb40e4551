"""Keeps an attention mask valid: some real positions, with all of the padding at one end."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Column, InputConfig, Plugin, hookimpl
from tensorfuzz._text import ATTENTION_MASK

# A tokeniser makes these, which hold one value throughout for single texts of one length.
_BESIDE_TOKENS = (ATTENTION_MASK, "token_type_ids")


class AttentionMask(Plugin):
    """Keeps a column named `attention_mask` a mask, padded at the end where its seeds are."""

    _pads_left: dict[str, bool] = PrivateAttr(default_factory=dict)

    @hookimpl
    def select(
        self,
        chosen: Mapping[str, InputConfig],
        seeds: Arrays,
        suggested: Mapping[str, Mapping[str, Any]],
    ) -> Mapping[str, InputConfig]:
        """Leave out what a tokeniser made, if nothing shows what other values it could have."""

        def is_constant(name: str) -> bool:
            limits = [dict(chosen[name]), suggested.get(name, {})]
            has_values = any(
                each.get(key) is not None for each in limits for key in ("range", "choices")
            )
            return not has_values and bool((seeds[name] == seeds[name].flat[0]).all())

        constant = [name for name in chosen if name in _BESIDE_TOKENS and is_constant(name)]
        return {name: each for name, each in chosen.items() if name not in constant} or chosen

    @hookimpl
    def constrain(
        self, name: str, rows: Array, limits: InputConfig | None, column: Column
    ) -> Column | None:
        """Leave a mask alone if it has its own `choices`, or its seeds are of another sort."""
        is_mask = name.endswith(ATTENTION_MASK) and len(column.shape) == 1
        if not is_mask or (limits and limits.choices):
            return None
        for pads_left in (False, True):
            if all(np.array_equal(_nearest(row[None], pads_left)[0], row) for row in rows):
                self._pads_left[name] = pads_left
                return column
        return None

    @hookimpl
    def project(self, name: str, values: Array) -> Array:
        return _nearest(values, self._pads_left[name])


def _nearest(values: Array, pads_left: bool) -> Array:
    """Return masks with as many real positions as these, and at least one."""
    is_real = np.arange(values.shape[1]) < np.count_nonzero(values, axis=1)[:, None].clip(1)
    return np.asarray(is_real[:, ::-1] if pads_left else is_real, values.dtype)
