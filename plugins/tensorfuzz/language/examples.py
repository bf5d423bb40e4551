"""Rows that a search would seldom come upon by itself. Each is a batch of one."""

from collections.abc import Iterable
from itertools import cycle, islice

import numpy as np

from tensorfuzz import Arrays, Context
from tensorfuzz.language.least import text_column
from tensorfuzz.language.pair import Pair
from tensorfuzz.sdk.decoders import Tokeniser
from tensorfuzz.sdk.decoders.lengths import affordable_length, turning_points

PAST_A_LIMIT = 16
_PLAIN = "The quick brown fox jumps over the lazy dog, 1234567890 times."
_MOST_SUSPECTS = 8
_MOST_PADDING = 1.1  # An embedding often has a few more rows than there are tokens.


def of_texts(context: Context, texts: Iterable[str]) -> list[Arrays]:
    name = text_column(context.seeds)
    return [{name: np.array([text], "T")} for text in dict.fromkeys(texts)] if name else []


def of_lengths(
    context: Context, tokeniser: Tokeniser | None, lengths: Iterable[int]
) -> list[Arrays]:
    """Return the seeds joined end to end, up to each of these numbers of tokens."""
    lengths, name = sorted(set(lengths)), text_column(context.seeds)
    if name is None:
        return [row for length in lengths if (row := _ids_of_length(context, length))]
    if tokeniser is None or not lengths:
        return []
    words = " ".join(context.seeds[name].tolist()).split() or _PLAIN.split()
    whole = " ".join(islice(cycle(words), lengths[-1]))
    tokens, frame = tokeniser.encode(whole, framed=False), len(tokeniser.encode(""))
    return of_texts(context, (tokeniser.decode(tokens[: length - frame]) for length in lengths))


def for_networks(context: Context, pair: Pair) -> list[Arrays]:
    """Return rows that pass every window and rope limit, and any with a suspect token."""
    lengths = [each + PAST_A_LIMIT for each in turning_points(pair.model, pair.source)]
    lengths.append(affordable_length(pair.model, pair.source))
    long = of_lengths(context, pair.tokeniser, (min(each, pair.context_length) for each in lengths))
    if (tokeniser := pair.tokeniser) is None:
        return long
    suspects = _suspect_tokens(pair, len(tokeniser.pieces))
    return [*of_texts(context, (tokeniser.decode([each]) for each in suspects)), *long]


def _ids_of_length(context: Context, length: int) -> Arrays | None:
    """Return the nearest that the axis allows, if the ids have one that varies."""
    ids = context.columns.get("input_ids") or next(iter(context.columns.values()))
    if not (ids.axes and (axis := ids.axes[0])):
        return None
    sizes = range(axis.low, axis.high + 1, axis.step)
    size = next((each for each in sizes if each >= length), sizes[-1])
    sharing = (name for name, column in context.columns.items() if column.axes == ids.axes)
    return {name: np.resize(context.seeds[name], (1, size)) for name in sharing}


def _suspect_tokens(pair: Pair, count: int) -> list[int]:
    """Return some whose row of an embedding is not the source's. No other input reads it."""
    suspects = list[int]()
    for each in pair.twin.tensors.values() if pair.twin else ():
        if each.sources and count / _MOST_PADDING < each.rows < _MOST_PADDING * count:
            origins = each.origins[:count]
            suspects += np.flatnonzero(origins != np.arange(len(origins))).tolist()
    return suspects[:: 1 + len(suspects) // _MOST_SUSPECTS]
