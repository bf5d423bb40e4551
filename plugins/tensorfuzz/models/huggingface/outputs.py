"""Reads a transformer's own outputs, and makes the summaries that steer a search."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import torch

from tensorfuzz import Array

STEPS = "step_logits"

Part: TypeAlias = tuple[list[int], dict[str, Any]]
"""The positions of some rows, and their outputs: tensors, and an array for text."""


def own_outputs(result: Any) -> dict[str, Any]:
    """A cache, or the tuple of every layer's states, is no tensor."""
    return {name: each for name, each in result.items() if torch.is_tensor(each) and each.dim()}


def joined(parts: Iterable[Part], to_array: Callable[[Any], Array]) -> dict[str, Any]:
    """Put rows back in their order. Where their sizes differ, an output holds an array for each."""
    read = [(rows, {n: to_array(each) for n, each in outputs.items()}) for rows, outputs in parts]
    if len(read) == 1:
        return read[0][1]
    order, named = np.argsort([at for rows, _ in read for at in rows]), dict[str, Any]()
    for name in read[0][1]:
        arrays = [outputs[name] for _, outputs in read]
        if len({each.shape[1:] for each in arrays}) == 1:
            named[name] = np.concatenate(arrays)[order]
        else:
            every = [row for each in arrays for row in each]
            named[name] = np.fromiter((every[at] for at in order), object)
    return named


def extremes(logits: Any, counts: Any = None) -> Any:
    """Return the least and the greatest along the last axis. NaN anywhere shows in both."""
    both = torch.stack([logits.amin(dim=-1), logits.amax(dim=-1)], dim=-1).float()
    return both if counts is None else torch.where(counts.unsqueeze(-1), both, 0)


def holds_values(model: Any, task: str) -> tuple[str, ...]:
    """Return `logits` unless they are one choice among classes."""
    problem = getattr(model.config, "problem_type", None)
    is_choice = task == "classifier" and problem in (None, "single_label_classification")
    return () if is_choice else ("logits",)
