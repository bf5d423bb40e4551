"""Finds the nodes that make the twin differ from the source, and tests that they do.

A step that has the value of some tensor of the source's *agrees*. The suspects lie between those
that agree and the next that should. They are to blame if the error stays when they are given the
source's inputs, and goes when the source's result is put in their place.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from tensorfuzz import Array, Arrays, Step
from tensorfuzz._outputs import take
from tensorfuzz.comparing.partners import Partners, relative_error
from tensorfuzz.comparing.study import Study
from tensorfuzz.comparing.treatment import Treatment, source_values

_MOST_CAUSES, _MOST_TRIALS, _MOST_UNRELATED = 3, 12, 4
_ROUNDING, _RELATED, _CURED, _GONE = 1e-4, 0.7, 0.3, 0.03
_LOOSEST_MATCH = 0.3
_MOST_NAMED, _MOST_IN_A_LAYER = 6, 40
_PLUMBING = re.compile(r"quantize|cast|identity|input|to_copy", re.IGNORECASE)


class Suspects(NamedTuple):
    steps: list[Step]
    """In the model's order."""
    test: str
    """What made the error go."""
    is_everything: bool = False
    """They are the whole model, so the test showed nothing."""

    @property
    def culprits(self) -> tuple[str, ...]:
        """Nothing, if the error was only narrowed down to a long stretch."""
        real = [s for s in self.steps if not _PLUMBING.search(s.operation)] or self.steps
        nodes = list(dict.fromkeys(name for s in real for name in (s.layer, s.node) if name))
        if self.is_everything and len({step.node for step in real}) > 2:
            return ()
        if len({step.node for step in real}) <= _MOST_NAMED:
            return tuple(nodes)
        paths = [f"{step.layer}." if step.layer else step.node for step in real]
        shared = paths[0][: Prefix.similarity(min(paths), max(paths))]
        layer = re.sub(r"[./]?[^./]*$", "", shared)
        return (layer,) if layer and len(real) <= _MOST_IN_A_LAYER else ()


class _Look(NamedTuple):
    gap: float
    steps: dict[str, Step]
    values: dict[str, Array]


class Inquiry:
    def __init__(self, study: Study, row: Arrays) -> None:
        assert study.twin is not None
        self._study, self._twin = study, study.twin
        infos = (study.context.model, study.context.reference)
        # A model with a fixed batch pads the row, and its tensors must match the other's.
        self._row = take(row, [0] * max((info and info.batch_size) or 1 for info in infos))
        self._right = study.bench.reference.predict(self._row)
        self._partners = Partners(source_values(study.bench, self._row))
        self._put: dict[str, Array] = {}
        self._noise: dict[str, float] = {}

    def __iter__(self) -> Iterator[Suspects]:
        look = self._look({})
        enough = max(self._study.tolerance, min(look.gap, 1) / 30)
        for _ in range(_MOST_CAUSES):
            enough = max(enough, self._shake(look))
            if not (found := self._next_cause(look)):
                return
            yield found[0]
            self._put |= found[1]
            before, look = look, self._look({})
            # An error that grew may be the experiment's own, and would be blamed on the next layer.
            if not (enough < look.gap <= 2 * before.gap and found[0].culprits):
                return

    def _next_cause(self, look: _Look) -> tuple[Suspects, Arrays] | None:
        agreeing, taken = dict[str, Array](), set[str]()
        for name, value in look.values.items():
            if name in self._put:
                agreeing[name] = self._put[name]
            elif twins := self._equals(name, value):
                agreeing[name] = twins[0][1]
                taken.update(partner for partner, _ in twins)
        if self._is_cured(look, self._try(agreeing)):
            return self._hidden_cause(look, agreeing)
        bad = _unmended(look.steps, agreeing)
        best: tuple[Suspects, Arrays] | None = None
        least = np.inf
        for name, value, is_namesake in self._trials(look, bad, taken):
            if (after := self._try(agreeing | {name: value}, keeps_values=True)) is None:
                continue
            later = (n for n in _after(look.steps, name, bad) if n in after.values)
            is_mended = any(
                _is_computed(after.values[n], value) and self._equals(n, after.values[n])
                for n in later
            )
            is_sure = (
                is_mended
                or after.gap < _GONE * min(look.gap, 3)
                or (is_namesake and after.gap < 0.9 * look.gap)
            )
            # A wrong value may lessen the error by luck, so a later step may yet do better.
            if is_sure or (self._is_cured(look, after) and after.gap < _CURED * least):
                test = f"the source's value is put in the place of {look.steps[name].node}"
                steps = _before(look.steps, name, bad)
                suspects = Suspects(steps, test, len(steps) == len(_unmended(look.steps, {})))
                if suspects.culprits or not (best and best[0].culprits):
                    best, least = (suspects, {name: value}), after.gap
                if is_sure:
                    break
        if best and best[0].culprits:
            return best
        return self._needless_steps(look, agreeing, bad) or best

    def _trials(
        self, look: _Look, bad: list[str], taken: set[str]
    ) -> Iterator[tuple[str, Array, bool]]:
        """Yield steps, each with a tensor of the source's that it may have been meant to equal."""
        tensors, count, unrelated = self._partners.tensors, 0, 0
        order = list(tensors)
        earlier = set(order[: max(map(order.index, taken), default=0)])
        for name in (each for each in bad if each in look.values):
            value = look.values[name]
            finite = np.nan_to_num(value, posinf=0, neginf=0)
            near = {
                each.name: each.of(tensors, value.shape)
                for each in self._partners.nearest(finite, 2, taken)
            }
            options = [
                (v, n == name) for n, v in near.items() if relative_error(finite, v) < _RELATED
            ]
            if name in tensors and name not in taken and tensors[name].shape == value.shape:
                options.insert(0, (tensors[name], True))
            elif (
                not options and unrelated < _MOST_UNRELATED
            ):  # Wholly wrong values resemble nothing.
                layouts = [
                    e for e in self._partners.layouts(value.shape) if e.name not in taken | earlier
                ]
                options = [
                    (e.of(tensors, value.shape), False)
                    for e in layouts
                    if e.name == layouts[0].name
                ][:2]
                unrelated += bool(options)
            for option, is_namesake in options:
                if (count := count + 1) > _MOST_TRIALS:
                    return
                yield name, option, is_namesake

    def _needless_steps(
        self, look: _Look, agreeing: Arrays, bad: list[str]
    ) -> tuple[Suspects, Arrays] | None:
        """A step that the source lacks, such as a cut, has no partner. So try without it."""
        skipped = {
            name: look.values[reads[0]]
            for name in bad
            if len(reads := [n for n in look.steps[name].reads if n in look.steps]) == 1
            and reads[0] in look.values
            and (reads[0] in agreeing or look.steps[reads[0]].operation == "input")
        }
        for put in [*({name: value} for name, value in skipped.items()), skipped][
            -_MOST_UNRELATED - 1 :
        ]:
            if put and self._is_cured(look, self._try(put)):
                return Suspects([look.steps[name] for name in put], "that is left out"), put
        return None

    def _hidden_cause(self, look: _Look, agreeing: Arrays) -> tuple[Suspects, Arrays] | None:
        """The error is too small to show in one step. Bisect for where mending it first helps."""
        names, low, high = list(agreeing), 0, len(agreeing)
        while high - low > 1:
            middle = (low + high) // 2
            is_cured = self._is_cured(look, self._try({n: agreeing[n] for n in names[:middle]}))
            low, high = (low, middle) if is_cured else (middle, high)
        mended = {name: agreeing[name] for name in names[:low]}
        before = self._try(mended) if names else None
        if before is None or before.gap < (1 - _CURED) * look.gap:  # It builds up along the way.
            return None
        steps = _before(look.steps, last := names[low], [n for n in look.steps if n not in mended])
        test = f"the source's value is put in the place of {look.steps[last].node}"
        return Suspects(steps, test), {last: agreeing[last]}

    def _equals(self, name: str, value: Array) -> list[tuple[str, Array]]:
        # A value that is mostly noise, such as zeros with a doubtful bias, would equal anything.
        limit = min(_ROUNDING + 3 * self._noise.get(name, 0), _LOOSEST_MATCH)
        tensors = self._partners.tensors
        near = (
            (each.name, each.of(tensors, value.shape)) for each in self._partners.nearest(value, 3)
        )
        return [
            (partner, theirs) for partner, theirs in near if relative_error(value, theirs) <= limit
        ]

    def _shake(self, look: _Look) -> float:
        """Learn what the unknown rounding of weights does to each step, and to the outputs."""
        if not self._twin.restoration.doubtful_count:
            return 0
        outputs = self._twin.treated(
            self._row, shaken := Treatment(put=self._put, keeps_values=True), 0
        )
        self._noise = {
            name: relative_error(value, look.values[name])
            for name, value in shaken.values.items()
            if name in look.values and value.shape == look.values[name].shape
        }
        return 6 * float(
            self._study.ruler.peak(outputs, self._twin.run(self._row, put=self._put))[0]
        )

    def _look(self, put: Arrays, keeps_values: bool = True) -> _Look:
        treatment, ruler = (
            Treatment(put={**self._put, **put}, keeps_values=keeps_values),
            self._study.ruler,
        )
        outputs = self._twin.treated(self._row, treatment)
        gap = max(ruler.peak(outputs, self._right)[0], ruler.mismatch(outputs, self._right)[0])
        return _Look(float(gap), treatment.steps, treatment.values)

    def _try(self, put: Arrays, keeps_values: bool = False) -> _Look | None:
        try:
            return self._look(put, keeps_values)
        except Exception:  # A wrong guess may not fit the next operation.
            return None

    @staticmethod
    def _is_cured(before: _Look, after: _Look | None) -> bool:
        return after is not None and after.gap < _CURED * min(before.gap, 3)


def _is_computed(result: Array, given: Array) -> bool:
    """Zeros, or the source's own values in another order, would agree whatever was put in."""
    return bool(result.any()) and not np.array_equal(np.sort(result, None), np.sort(given, None))


def _unmended(steps: dict[str, Step], agreeing: Arrays) -> list[str]:
    """Return the steps that lead to an output by no step that agrees."""
    read = {name for step in steps.values() for name in step.reads}
    bad, needed = [], steps.keys() - read
    for name, step in reversed(steps.items()):
        if name in needed and name not in agreeing and step.operation != "input":
            bad.append(name)
            needed.update(step.reads)
    return bad[::-1]


def _before(steps: dict[str, Step], last: str, among: list[str]) -> list[Step]:
    found, needed = [], {last}
    for name in reversed(among):
        if name in needed:
            found.append(steps[name])
            needed.update(steps[name].reads)
    return found[::-1]


def _after(steps: dict[str, Step], first: str, among: list[str]) -> list[str]:
    """Return the next few steps that compute something from one."""
    reached = [first]
    for name in among:
        if len(reached) <= _MOST_TRIALS and not set(reached).isdisjoint(steps[name].reads):
            reached.append(name)
    return [name for name in reached[1:] if not _PLUMBING.search(steps[name].operation)]
