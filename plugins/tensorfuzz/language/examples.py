"""Rows that a search would seldom come upon by itself. Each is a batch of one."""

from collections.abc import Iterable
from itertools import cycle, islice

import numpy as np

from tensorfuzz import Arrays, Context
from tensorfuzz.language.pair import Pair
from tensorfuzz.language.prompts import Prompts
from tensorfuzz.sdk.decoders.lengths import affordable_length, turning_points

PAST_A_LIMIT = 16
_PLAIN = "The quick brown fox jumps over the lazy dog, 1234567890 times."
_MOST_SUSPECTS = 8
_MOST_PADDING = 1.1  # An embedding often has a few more rows than there are tokens.


def of_texts(prompts: Prompts, texts: Iterable[str]) -> list[Arrays]:
    return [*map(prompts.row, dict.fromkeys(texts))] if prompts.are_texts else []


def of_lengths(context: Context, prompts: Prompts, lengths: Iterable[int]) -> list[Arrays]:
    """Return the seeds joined end to end, up to each of these numbers of tokens."""
    lengths, tokeniser = sorted(set(lengths)), prompts.tokeniser
    if prompts.are_ids:
        return [row for each in lengths if (row := _ids_of_length(context, prompts.column, each))]
    if tokeniser is None or not (prompts.are_texts and lengths):
        return []
    words = " ".join(prompts.texts(context.seeds)).split() or _PLAIN.split()
    whole = " ".join(islice(cycle(words), lengths[-1]))
    tokens, frame = tokeniser.encode(whole, framed=False), len(tokeniser.encode(""))
    return of_texts(prompts, (tokeniser.decode(tokens[: length - frame]) for length in lengths))


def for_networks(context: Context, pair: Pair) -> list[Arrays]:
    """Return rows that pass every window and rope limit, and any with a suspect token."""
    lengths = [each + PAST_A_LIMIT for each in turning_points(pair.model, pair.source)]
    lengths.append(affordable_length(pair.model, pair.source))
    long = of_lengths(context, pair.prompts, (min(each, pair.context_length) for each in lengths))
    if (tokeniser := pair.tokeniser) is None:
        return long
    suspects = _suspect_tokens(pair, len(tokeniser.pieces))
    return [*of_texts(pair.prompts, (tokeniser.decode([each]) for each in suspects)), *long]


def _ids_of_length(context: Context, column: str, length: int) -> Arrays | None:
    """Return the nearest that the axis allows, if the ids have one that varies."""
    ids = context.columns[column]
    if not (ids.axes and (axis := ids.axes[0])):
        return None
    sizes = range(axis.low, axis.high + 1, axis.step)
    size = next((each for each in sizes if each >= length), sizes[-1])
    sharing = (name for name, each in context.columns.items() if each.axes == ids.axes)
    return {name: np.resize(context.seeds[name], (1, size)) for name in sharing}


def _suspect_tokens(pair: Pair, count: int) -> list[int]:
    """Return some whose row of an embedding is not the source's. No other input reads it."""
    suspects = list[int]()
    for each in pair.twin.tensors.values() if pair.twin else ():
        if each.sources and count / _MOST_PADDING < each.rows < _MOST_PADDING * count:
            origins = each.origins[:count]
            suspects += np.flatnonzero(origins != np.arange(len(origins))).tolist()
    return suspects[:: 1 + len(suspects) // _MOST_SUSPECTS]
