"""Feeds a decoder the same tokens in several ways, which must all give the same logits."""

from functools import cached_property, lru_cache, partial

import numpy as np

from tensorfuzz import Array
from tensorfuzz.language.logits import (
    ModelRaisedError,
    blaming_the_model,
    errors,
    one_pass,
    vocabulary_size,
)
from tensorfuzz.language.network import holds_nearby
from tensorfuzz.language.wording import place, top_tokens
from tensorfuzz.metrics.gaps import percent
from tensorfuzz.sdk.decoders import Decoder, Tokeniser, Tokens
from tensorfuzz.sdk.decoders.lengths import context_length, turning_points
from tensorfuzz.sdk.decoders.runner import logits_of

STEPS, PADDING = "decoding in steps", "padding on the left"
_ONE_PASS = "one pass"
# As in generating: a prompt is read at once, and then the last few tokens one by one.
_SINGLE_STEPS = 3
_PADDING_TOKENS = 3
_REMEMBERED = 256


class Feeding:
    def __init__(self, model: Decoder, twin: Decoder | None, tolerance: float) -> None:
        """With no `twin`, one is made from the model's own weights when it is first needed."""
        self._model, self._twin, self._tolerance = model, twin, tolerance
        self._own_twin: Decoder | None = None
        self._judged = model
        """Rounding may differ between the ways. Once it has, only the twin is asked."""
        self._logits = lru_cache(3)(_last_logits)
        self._fails = lru_cache(_REMEMBERED)(self._fails_afresh)
        self.obstacle: str | None = None
        """Why no more rows are checked."""
        self.raised: str | None = None
        """What the model raised on some row even in one pass, so that it could not be checked."""

    def fails(self, way: str, tokens: Tokens) -> bool:
        return self.failing_start(way, tokens) is not None

    def failing_start(self, way: str, tokens: Tokens) -> tuple[int, ...] | None:
        """Only a row's last tokens are fed singly, so it is also cut just past each limit."""
        whole = self._fitted(tokens)
        points = turning_points(self._model) if way == STEPS else []
        starts = [*(whole[: point + 1] for point in points if point < len(whole)), whole]
        try:
            return next((each for each in starts if self._fails(way, each)), None)
        except NotImplementedError as reason:
            self.obstacle = str(reason)
            return None

    def detail(self, way: str, tokens: Tokens, tokeniser: Tokeniser | None) -> str:
        tokens = self.failing_start(way, tokens) or self._fitted(tokens)
        try:
            ours, whole = (self._logits(self._judged, each, tokens) for each in (way, _ONE_PASS))
        except ModelRaisedError as error:
            return f"with {way} the model raises {error}"
        gaps = errors(ours, whole)
        at = int((gaps > self._tolerance).argmax())
        where = place(tokeniser, tokens, len(tokens) - len(gaps) + at)
        size = f"by {percent(gaps[at])} of their spread" if gaps[at] < np.inf else "in being finite"
        return (
            f"the logits part at {where}, {size}. With {way} the model expects "
            f"{top_tokens(tokeniser, ours[at])}. In one pass it expects "
            f"{top_tokens(tokeniser, whole[at])}"
        )

    def close(self) -> None:
        if self._own_twin:
            self._own_twin.close()

    def _fitted(self, tokens: Tokens) -> tuple[int, ...]:
        known = tuple(each for each in tokens if each < self._vocabulary_size)
        return known[: context_length(self._model) - _PADDING_TOKENS - 1]

    @cached_property
    def _vocabulary_size(self) -> int:
        return vocabulary_size(self._model)

    def _fails_afresh(self, way: str, tokens: tuple[int, ...]) -> bool:
        is_possible = len(tokens) > 1 if way == STEPS else tokens and self._model.takes_padding
        if self.obstacle or not is_possible:
            return False
        try:
            self._logits(self._judged, _ONE_PASS, tokens)
        except ModelRaisedError as error:
            self.raised = str(error)
            return False
        try:
            if not self._differs(way, tokens):
                return False
        except ModelRaisedError:
            return True
        if self._judged.rounds:
            return self._turn_to_the_twin() and self._fails_afresh(way, tokens)
        again = _last_logits(self._judged, _ONE_PASS, tokens)
        if errors(again, self._logits(self._judged, _ONE_PASS, tokens)).max() > self._tolerance:
            self.obstacle = "the model gives other logits on each call"
            return False
        has_a_router = "experts_used" in self._model.settings
        return not has_a_router or holds_nearby(tokens, partial(self._differs, way))

    def _differs(self, way: str, tokens: tuple[int, ...]) -> bool:
        whole, ours = (self._logits(self._judged, each, tokens) for each in (_ONE_PASS, way))
        return bool(errors(ours, whole).max() > self._tolerance)

    def _turn_to_the_twin(self) -> bool:
        try:
            if self._twin is None:
                self._twin = self._own_twin = self._model.twin(())
        except NotImplementedError as reason:
            self.obstacle = f"rounding changes the logits too, and {reason}"
            return False
        self._judged = self._twin
        return True


@blaming_the_model()
def _last_logits(decoder: Decoder, way: str, tokens: tuple[int, ...]) -> Array:
    steps = min(_SINGLE_STEPS, len(tokens) - 1)
    if way == _ONE_PASS:
        return np.concatenate([*one_pass(decoder, tokens, last=steps + 1)])
    if way == PADDING:
        decoder.start(len(tokens), _PADDING_TOKENS)
        return logits_of(decoder, list(tokens), steps + 1)
    decoder.start(len(tokens))
    calls = [tokens[:-steps], *((each,) for each in tokens[-steps:])]
    return np.concatenate([logits_of(decoder, list(each), 1) for each in calls])
