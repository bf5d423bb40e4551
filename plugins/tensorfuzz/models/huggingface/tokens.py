"""Turns rows into batches of tokens that give what each row would give alone."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from tensorfuzz import Arrays, ConfigError
from tensorfuzz.models.common.tokenising import encoded, padding_id
from tensorfuzz.models.huggingface.loading import Loaded

_COLUMNS = (
    *("input_ids", "attention_mask", "token_type_ids", "position_ids"),
    *("decoder_input_ids", "decoder_attention_mask"),
)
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
    def __init__(self, loaded: Loaded, max_new_tokens: int) -> None:
        model, tokenizer, task = loaded.model, loaded.tokenizer, loaded.task
        self._tokenizer, self._pads_left = tokenizer, task == "causal"
        config, taken = model.config.get_text_config(), inspect.signature(model.forward).parameters
        self.names = [name for name in _COLUMNS if name in taken or name in _COLUMNS[:2]]
        """The columns of tokens that the model takes."""
        exported = (loaded.export and loaded.export.inputs) or {}
        self._feeds_decoder = "decoder_input_ids" in exported
        # Some models add an embedding for the types even if they are all 0, unless they get none.
        self._needs_types = not loaded.export or "token_type_ids" in exported
        self.pad_id = 0 if tokenizer is None else padding_id(tokenizer)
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
        most = positions if tokenizer is None else min(positions, tokenizer.model_max_length)
        self.room, self.has_limit = most - max_new_tokens * self._pads_left, most < _NO_LIMIT
        # An export of a fixed length is given no more than that.
        self.room = min(
            [self.room, *(s.shape[0] for s in exported.values() if s.shape and s.shape[0])]
        )
        if self.room < 1:
            raise ConfigError(
                f"max_new_tokens must be less than the model's {positions} positions."
            )

    def batches(self, inputs: Arrays) -> Iterator[tuple[list[int], dict[str, Any]]]:
        """Yield the positions of some rows, and their tokens."""
        given = inputs.get("input_ids", inputs.get("text"))
        if given is not None and given.dtype.kind in "iu" and given.ndim >= 2:
            arrays = {"attention_mask": np.ones_like(given), **inputs, "input_ids": given}
            tokens = {
                n: torch.tensor(arrays[n].astype(np.int64)) for n in self.names if n in arrays
            }
            yield list(range(len(given))), tokens
            return
        if given is None or given.dtype.kind != "T" or given.ndim != 1:
            raise ConfigError("A Hugging Face model takes a text, or token ids, in each row.")
        if self._tokenizer is None:
            raise ConfigError("The model has no tokeniser. Save one with it, by save_pretrained().")
        columns = encoded(self._tokenizer, inputs, self.room)
        columns["attention_mask"] = [[1] * len(row) for row in columns["input_ids"]]
        if not (self._needs_types or any(map(any, columns.get("token_type_ids", ())))):
            columns.pop("token_type_ids", None)
        if self._feeds_decoder:  # As a borrowed tokeniser feeds the export's.
            columns["decoder_input_ids"] = columns["input_ids"]
        columns = {name: rows for name, rows in columns.items() if name in self.names}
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
