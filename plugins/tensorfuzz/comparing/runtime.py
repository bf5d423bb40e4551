"""The objective for a runtime that departs from what its own graph says."""

from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Diagnosis, Verdict, hookimpl
from tensorfuzz.comparing.allowance import Allowance
from tensorfuzz.comparing.check import Check
from tensorfuzz.comparing.machine import machine
from tensorfuzz.comparing.study import HARMFUL, Study, stray

# Two sound kernels round a few values to other levels, which sets off about as much noise again.
_MARGIN, _LEAST_HARM = 3, HARMFUL / 5
_SATURATION = (
    "On a CPU with AVX2 and no VNNI, products of 8-bit numbers saturate. Quantise with "
    "reduce_range=True or with unsigned weights, or check on the CPU that you will deploy on."
)


class Runtime(Check):
    """Fails when the runtime's result is not what the model's own graph specifies."""

    _allowance: Allowance = PrivateAttr()
    _harms: dict[int, float] = PrivateAttr()

    @hookimpl
    def criterion(self) -> str:
        return "the runtime departs from what the model's own graph says"

    @hookimpl
    def judge(self, inputs: Arrays, outputs: Arrays, reference: Arrays, seed_ids: Array) -> Verdict:
        if self._study.is_exact:
            excess = self._allowance.excess(inputs, outputs, reference)
            return Verdict(excess.runtime > 1, severity=excess.harm)
        failed, severity = (
            self._study.among_seeds(inputs, seed_ids, self._harms),
            np.zeros(len(seed_ids)),
        )
        severity[failed] = [self._harms[at] for at in seed_ids[failed]]
        return Verdict(failed, severity=severity)

    @hookimpl
    def diagnose(self, inputs: Arrays) -> list[Diagnosis]:
        return [departure(self._study, inputs)]

    @hookimpl
    def measurements(self) -> dict[str, Any]:
        return {"machine": machine()}

    def _survey(self) -> None:
        study, twin = self._study, self._study.twin
        self._allowance, self._harms = Allowance(study), {}
        if not (twin and twin.quantisers):
            return
        rows, real, right = zip(
            *((s.row, s.outputs, s.reference) for s in study.seeds), strict=True
        )
        written = [twin.as_written(row) for row in rows]
        noise = study.harm_on_seeds(
            [twin.run(row, "stored", rounded=set(twin.quantisers)) for row in rows]
        )
        harms = study.harm_on_seeds(real, written)
        departs = harms > np.maximum(_MARGIN * np.maximum(noise, np.median(noise)), _LEAST_HARM)
        departs &= study.harm_on_seeds(real, right) > study.harm_on_seeds(written, right)
        if departs.sum() > stray(len(rows)):
            self._harms = {study.seeds[at].id: float(harms[at]) for at in np.flatnonzero(departs)}
            study.explained = True


def departure(study: Study, row: Arrays) -> Diagnosis:
    assert study.twin is not None
    ruler, model, written = study.ruler, study.bench.model, study.twin.as_written(row)

    def distance(outputs: Arrays) -> float:
        return float(ruler.measure("absolute", ruler.floats or ruler.discrete, outputs, written)[0])

    on, facts = distance(model.predict(row)), machine()
    cause = (
        f"The graph is sound here, but the runtime's result is {on:.3g} away from what it specifies"
    )
    if (plain := model.unoptimised(row)) is not None:
        cause += f", and {distance(plain):.3g} away with its optimiser off"
    saturates = (
        study.twin.quantisers
        and "avx2" in facts["features"]
        and not any("vnni" in f for f in facts["features"])
    )
    advice = (
        _SATURATION
        if saturates
        else "Lower the runtime's optimisation level, or try another version of it."
    )
    return Diagnosis(kind="runtime", cause=f"{cause}. The CPU is {facts['cpu']}.", advice=advice)
