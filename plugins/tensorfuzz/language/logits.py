"""Sets streams of logits side by side. They are reduced as they come, and never kept."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, TensorFuzzError
from tensorfuzz.sdk.decoders import Decoder, Tokens

_POSITIONS_AT_ONCE = 32


class Rounding(NamedTuple):
    """Each has an entry for each position."""

    kl: Array
    """The KL divergence of the model's next token from the source's, in nats."""
    agrees: Array
    """Both have the same top token."""
    is_broken: Array
    """The model has NaN or infinity where the source has none."""


class ModelRaisedError(Exception):
    """That is a finding. An error of the source or of a twin is not, and stops the run."""


@contextmanager
def blaming_the_model() -> Iterator[None]:
    try:
        yield
    except (TensorFuzzError, MemoryError, NotImplementedError):
        raise
    except Exception as error:
        message = " ".join(str(error).split())
        raise ModelRaisedError(f"{type(error).__name__}: {message:.300}") from error


def one_pass(decoder: Decoder, tokens: Tokens, last: int | None = None) -> Iterator[Array]:
    decoder.start(len(tokens))
    yield from decoder.feed(tokens, last)


def vocabulary_size(decoder: Decoder) -> int:
    """A tokeniser may have more tokens than that, such as one that stands for an image."""
    (block,) = one_pass(decoder, [0])
    return int(block.shape[1])


def side_by_side(*streams: Iterable[Array]) -> Iterator[list[Array]]:
    """Yield blocks for the same positions, cut to the tokens that all of them have."""
    for blocks in zip(*map(_in_even_blocks, streams), strict=True):
        width = min(block.shape[1] for block in blocks)
        yield [block[:, :width] for block in blocks]


def errors_between(ours: Iterable[Array], theirs: Iterable[Array]) -> Array:
    return np.concatenate([errors(*pair) for pair in side_by_side(ours, theirs)])


def errors(ours: Array, theirs: Array) -> Array:
    """Return each position's root-mean-square difference, as a share of `theirs`' spread."""
    with np.errstate(all="ignore"):
        found = np.sqrt(np.square(ours - theirs).mean(axis=1)) / theirs.std(axis=1)
    for at in np.flatnonzero(~np.isfinite(found)):
        found[at] = _error_of_an_odd_row(ours[at], theirs[at])
    return np.asarray(found)


def rounding(ours: Array, theirs: Array) -> Rounding:
    is_broken = np.asarray((~np.isfinite(ours) & np.isfinite(theirs)).any(axis=1))
    with np.errstate(all="ignore"):
        ours_logs, their_logs = log_probabilities(ours), log_probabilities(theirs)
        shares = np.exp(their_logs)
        kl = np.where(shares > 0, shares * (their_logs - ours_logs), 0).sum(axis=1).clip(0)
    agrees = ours.argmax(axis=1) == theirs.argmax(axis=1)
    return Rounding(np.where(np.isnan(kl), np.inf, kl), agrees, is_broken)


def log_probabilities(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _error_of_an_odd_row(ours: Array, theirs: Array) -> float:
    """It may have tokens that are masked with -inf, or a NaN, or no spread at all."""
    is_finite = np.isfinite(theirs)
    if (np.isfinite(ours) != is_finite).any():
        return np.inf
    gaps = (ours[is_finite] - theirs[is_finite]).astype(float)
    if not gaps.any():
        return 0
    spread = theirs[is_finite].astype(float).std()
    return float(np.sqrt(np.square(gaps).mean()) / spread) if spread else np.inf


def _in_even_blocks(stream: Iterable[Array]) -> Iterator[Array]:
    waiting = list[Array]()
    for block in stream:
        waiting += list(block)
        while len(waiting) >= _POSITIONS_AT_ONCE:
            yield np.stack(waiting[:_POSITIONS_AT_ONCE])
            del waiting[:_POSITIONS_AT_ONCE]
    if waiting:
        yield np.stack(waiting)
