"""The objective for calibrated ranges that do not fit the data."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Diagnosis, Step, Verdict, hookimpl
from tensorfuzz.comparing.check import Check
from tensorfuzz.comparing.layers import layer_errors
from tensorfuzz.comparing.study import CONFIDENT, HARMFUL, Study, stray
from tensorfuzz.comparing.treatment import Treatment

_CLIPPED, COARSE = "ranges too narrow", "ranges too wide"
_FAR_TOO_WIDE = 6
_MOST_SUSPECTS, _MOST_CULPRITS = 12, 3
_ADVICE = {
    _CLIPPED: "Calibrate again, on more inputs that are like the seeds and are scaled as they are.",
    COARSE: "Calibrate again, on inputs that are scaled as the seeds are and have no outliers.",
}


@dataclass(kw_only=True)
class Usage:
    """What some rows ask of one quantiser."""

    node: str
    low: float
    high: float
    seen_low: float = 0
    seen_high: float = 0
    clipped: float = 0
    """The share of values beyond its range, in the row that has the most."""
    rows_clipped: int = 0

    @property
    def reach(self) -> float:
        """How many times as wide as its range the values are."""
        return (self.seen_high - self.seen_low) / (self.high - self.low)

    @property
    def overshoot(self) -> float:
        return max(self.low - self.seen_low, self.seen_high - self.high) / (self.high - self.low)

    def __str__(self) -> str:
        given = f"[{self.seen_low:.3g}, {self.seen_high:.3g}]"
        return f"{self.node} covers [{self.low:.3g}, {self.high:.3g}] and is given {given}"


class Calibration(Check):
    """Fails when a quantiser's range clips the seeds or is far too wide, and that harms several."""

    _usage: dict[str, Usage] = PrivateAttr()
    _harms: dict[str, dict[int, float]] = PrivateAttr()
    """For each way to be wrong: the harmed seeds."""

    @hookimpl
    def criterion(self) -> str:
        return "a quantiser's range is too narrow or far too wide, and harms several seeds"

    @hookimpl
    def judge(self, inputs: Arrays, seed_ids: Array) -> Verdict:
        failed, severity = np.zeros((len(seed_ids), 2), bool), np.zeros(len(seed_ids))
        for at, way in enumerate((_CLIPPED, COARSE)):
            if self._fails(way):
                failed[:, at] = hit = self._study.among_seeds(inputs, seed_ids, self._harms[way])
                severity[hit] = np.maximum(
                    severity[hit], [self._harms[way][n] for n in seed_ids[hit]]
                )
        return Verdict(failed, severity=severity, group=[_CLIPPED, COARSE])

    @hookimpl
    def diagnose(self, inputs: Arrays, seeds: Arrays, group: str) -> list[Diagnosis]:
        found = misfit(self._study, inputs, group, self._usage)
        return [replace(found, layers=layer_errors(self._study, inputs, seeds))]

    @hookimpl
    def measurements(self) -> dict[str, Any]:
        count = len(self._study.seeds)
        warnings = [
            f"Some quantisers have {way}. That harms only {len(harms)} of {count} seeds."
            for way, harms in self._harms.items()
            if harms and not self._fails(way)
        ]
        return {"quantisers": [asdict(each) for each in self._usage.values()], "warnings": warnings}

    def _fails(self, way: str) -> bool:
        return len(self._harms.get(way, ())) > stray(len(self._study.seeds))

    def _survey(self) -> None:
        study, twin = self._study, self._study.twin
        self._usage, self._harms = {}, {}
        if not (twin and twin.calibrated):
            return
        self._usage = usage_by(study, [seed.row for seed in study.seeds])
        real = study.harm_on_seeds(
            *zip(*((s.outputs, s.reference) for s in study.seeds), strict=True)
        )
        for way, treatment in ((_CLIPPED, "limited"), (COARSE, "rounded")):
            if not (names := misfits(self._usage, way)):
                continue
            results = [twin.run(seed.row, **{treatment: set(names)}) for seed in study.seeds]  # type: ignore[arg-type]
            harms, pairs = (
                study.harm_on_seeds(results),
                zip(results, study.lifted_seeds, strict=True),
            )
            flips = [study.ruler.overturned(*pair, CONFIDENT)[0] for pair in pairs]
            harmed = ((harms > HARMFUL) | flips) & (real > harms / 2)
            self._harms[way] = {
                study.seeds[at].id: float(harms[at]) for at in np.flatnonzero(harmed)
            }
            study.explained |= self._fails(way)


def usage_by(study: Study, rows: Sequence[Arrays]) -> dict[str, Usage]:
    assert study.twin is not None
    found: dict[str, Usage] = {}

    class Watching(Treatment):
        def __call__(self, step: Step, value: Array) -> Array:
            value = super().__call__(step, value)
            if step.range is not None and (finite := value[np.isfinite(value)]).size:
                low, high = step.range
                own = found.setdefault(
                    step.name,
                    Usage(node=step.node, low=float(np.min(low)), high=float(np.max(high))),
                )
                share = float(np.mean((value < low - step.spacing) | (value > high + step.spacing)))
                own.seen_low, own.seen_high = (
                    min(own.seen_low, float(finite.min())),
                    max(own.seen_high, float(finite.max())),
                )
                own.clipped, own.rows_clipped = (
                    max(own.clipped, share),
                    own.rows_clipped + (share > 0),
                )
            return value

    for row in rows:
        study.twin.treated(row, Watching())
    return found


def misfit(
    study: Study, row: Arrays, way: str = _CLIPPED, usage: dict[str, Usage] | None = None
) -> Diagnosis:
    """Try each suspect alone, with every other quantiser out."""
    assert study.twin is not None
    twin, usage, usual = study.twin, usage or usage_by(study, [row]), study.lifted(row)

    def harm_of(names: Collection[str]) -> float:
        treatment: Any = {"limited" if way == _CLIPPED else "rounded": names}
        return float(study.ruler.harm(twin.run(row, **treatment), usual)[0])

    suspects = misfits(usage, way)
    harms = {name: harm_of({name}) for name in suspects[:_MOST_SUSPECTS]}
    enough, order = max(harm_of(set(suspects)) / 5, max(harms.values(), default=0) / 3), list(usage)
    guilty = sorted(
        (n for n in harms if harms[n] >= enough),
        key=lambda n: (-round(harms[n], 4), order.index(n)),
    )
    guilty = guilty[:_MOST_CULPRITS]
    fault = (
        "clip the data"
        if way == _CLIPPED
        else "are so wide that their steps are too coarse for the data"
    )
    cause = f"The ranges of {len(suspects)} of {len(usage)} quantisers {fault}. "
    if guilty:
        listed = "; ".join(str(usage[name]) for name in guilty)
        cause += f"Tried alone, these do the most harm: {listed}."
    else:
        cause += "No one of them does much of the harm alone."
    culprits = dict.fromkeys(node for name in guilty for node in _nodes(twin.steps, name))
    return Diagnosis(
        group=way, kind="calibration", culprits=tuple(culprits), cause=cause, advice=_ADVICE[way]
    )


def misfits(usage: dict[str, Usage], way: str) -> list[str]:
    """Return the quantisers that are wrong in this way, the worst first."""
    if way == _CLIPPED:
        return sorted((n for n in usage if usage[n].clipped), key=lambda n: -usage[n].overshoot)
    return sorted(
        (n for n in usage if 0 < usage[n].reach < 1 / _FAR_TOO_WIDE), key=lambda n: usage[n].reach
    )


def _nodes(steps: dict[str, Step], name: str) -> list[str]:
    """Return a quantiser's name and, if it is a node of its own, that of the one before it."""
    step = steps[name]
    feeding = [steps[n] for n in step.reads if n in steps and "quantize" in step.operation.lower()]
    return [step.node, *(each.node for each in feeding if each.operation != "input")]
