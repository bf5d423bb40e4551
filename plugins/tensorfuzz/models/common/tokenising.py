"""Turns texts and pairs of texts into tokens, in one way for a source and for its export."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays, InputSpec, ModelInfo, Vocabulary
from tensorfuzz.models.common.vocabulary import vocabulary_of

TEXT_INPUTS = {
    "text": InputSpec(dtype=np.dtype("T")),
    "text_pair": InputSpec(dtype=np.dtype("T"), required=False),
}
_CHARACTERS_IN_A_TOKEN, _MOST_TOKENS = 5, 4096
# Exports name their inputs as they please. The first pattern that fits tells what an input holds.
_ROLES = {
    "attention_mask": "mask",
    "token_type_ids": "type|segment",
    "position_ids": "position",
    "input_ids": r"ids?\b|token",
}


def characters_for(tokens: int) -> int:
    return _CHARACTERS_IN_A_TOKEN * min(tokens, _MOST_TOKENS)


def padding_id(tokenizer: Any) -> int:
    ids = (tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id, 0)
    return int(next(each for each in ids if each is not None))


def encoded(tokenizer: Any, columns: Arrays, most: int | None) -> dict[str, list[list[int]]]:
    """Return each row's `input_ids` and, if the tokeniser makes them, its `token_type_ids`."""
    texts = [columns[name].tolist() for name in TEXT_INPUTS if name in columns]
    made = tokenizer(*texts, truncation=bool(most), max_length=most)
    # A text of no tokens starts from the token that begins a text.
    start = padding_id(tokenizer) if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    empty = {"input_ids": [start], "token_type_ids": [0]}
    return {name: [row or empty[name] for row in made[name]] for name in empty if name in made}


def token_inputs(model: ModelInfo) -> dict[str, str] | None:
    """Return what each input holds, if a tokeniser can feed them all."""
    roles = {}
    for name, spec in (model.inputs or {}).items():
        is_whole = (
            spec.dtype is not None and spec.dtype.kind in "iu" and len(spec.shape or (0,)) == 1
        )
        fitting = (role for role, pattern in _ROLES.items() if re.search(pattern, name.lower()))
        role = name if name in _ROLES else next(fitting, None) if is_whole else None
        if name == "text" or (spec.required and role is None):
            return None
        if role and (spec.required or role != "position_ids"):
            roles[name] = role
    return roles if "input_ids" in roles.values() else None


class Tokeniser:
    """Feeds a model that takes tokens."""

    def __init__(
        self,
        load: Callable[[], Any],
        roles: Mapping[str, str],
        specs: Mapping[str, InputSpec],
        most: int | None,
    ) -> None:
        self._load, self._roles, self._specs = load, roles, specs
        self.fixed_length = next((s.shape[0] for n in roles if (s := specs[n]).shape), None)
        self.most = self.fixed_length or most

    @cached_property
    def _tokenizer(self) -> Any:
        return self._load()

    def vocabulary(self) -> Vocabulary | None:
        return vocabulary_of(self._tokenizer)

    def lengths(self, columns: Arrays) -> Array:
        return np.array([*map(len, encoded(self._tokenizer, columns, self.most)["input_ids"])])

    def __call__(self, columns: Arrays) -> Arrays:
        tokens = encoded(self._tokenizer, columns, self.most)
        lengths = np.array([[len(row)] for row in tokens["input_ids"]])
        mask = np.arange(self.fixed_length or lengths.max()) < lengths
        mask = mask[:, ::-1] if self._tokenizer.padding_side == "left" else mask
        made = {
            "input_ids": np.full(mask.shape, padding_id(self._tokenizer)),
            "attention_mask": mask,
            "token_type_ids": np.zeros(mask.shape, int),
            "position_ids": (mask.cumsum(axis=1) - 1).clip(0),
        }
        for role, rows in tokens.items():
            made[role][mask] = np.concatenate(rows)
        # Some models add an embedding for the types even if they are all 0, unless they get none.
        has_types = made["token_type_ids"].any()
        return {
            name: made[role].astype(self._specs[name].dtype or np.int64)
            for name, role in self._roles.items()
            if role != "token_type_ids" or has_types or self._specs[name].required
        }
