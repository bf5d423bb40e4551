"""Remembers how near the search took each risky operation to its edge."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tensorfuzz_core.spec.arrays import Arrays
from tensorfuzz_core.spec.exchange import Risk
from tensorfuzz_core.spec.results import Approach


class Approaches:
    def __init__(self, seed_risks: Mapping[str, Risk]) -> None:
        self._nearest = {
            name: Approach(
                operation=name,
                measure=risk.measure,
                seed_headroom=float(risk.headroom.min()),
                headroom=float(risk.headroom.min()),
                reached=bool(risk.reached.any()),
            )
            for name, risk in seed_risks.items()
        }

    def record(self, risks: Mapping[str, Risk]) -> None:
        for name, risk in risks.items():
            known = self._nearest[name]
            headroom = min(known.headroom, float(risk.headroom.min()))
            reached = known.reached or bool(risk.reached.any())
            if (headroom, reached) != (known.headroom, known.reached):
                self._nearest[name] = replace(known, headroom=headroom, reached=reached)

    def save_state(self) -> Arrays:
        return {
            "headroom": np.array([each.headroom for each in self._nearest.values()]),
            "reached": np.array([each.reached for each in self._nearest.values()]),
        }

    def load_state(self, state: Arrays) -> None:
        for at, (name, known) in enumerate(self._nearest.items()):
            headroom, reached = float(state["headroom"][at]), bool(state["reached"][at])
            self._nearest[name] = replace(known, headroom=headroom, reached=reached)

    def listed(self) -> tuple[Approach, ...]:
        """Return those that reached their edge, then those that the search moved the most."""
        return tuple(sorted(self._nearest.values(), key=lambda a: (not a.reached, _share_left(a))))


def _share_left(approach: Approach) -> float:
    moved = approach.headroom < approach.seed_headroom
    return approach.headroom / approach.seed_headroom if moved else 1.0
