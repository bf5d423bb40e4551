"""The objective for limits in the task's own terms. It also measures the error for the report."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any
from zlib import crc32

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import Array, Arrays, ConfigError, Diagnosis, Verdict, hookimpl
from tensorfuzz._outputs import flat, sides
from tensorfuzz.comparing.allowance import Allowance
from tensorfuzz.comparing.check import Check
from tensorfuzz.comparing.difference import explanation
from tensorfuzz.comparing.layers import layer_errors
from tensorfuzz.comparing.range_harm import harm_by_range
from tensorfuzz.comparing.study import CONFIDENT, HARMFUL, stray
from tensorfuzz.objectives.classes import detect_scores
from tensorfuzz.objectives.comparisons import Values

_Share = Annotated[float, Field(ge=0, le=1)]
_Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Test = Callable[[Arrays, Arrays], Array]
# The harm allowed to a seed by default. A black box gets less, as a defect may be in it.
_FOR_ROUNDING, _FOR_A_BLACK_BOX = 0.35, 0.2
# Class scores that are this far off say nothing of the source's, however unsure it is.
_FOR_SCORES = 0.7
_WORSE, _NEGLIGIBLE = 1.25, 1e-4
_ADVICE = "Quantise per channel, keep the sensitive layers wide, or set a budget that you accept."


class Budget(Check):
    """Fails past a limit that you set or, with none, if rounding overturns confident seeds."""

    min_agreement: _Share | None = None
    """The least share of the seeds on which the two models must give the same label."""
    confidence: _Share | None = None
    """No label may change where the source gives it at least this probability."""
    min_cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    """The least cosine between the two models' outputs, for embeddings."""
    atol: _Tolerance | None = None
    """Every value must be within atol + rtol * |source's|."""
    rtol: _Tolerance | None = None
    """See `atol`."""
    seeds_only: bool = False
    """Hold only the seeds to `confidence`, `min_cosine`, `atol` and `rtol`, and no mutant."""

    _tests: dict[str, _Test] = PrivateAttr()
    """The limits that any row is held to, by what it is to break them."""
    _failing: dict[str, set[int]] = PrivateAttr()
    """The limits on the seeds as a whole, and the seeds that break them."""
    _harms: Array = PrivateAttr()
    _warnings: list[str] = PrivateAttr()

    @hookimpl
    def criterion(self) -> str:
        return "; ".join([*self._failing, *self._tests])

    @hookimpl
    def judge(self, inputs: Arrays, outputs: Arrays, reference: Arrays, seed_ids: Array) -> Verdict:
        study = self._study
        ways = {
            name: study.among_seeds(inputs, seed_ids, ids) for name, ids in self._failing.items()
        }
        ways |= {name: test(outputs, reference) for name, test in self._tests.items()}
        # The search climbs the error even where it cannot fail, to tell the worst that it finds.
        closeness = np.log(study.ruler.harm(outputs, reference) + 1e-12)
        return Verdict(np.column_stack([*ways.values()]), closeness, group=list(ways))

    @hookimpl
    def diagnose(self, inputs: Arrays, seeds: Arrays) -> list[Diagnosis]:
        found = explanation(self._study, inputs)
        cause = found.cause or "Whether this is rounding or a defect is not known."
        layers = layer_errors(self._study, inputs, seeds)
        return [
            replace(
                found, kind="budget", cause=cause, advice=found.advice or _ADVICE, layers=layers
            )
        ]

    @hookimpl
    def measurements(self, closest: Sequence[Arrays], seeds: Sequence[Arrays]) -> dict[str, Any]:
        study, ruler, bench = self._study, self._study.ruler, self._study.bench
        pairs = [each[1:] for each in bench.seeds.values()]
        row, seed = (closest[0], seeds[0]) if closest else (study.seeds[0].row,) * 2
        worst, warnings = (
            (bench.model.predict(row), bench.reference.predict(row)),
            list(self._warnings),
        )
        errors = {}
        for name in ruler.floats:
            on_seeds = [ruler.measure("absolute", [name], *pair)[0] for pair in pairs]
            found = ruler.measure("absolute", [name], *worst)[0]
            errors[name] = {
                "seed_median": np.median(on_seeds),
                "seed_worst": max(on_seeds),
                "worst": max(found, *on_seeds),
            }
        if not study.explained and ruler.harm(*worst)[0] > max(HARMFUL, _WORSE * self._harms.max()):
            why = explanation(study, row)
            if why.kind not in ("defect", "overflow"):
                warnings.append(
                    f"The search found an input on which {ruler.account(*worst)}. "
                    f"{why.cause or ''}".strip()
                )
        agreement = (
            1 - np.mean([self._relabelled(*pair)[0] for pair in pairs])
            if ruler.scores or ruler.discrete
            else None
        )
        return {
            "errors": errors,
            "label_agreement": agreement,
            "harm": self._harms.mean(),
            "seeds_checksum": self._checksum(),
            "layers": [asdict(each) for each in layer_errors(study, row, seed)],
            "warnings": warnings,
        }

    def _survey(self) -> None:
        study, ruler = self._study, self._study.ruler
        self._tests, self._failing, self._warnings = self._own_tests(), {}, []
        self._harms = np.array([ruler.harm(*each[1:])[0] for each in study.bench.seeds.values()])
        if self.min_agreement is not None:
            flipped = self._seeds_where(self._relabelled)
            is_kept = len(flipped) <= (1 - self.min_agreement) * len(self._harms) + 1e-9
            self._failing[f"labels agree on under {100 * self.min_agreement:g}% of the seeds"] = (
                set() if is_kept else flipped
            )
        if self.seeds_only:
            self._failing |= {
                f"{name}, on a seed": self._seeds_where(test) for name, test in self._tests.items()
            }
            self._tests = {}
        if not (self._tests or self._failing):
            self._hold_to_the_default()
        if baseline := (study.context.baseline or {}).get("budget"):
            self._hold_to(baseline)

    def _own_tests(self) -> dict[str, _Test]:
        ruler, tests = self._study.ruler, dict[str, _Test]()
        if self.min_agreement is not None or self.confidence is not None:
            # Asking about labels says that the model's vectors are class scores.
            seen = self._study.context.seed_reference or {}
            vectors = (name for name in ruler.floats if len(sides(seen[name])) == 1)
            ruler.scores = ruler.scores or {name: detect_scores(seen[name]) for name in vectors}
            if not (ruler.scores or (ruler.discrete and self.confidence is None)):
                raise ConfigError(
                    "objectives.budget: the model has no output that holds class scores."
                )
        if self.confidence is not None:
            tests[f"a label with confidence {self.confidence:g} or more changes"] = partial(
                ruler.overturned, confidence=self.confidence
            )
        if (least := self.min_cosine) is not None:
            tests[f"the cosine falls below {least:g}"] = self._by_output(
                lambda a, b: ~(_cosine(a, b) >= least)
            )
        if self.atol is not None or self.rtol is not None:
            values = Values(self.atol or 0, self.rtol or 0)
            name = f"a value is off by more than {values.atol:g} + {values.rtol:g} x the source's"
            tests[name] = self._by_output(lambda ours, theirs: values.compare(ours, theirs).failed)
        return tests

    def _by_output(self, fails: Callable[[Array, Array], Array]) -> _Test:
        if not (names := self._study.ruler.floats):
            raise ConfigError("objectives.budget: the model has no output that holds floats.")

        def test(ours: Arrays, theirs: Arrays) -> Array:
            pairs = [(ours[name], theirs[name]) for name in names]
            masks = [
                fails(a, b) if sides(a) == sides(b) else np.ones(len(b), bool) for a, b in pairs
            ]
            return np.asarray(np.any(masks, axis=0))

        return test

    def _hold_to_the_default(self) -> None:
        study, ruler, allowance = self._study, self._study.ruler, Allowance(self._study)
        is_open = not (study.twin or study.is_exact)
        limit = _FOR_A_BLACK_BOX if is_open else _FOR_ROUNDING
        # Rounding may move an unsure answer's scores a long way, and overturn nothing.
        values = [n for n in ruler.floats or ruler.discrete if is_open or n not in ruler.scores]

        def is_harmed(ours: Arrays, theirs: Arrays) -> Array:
            return np.asarray(
                ruler.overturned(ours, theirs, CONFIDENT)
                | (ruler.measure("harm", values, ours, theirs) > limit)
                | (ruler.measure("harm", ruler.scores, ours, theirs) > _FOR_SCORES)
            )

        harmed = set() if study.explained else self._seeds_where(is_harmed)
        for at in sorted(harmed):  # A seed that another objective reports is not counted twice.
            seed = study.bench.seeds[at]
            excess = allowance.excess(*seed)
            if max(excess.defect[0], excess.runtime[0]) > 1 or harm_by_range(study, *seed)[0]:
                harmed.remove(at)
        ways = ["a confident label changes, or the scores are lost,"] * bool(ruler.scores) + [
            f"a result is over {limit:.0%} off"
        ] * bool(values)
        is_stray = len(harmed) <= stray(len(self._harms))
        self._failing[f"{' or '.join(ways)} on more than a stray seed"] = (
            set() if is_stray else harmed
        )
        if harmed and is_stray:
            self._warnings.append(
                f"On {len(harmed)} of {len(self._harms):,} seeds, {' or '.join(ways)}."
            )

    def _hold_to(self, baseline: Any) -> None:
        if baseline["seeds_checksum"] != self._checksum():
            raise ConfigError(
                "The baseline was run on other seeds, so its errors cannot be compared."
            )
        limit = _WORSE * float(baseline["harm"]) + _NEGLIGIBLE
        worse = np.array(list(self._study.bench.seeds))[self._harms > limit]
        name = "the seeds' mean error is a quarter above the baseline's"
        self._failing[name] = set(worse.tolist()) if self._harms.mean() > limit else set()

    def _relabelled(self, ours: Arrays, theirs: Arrays) -> Array:
        ruler = self._study.ruler
        return np.asarray(ruler.overturned(ours, theirs, 0) | (ruler.mismatch(ours, theirs) > 0))

    def _seeds_where(self, test: _Test) -> set[int]:
        return {at for at, seed in self._study.bench.seeds.items() if test(*seed[1:])[0]}

    def _checksum(self) -> int:
        seeds = self._study.context.seeds.values()
        return crc32(
            b"".join(
                repr(c.tolist()).encode() if c.dtype.kind == "T" else c.astype(np.float32).tobytes()
                for c in seeds
            )
        )


def _cosine(ours: Array, theirs: Array) -> Array:
    ours, theirs = flat(ours).astype(float), flat(theirs).astype(float)
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return np.where((ours == theirs).all(axis=1), 1, (ours * theirs).sum(axis=1) / lengths)
