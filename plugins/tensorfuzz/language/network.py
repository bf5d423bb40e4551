"""Holds the twin's logits to the source's."""

from collections.abc import Callable, Iterator

import numpy as np

from tensorfuzz import Array
from tensorfuzz.language import thresholds
from tensorfuzz.language.logits import one_pass
from tensorfuzz.language.pair import Pair
from tensorfuzz.language.wording import place, top_tokens
from tensorfuzz.metrics.gaps import percent
from tensorfuzz.sdk.decoders import Decoder, Tokens


def holds_nearby(tokens: Tokens, fails: Callable[[tuple[int, ...]], bool]) -> bool:
    """A router that is all but tied sends a token either way, by its last bit. That hangs on the
    very input, so a failure counts only if an input beside it fails too."""
    other = next((each for each in tokens if each != tokens[0]), int(not tokens[0]))
    return fails((other, *tokens)) or fails((other, *tokens[1:])) or fails((tokens[0], *tokens))


class NetworkCheck:
    def __init__(self, pair: Pair, tolerance: float | None) -> None:
        self._pair = pair
        self.tolerance = tolerance or thresholds.DEFECT + thresholds.MARGIN * pair.model.noise
        self._has_a_router = "experts_used" in pair.source.settings

    def fails(self, tokens: Tokens) -> bool:
        if self.parts_at(tokens) is None:
            return False
        return not self._has_a_router or holds_nearby(
            tokens, lambda other: self.parts_at(other) is not None
        )

    def parts_at(self, tokens: Tokens) -> int | None:
        """Return the first position at which the twin is further off than noise explains."""
        if not (tokens := self._pair.fitted(tokens)):
            return None
        errors = self._pair.measure(tokens).errors
        is_off = errors > self.limits(len(errors))
        if is_off.any() and errors.max() < thresholds.BEYOND_DOUBT:
            # Only as far as the worst position, since the rest would cost and decide nothing.
            end = int((errors / self.limits(len(errors))).argmax()) + 1
            is_off = is_off[:end] & (errors[:end] > self._pair.noise_floor(tokens[:end]))
        elif is_off.any():
            is_off &= errors > min(errors.max() / 100, thresholds.BEYOND_DOUBT)
        return int(is_off.argmax()) if is_off.any() else None

    def limits(self, count: int) -> Array:
        growth = thresholds.DEFECT * np.arange(count) / thresholds.POSITIONS_FOR_A_TOLERANCE
        return self.tolerance + growth

    def detail(self, tokens: Tokens) -> str:
        pair, position = self._pair, self.parts_at(tokens)
        assert pair.twin is not None
        assert position is not None
        error = pair.measure(pair.fitted(tokens)).errors[position]
        size = f"by {percent(error)} of their spread" if np.isfinite(error) else "in being finite"
        sides = {"The model without its rounding": pair.twin.decoder, "The source": pair.source}
        tops = ". ".join(expectations(pair, sides, tokens[: position + 1]))
        return f"the logits part at {place(pair.tokeniser, tokens, position)}, {size}. {tops}"


def expectations(pair: Pair, sides: dict[str, Decoder], tokens: Tokens) -> Iterator[str]:
    for title, decoder in sides.items():
        last = [*one_pass(decoder, tokens, last=1)][-1][-1]
        yield f"{title} expects {top_tokens(pair.tokeniser, last)}"
