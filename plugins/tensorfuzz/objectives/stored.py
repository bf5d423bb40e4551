"""Comparisons as a run stores them, so that a replay applies the same ones to another model."""

from dataclasses import fields
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz.metrics.agreement import Choice, Labels, Text, Values

_WAYS = {"labels": Labels, "values": Values, "text": Text, "choice": Choice}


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
