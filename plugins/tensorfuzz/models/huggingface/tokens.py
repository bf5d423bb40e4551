"""Turns rows into batches of tokens that give what each row would give alone."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from tensorfuzz import Arrays, ConfigError

TOKEN_COLUMNS = ("input_ids", "attention_mask", "token_type_ids")
_MOST_TOKENS, _NO_LIMIT = 4096, 2**16 - 1
# Any other setting for generating may read the tokens so far, and with them the padding.
_BLIND_TO_PADDING = (
    "_token_id",
    "_version",
    "_config",
    "use_cache",
    "max_length",
    "do_sample",
    "temperature",
    "top_k",
    "top_p",
    "output_attentions",
    "output_hidden_states",
)


class Tokens:
    def __init__(self, model: Any, tokenizer: Any, task: str, max_new_tokens: int) -> None:
        self._tokenizer, self._pads_left = tokenizer, task == "causal"
        config, taken = model.config.get_text_config(), inspect.signature(model.forward).parameters
        self._names = [name for name in TOKEN_COLUMNS if name in taken or name in TOKEN_COLUMNS[:2]]
        ids = (tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id, 0)
        self.pad_id = next(each for each in ids if each is not None)
        # Generating is slow for each call, so there rows share one wherever padding is harmless.
        settings = model.generation_config.to_diff_dict() if task in ("causal", "seq2seq") else None
        self._may_pad = (
            settings is not None
            and all(name.endswith(_BLIND_TO_PADDING) for name in settings)
            and (task == "seq2seq" or "position_ids" in taken)
        )
        if task == "classifier" and getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = -1  # It refuses batches without one. No token has this id.
        positions = max(getattr(config, "max_position_embeddings", None) or 0, 0) or _NO_LIMIT
        for name, module in model.named_modules():  # RoBERTa's count starts after its padding's.
            if (
                name.endswith("position_embeddings")
                and getattr(module, "padding_idx", None) is not None
            ):
                positions = min(positions, module.num_embeddings - module.padding_idx - 1)
        self.room = min(positions, tokenizer.model_max_length) - max_new_tokens * self._pads_left
        self.has_limit = min(positions, tokenizer.model_max_length) < _NO_LIMIT
        if self.room < 1:
            raise ConfigError(
                f"max_new_tokens must be less than the model's {positions} positions."
            )

    def batches(self, inputs: Arrays) -> Iterator[tuple[list[int], dict[str, Any]]]:
        """Yield the positions of some rows, and their tokens."""
        given = inputs.get("input_ids", inputs.get("text"))
        if given is not None and given.dtype.kind in "iu" and given.ndim == 2:
            arrays = {"attention_mask": np.ones_like(given), **inputs, "input_ids": given}
            tokens = {
                n: torch.tensor(arrays[n].astype(np.int64)) for n in self._names if n in arrays
            }
            yield list(range(len(given))), tokens
            return
        if given is None or given.dtype.kind != "T" or given.ndim != 1:
            raise ConfigError("A Hugging Face model takes a text, or token ids, in each row.")
        encoded = self._tokenizer(
            given.tolist(), truncation=True, max_length=self.room, return_attention_mask=True
        )
        # A text of no tokens starts from the token that begins a text.
        start = (
            self.pad_id if self._tokenizer.bos_token_id is None else self._tokenizer.bos_token_id
        )
        empty = {"input_ids": [start], "attention_mask": [1], "token_type_ids": [0]}
        columns = {n: [row or empty[n] for row in encoded[n]] for n in self._names if n in encoded}
        groups = defaultdict(list)
        for at, ids in enumerate(columns["input_ids"]):
            groups[0 if self._may_pad else len(ids)].append(at)
        for group in groups.values():
            longest = max(len(columns["input_ids"][at]) for at in group)
            for first in range(0, len(group), step := max(1, _MOST_TOKENS // longest)):
                rows = group[first : first + step]
                yield (
                    rows,
                    {
                        n: torch.tensor([self._padded(n, c[at], longest) for at in rows])
                        for n, c in columns.items()
                    },
                )

    def _padded(self, name: str, row: list[int], length: int) -> list[int]:
        padding = [self.pad_id if name == "input_ids" else 0] * (length - len(row))
        return padding + row if self._pads_left else row + padding
