"""Texts that a search would seldom come upon by itself."""

from collections.abc import Iterable
from itertools import cycle, islice

import numpy as np

from tensorfuzz import Arrays, Context
from tensorfuzz.language.least import text_column
from tensorfuzz.language.pair import Pair
from tensorfuzz.sdk.decoders import Tokeniser
from tensorfuzz.sdk.decoders.lengths import affordable_length, turning_points
from tensorfuzz.sdk.decoders.runner import rows_as_tokens

_PLAIN = "The quick brown fox jumps over the lazy dog, 1234567890 times."
_PAST_A_LIMIT = 16
_MOST_SUSPECTS = 8
_MOST_PADDING = 1.1  # An embedding often has a few more rows than there are tokens.


def texts_of_lengths(context: Context, tokeniser: Tokeniser, lengths: Iterable[int]) -> list[str]:
    """Return the seeds joined end to end, up to each of these numbers of tokens."""
    if (name := text_column(context.seeds)) is None:
        return []
    lengths = sorted(set(lengths))
    words = " ".join(context.seeds[name].tolist()).split() or _PLAIN.split()
    whole = " ".join(islice(cycle(words), max(lengths, default=0)))
    tokens, frame = tokeniser.encode(whole, framed=False), len(tokeniser.encode(""))
    return [tokeniser.decode(tokens[: length - frame]) for length in lengths]


def as_rows(context: Context, texts: Iterable[str]) -> Arrays | None:
    name, texts = text_column(context.seeds), list(dict.fromkeys(texts))
    return {name: np.array(texts, "T")} if name and texts else None


def tokens_of(row: Arrays, tokeniser: Tokeniser | None) -> list[int]:
    return rows_as_tokens(row, tokeniser)[0]


def for_networks(context: Context, pair: Pair) -> list[str]:
    """Return texts that pass every window and rope limit, and any with a suspect token."""
    if pair.tokeniser is None:
        return []
    lengths = [each + _PAST_A_LIMIT for each in turning_points(pair.model, pair.source)]
    lengths.append(affordable_length(pair.model, pair.source))
    lengths = [min(each, pair.context_length) for each in lengths]
    suspects = [pair.tokeniser.decode([each]) for each in _suspect_tokens(pair)]
    return [*suspects, *texts_of_lengths(context, pair.tokeniser, lengths)]


def _suspect_tokens(pair: Pair) -> list[int]:
    """Return some whose row of an embedding is not the source's. No other input reads it."""
    assert pair.tokeniser is not None
    count, suspects = len(pair.tokeniser.pieces), list[int]()
    for each in pair.twin.tensors.values() if pair.twin else ():
        if each.sources and count <= each.rows < _MOST_PADDING * count:
            suspects += np.flatnonzero(each.origins[:count] != np.arange(count)).tolist()
    return suspects[:: 1 + len(suspects) // _MOST_SUSPECTS]
