"""Watches the decisions, such as a router's, that a transformer takes as it reads its input."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch

from tensorfuzz import Decision
from tensorfuzz.models.numerics.decision_log import as_arrays
from tensorfuzz.models.torch.taps import Taps
from tensorfuzz.models.torch.tensors import to_numpy
from tensorfuzz.sdk import join_decisions


def decisions_of(
    submodules: Mapping[str, Any],
    feeds: Iterable[tuple[list[int], dict[str, Any]]],
    watch: Collection[str],
) -> dict[str, Decision]:
    model, parts = submodules[""], []
    body = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
    for rows, tensors in feeds:
        # A mask only follows the length, which has a mutator of its own.
        moved = [each for name, each in tensors.items() if "mask" not in name]
        with torch.inference_mode(), Taps(moved, len(rows), (), submodules, watch) as taps:
            body(**tensors)
        parts.append((rows, as_arrays(taps.decisions.decider.log.decisions(), to_numpy)))
    return join_decisions(parts, sum(len(rows) for rows, _ in parts))
