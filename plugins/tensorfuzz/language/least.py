"""Shrinks a failing row to its least text."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tensorfuzz import Arrays
from tensorfuzz.language.prompts import Prompts
from tensorfuzz.sdk.decoders import Tokens

_S = TypeVar("_S", str, list[int])
_MOST_TRIES = 2000
# For tries that run a network, in tokens times weights: 600 tokens for 135 million.
_WORK, _TOKENS_FOR_A_CALL, _FEWEST_WEIGHTS = 8e10, 24, 2e7


def least(whole: _S, fails: Callable[[_S], bool], may_try: Callable[[_S], bool]) -> _S:
    """Cut out ever smaller parts, for as long as the rest still fails."""
    size = max(len(whole) // 2, 1)
    while size and len(whole) > 1:
        before, start = len(whole), 0
        while start < len(whole):
            rest = whole[:start] + whole[start + size :]
            if not may_try(rest):
                return whole
            if rest and fails(rest):
                whole = rest
            else:
                start += size
        # Single deletions go round again, since one may free another.
        size = min(size // 2 or int(len(whole) < before), max(len(whole) // 2, 1))
    return whole


def least_text(text: str, fails: Callable[[str], bool]) -> str:
    """For checks that cost little."""
    tries = iter(range(_MOST_TRIES))
    return least(text, fails, lambda _: next(tries, None) is not None)


def least_row(
    inputs: Arrays,
    tokens: Tokens,
    prompts: Prompts,
    weight_count: int,
    fails: Callable[[Tokens], bool],
) -> Arrays | None:
    """For checks that run a network. `tokens` are the row's, or a start of them that fails too."""
    if (tokeniser := prompts.tokeniser) is None or not prompts.are_texts:
        return None  # The engine shrinks numbers itself, within their limits.
    left = _WORK / max(weight_count, _FEWEST_WEIGHTS)

    def may_try(some: Sequence[int]) -> bool:
        nonlocal left
        left -= len(some) + _TOKENS_FOR_A_CALL
        return left > 0

    def fails_as_text(some: list[int]) -> bool:
        return fails(tokeniser.encode(tokeniser.decode(some)))

    whole = tokeniser.encode(prompts.texts(inputs)[0], framed=False)
    frame = set(tokeniser.encode(""))
    start = whole[: len(tokens) - (bool(tokens) and tokens[0] in frame)] or whole[:1]
    if len(start) < len(whole) and not fails_as_text(start):
        start = whole
    # Most faults show on any text, so the very shortest are worth trying first.
    shortest = (start[:count] for count in (1, 2) if count < len(start))
    start = next(filter(fails_as_text, shortest), start)
    return prompts.row(tokeniser.decode(least(start, fails_as_text, may_try)))
