"""Reads a run's rows as the tokens that a language model is given."""

import numpy as np

from tensorfuzz import Arrays, Context
from tensorfuzz.sdk.decoders import Tokeniser
from tensorfuzz.sdk.decoders.runner import rows_as_tokens

_MOST_BYTES = 32


class Prompts:
    def __init__(self, context: Context, tokeniser: Tokeniser | None) -> None:
        """The seeds may have other columns, such as labels, which are never changed."""
        self.tokeniser, columns = tokeniser, context.columns
        named = (name for name in ("input_ids", "text") if name in columns)
        self.column = next(named, None) or next(n for n, each in columns.items() if each.mutated)
        own = columns[self.column]
        self.are_texts = tokeniser is not None and own.dtype.kind == "T" and not own.shape
        self.are_ids = own.dtype.kind in "iu" and len(own.shape) == 1

    def tokens(self, inputs: Arrays) -> list[list[int]]:
        if self.are_texts or self.are_ids:
            own = {n: inputs[n] for n in (self.column, "attention_mask") if n in inputs}
            return rows_as_tokens(own, self.tokeniser)
        # The user's own code makes the tokens. Any will test a cache, such as the row's bytes.
        return [list(str(row).encode()[:_MOST_BYTES]) for row in inputs[self.column]]

    def texts(self, inputs: Arrays) -> list[str]:
        return inputs[self.column].tolist() if self.are_texts else []

    def row(self, text: str) -> Arrays:
        return {self.column: np.array([text], "T")}
