"""Comparisons as a run stores them, so that a replay applies the same ones to another model."""

import re
from dataclasses import fields
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz.metrics.agreement import Agreement, Choice, Labels, Text, Values

_WAYS = {"labels": Labels, "values": Values, "text": Text, "choice": Choice}
_FORMAT_1 = r"(?: in|,) {} by (?:label \(read as (\w+)\)|value \(atol (\S+), rtol (\S+)\))(?:,|$)"


def saved(way: Any, prefix: str) -> dict[str, Array]:
    state = {
        f"{prefix}/way": np.array(next(n for n, kind in _WAYS.items() if isinstance(way, kind)))
    }
    for field in fields(way):
        value, key = getattr(way, field.name), f"{prefix}/{field.name}"
        state |= saved(value, key) if isinstance(value, Labels | Values) else {key: np.array(value)}
    return state


def loaded(state: Arrays, prefix: str) -> Any:
    if (value := state.get(prefix)) is not None:
        return value if value.ndim else value.item()
    kind = _WAYS[state[f"{prefix}/way"].item()]
    return kind(**{field.name: loaded(state, f"{prefix}/{field.name}") for field in fields(kind)})


def from_criterion(name: str, criterion: str, labels: Labels) -> Agreement | None:
    """A run of format 1 kept its comparisons only in words."""
    if not (found := re.search(_FORMAT_1.format(re.escape(name)), criterion)):
        return None
    return labels if found[1] else Values(float(found[2]), float(found[3]))
