"""Watches a function of one example on a whole batch at once, under vmap."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from tensorfuzz import Decision
from tensorfuzz.models.numerics.edges import Tap


class Watched(NamedTuple):
    """What one pass showed. The values are tensors."""

    outputs: Mapping[str, Any]
    taps: Mapping[str, Tap]
    decisions: dict[str, Decision]
    measures: dict[str, str]
    """Those of the taps that matter."""


def map_over_rows(
    watch: Callable[[Mapping[str, Any]], Watched], tensors: Mapping[str, Any]
) -> Watched:
    """`watch` is given a batch of one row. Only tensors can leave vmap, so the rest goes beside."""
    forms: list[Watched] = []

    def tensors_of(row: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        forms.append(seen := watch({name: each[None] for name, each in row.items()}))
        return (
            dict(seen.outputs),
            {name: (tap.headroom[0], tap.reached[0]) for name, tap in seen.taps.items()},
            {name: torch.as_tensor(each.distances)[0] for name, each in seen.decisions.items()},
        )

    outputs, readings, distances = torch.vmap(tensors_of)(dict(tensors))
    (form,) = forms
    return Watched(
        outputs,
        {name: Tap(tap.measure, *readings[name]) for name, tap in form.taps.items()},
        {name: replace(each, distances=distances[name]) for name, each in form.decisions.items()},
        form.measures,
    )
