"""An exported language model, its twin and its source, and what they give for some tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays, ConfigError, Context
from tensorfuzz.language import logits, thresholds
from tensorfuzz.language.logits import ModelRaisedError, Rounding, errors_between, one_pass
from tensorfuzz.language.prompts import Prompts
from tensorfuzz.language.twin import Twin, build_twin
from tensorfuzz.metrics.gaps import percent
from tensorfuzz.sdk.decoders import Decoder, Tokens
from tensorfuzz.sdk.decoders.lengths import context_length

_REMEMBERED = 1024  # Several objectives ask about each row, and each finding is confirmed.
_JITTERS = 2


class Measurement(NamedTuple):
    errors: Array
    """The twin's, at each position. Empty if there is no twin."""
    rounding: Rounding
    """The model's."""
    raised: str | None = None
    """What the model raised. The arrays are then empty."""


@dataclass
class Tally:
    """What has gone through the networks."""

    rows: int = 0
    tokens: int = 0
    longest: int = 0
    worst_kl: float = 0
    """The highest mean over a row."""

    def add(self, kl: Array) -> None:
        self.rows, self.tokens = self.rows + 1, self.tokens + len(kl)
        self.longest = max(self.longest, len(kl))
        self.worst_kl = max(self.worst_kl, float(kl.mean()))

    def save_state(self) -> Arrays:
        return {name: np.array(value) for name, value in vars(self).items()}

    def load_state(self, state: Arrays) -> None:
        vars(self).update({name: state[name].item() for name in vars(self)})


class Pair:
    def __init__(self, context: Context, model: Decoder, source: Decoder) -> None:
        self.model, self._own_source = model, source
        try:
            self.source = source.twin(()) if source.rounds else source
        except NotImplementedError as reason:
            raise ConfigError(f"The reference must run in float32, and {reason}.") from reason
        self.tokeniser = source.tokeniser or model.tokeniser
        self.context_length = context_length(model, source)
        self._vocabulary_size = logits.vocabulary_size(self.source)
        self.measure = lru_cache(_REMEMBERED)(self._measure)
        self.noise_floor = lru_cache(_REMEMBERED)(self._noise_floor)
        self.first_overflow = lru_cache(_REMEMBERED)(self._first_overflow)
        self.twin: Twin | None = None
        self.obstacle: str | None = None
        """Why there is no twin."""
        self.tally, self.is_closed = Tally(), False
        self.users = 0
        """The objectives that are set up. The last one closes it."""
        self.prompts = Prompts(context, self.tokeniser)
        if not (self.prompts.are_texts or self.prompts.are_ids):
            raise ConfigError(
                "Language models are compared on token ids or, if one has a tokeniser, on texts."
            )
        assert context.bench is not None
        seeds = [self.prompts.tokens(row)[0] for row, _, _ in context.bench.seeds.values()]
        self.survey = _spread_over([*filter(None, map(self.fitted, seeds))], model.weight_count)
        """The tokens of the seeds on which the rounding is measured."""
        try:
            self.twin = build_twin(model, self.source, context.progress)
            self._check_the_twin(self.twin)
        except NotImplementedError as reason:
            self._close_twin()
            self.obstacle = str(reason)
        with context.on_the_clock() as has_time:
            timely = (each for at, each in enumerate(self.survey) if not at or has_time())
            self.on_seeds = [*map(self.measure, timely)]
        self.is_surveyed = len(self.on_seeds) == len(self.survey)
        """Whether there was time for all of it."""
        del self.survey[len(self.on_seeds) :]

    def fitted(self, tokens: Tokens) -> tuple[int, ...]:
        """Leave out what the source itself cannot read."""
        return tuple(each for each in tokens if each < self._vocabulary_size)[: self.context_length]

    def close(self) -> None:
        self.is_closed = True
        self._close_twin()
        if self.source is not self._own_source:
            self.source.close()
            self.source = self._own_source

    def _close_twin(self) -> None:
        twin, self.twin = self.twin, None
        if twin:
            twin.close()
        if twin and twin.decoder is not self.model:
            twin.decoder.close()

    def _check_the_twin(self, twin: Twin) -> None:
        if not (twin.doubtful and self.survey):
            return
        noise = float(np.median(self.noise_floor(self.survey[0])))
        if noise > thresholds.MOST_NOISE:
            raise NotImplementedError(
                f"the source does not hold its rounded constants, such as {min(twin.doubtful)!r}, "
                f"which would hide a defect of {percent(noise)}"
            )

    def _measure(self, tokens: tuple[int, ...]) -> Measurement:
        twin = self.twin.decoder if self.twin else None
        streams = [_guarded(self.model, tokens), one_pass(self.source, tokens)]
        if twin and twin is not self.model:
            streams.append(one_pass(twin, tokens))
        errors, roundings = [np.zeros(0)], []
        try:
            for ours, theirs, *unrounded in logits.side_by_side(*streams):
                roundings.append(logits.rounding(ours, theirs))
                if twin:
                    errors.append(logits.errors(unrounded[0] if unrounded else ours, theirs))
        except ModelRaisedError as error:
            nothing = np.zeros(0, bool)
            return Measurement(np.zeros(0), Rounding(np.zeros(0), nothing, nothing), str(error))
        rounding = Rounding(*map(np.concatenate, zip(*roundings, strict=True)))
        self.tally.add(rounding.kl)
        return Measurement(np.concatenate(errors), rounding)

    def _first_overflow(self, tokens: tuple[int, ...]) -> str | None:
        return self.twin.decoder.first_overflow(tokens) if self.twin else None

    def _noise_floor(self, tokens: tuple[int, ...]) -> Array:
        """Return how far each position's logits may move for reasons that are no defect."""
        assert self.twin is not None
        pairs = [(self.source.jittered(number), self.source) for number in range(_JITTERS)]
        pairs += [(each, self.twin.decoder) for each in self.twin.dithered]
        moves = [
            errors_between(one_pass(varied, tokens), one_pass(usual, tokens))
            for varied, usual in pairs
            if varied
        ]
        return np.asarray(thresholds.MARGIN * np.max([np.zeros(len(tokens)), *moves], axis=0))


def _guarded(model: Decoder, tokens: Tokens) -> Iterator[Array]:
    with logits.blaming_the_model():
        yield from one_pass(model, tokens)


def _spread_over(seeds: Sequence[tuple[int, ...]], weight_count: int) -> list[tuple[int, ...]]:
    affordable = thresholds.WORK_FOR_THE_SURVEY / max(weight_count, 1)
    most = int(
        np.clip(affordable, thresholds.FEWEST_TOKENS_TO_SURVEY, thresholds.MOST_TOKENS_TO_SURVEY)
    )
    stride = -(-sum(map(len, seeds)) // most)
    return [tokens[:most] for tokens in seeds[:: max(stride, 1)]]


def pair_of(context: Context) -> Pair:
    """Any objective may ask first."""
    model, source = context.decoders()
    if source is None:
        raise ConfigError(
            "A language model must be compared with another, such as hf://NAME. The reference is "
            "not known to be one."
        )
    assert context.bench is not None
    made = context.bench.once(Pair, list[Pair])
    if not made or made[0].is_closed:  # An objective is set up again, and the twin has gone.
        made[:] = [Pair(context, model, source)]
    return made[0]
