"""Builds a language model's twin: its own file and runtime, with the rounding taken out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tensorfuzz import Array, Weight
from tensorfuzz.language import thresholds
from tensorfuzz.language.weights import Recovered, Recovery
from tensorfuzz.metrics.formats import FORMATS
from tensorfuzz.metrics.gaps import percent
from tensorfuzz.sdk.decoders import Decoder

_TASK = "Building the twin"
_DITHERS = 2


@dataclass(frozen=True)
class Twin:
    decoder: Decoder
    tensors: Mapping[str, Recovered]
    """How each stored tensor stands to the source's."""
    missing: Sequence[str] = ()
    """The source's tensors that it lacks. A converter may also have folded them into others."""
    doubtful: Mapping[str, Weight] = field(default_factory=dict)
    """Constants that were rounded to a narrow float, and that the source does not hold."""

    @cached_property
    def dithered(self) -> list[Decoder]:
        """Twins in which those constants were rounded from other values."""
        numbers = range(_DITHERS if self.doubtful else 0)
        return [self.decoder.twin(_dithered(self.doubtful, number)) for number in numbers]

    def close(self) -> None:
        for each in vars(self).get("dithered", ()):
            each.close()


def build_twin(model: Decoder, source: Decoder, progress: Callable[[str, float], None]) -> Twin:
    """Raise NotImplementedError, with the reason, if there can be none."""
    try:
        recovery = Recovery({name: each.values for name, each in source.weights()})
        stored = model.weights()
    except NotImplementedError:
        if model.rounds:
            raise
        return Twin(model, {})
    doubtful = dict[str, Weight]()

    def recovered() -> Iterator[tuple[str, Array]]:
        done = 0
        for name, weight in stored:
            progress(_TASK, min(done / model.weight_count, 1))
            values = recovery.recover(name, weight)
            done += weight.values.size
            is_known = name in recovery.tensors and recovery.tensors[name].sources
            if weight.format and not is_known:
                doubtful[name] = weight
            if values is not None:
                yield name, values

    if not model.rounds:  # It is its own twin, and its weights are only checked.
        list(recovered())
        return Twin(model, recovery.tensors, recovery.missing())
    decoder = model.twin(recovered())
    if (share := _unrecovered_share(recovery.tensors)) > thresholds.MOST_UNRECOVERED:
        decoder.close()
        raise NotImplementedError(
            f"{percent(share)} of the rows of its weights are no plain rounding of the source's. "
            "Either it was made from another model, or its quantiser changes weights on purpose, "
            "as GPTQ and AWQ do"
        )
    return Twin(decoder, recovery.tensors, recovery.missing(), doubtful)


def _unrecovered_share(tensors: Mapping[str, Recovered]) -> float:
    """Each matrix counts alike, or the rows of the embedding would decide alone."""
    matrices = [each for each in tensors.values() if each.is_rounded and each.is_matrix]
    shares = [len(each.damaged) / each.rows if each.sources else 1 for each in matrices]
    return float(np.mean(shares)) if shares else 0


def _dithered(weights: Mapping[str, Weight], number: int) -> Iterator[tuple[str, Array]]:
    rng = np.random.default_rng(number)
    for name, weight in weights.items():
        values, floats = weight.values, FORMATS[str(weight.format)]
        # A number with few digits, such as 2 or 0.125, was surely meant as it is.
        mantissas, _ = np.frexp(values)
        is_exact = (mantissas * 32) % 1 == 0
        doubt = floats.eps / 2 * np.maximum(np.abs(values), floats.tiny)
        # The same draw for equal scalars, since each layer has its own copy of one constant.
        signs = (-1) ** number if values.size == 1 else rng.uniform(-1, 1, values.shape)
        is_fixed = is_exact | ~np.isfinite(values) | (np.abs(values) == floats.max)
        yield name, np.where(is_fixed, values, values + signs * doubt).astype(np.float32)
