"""The gradient of a closeness signal by the inputs.

Objectives are plain NumPy, so the slope of closeness by the outputs is found by nudging them,
which costs no execution. The model then carries that slope back to its inputs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorfuzz_core.execution.executor import IN_THE_REFERENCE, Execution, Executor
from tensorfuzz_core.execution.objective import Objective, signal_owners
from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.execution.watch import Watch
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.search.budget import RunBudget
from tensorfuzz_core.spec.arrays import Array, Arrays, concatenate, flat, frozen, take
from tensorfuzz_core.spec.exchange import Target, Trace
from tensorfuzz_core.spec.shapes import shape_groups

COST = 3
_NUDGE = 1e-6
# Of a wide output, only this many of the largest and of the smallest elements are nudged.
_PROBES_PER_END = 24
_NUDGED_ELEMENTS, _COPIED_ELEMENTS = 2**16, 2**21

# Columns by name under "outputs", "reference" and "risks".
_Parts = dict[str, dict[str, Array]]
_Probes = dict[tuple[str, str], Array]


@dataclass
class GradientQuota:
    executions: int | None
    spent: int = 0

    def affords(self, executions: int) -> bool:
        return self.executions is None or self.spent + executions <= self.executions

    def take(self, rows: int) -> int:
        """Pay for as many of these rows as can be afforded, and return how many that is."""
        if self.executions is not None:
            rows = min(rows, (self.executions - self.spent) // COST)
        self.spent += COST * rows
        return rows


class Gradients:
    def __init__(self, executor: Executor, objectives: list[Objective], limits: Limits) -> None:
        self._executor, self._objectives = executor, objectives
        self._limits = limits
        self._differentiable: list[Runner] = []

    def probe(self, row: Arrays, budget: RunBudget) -> bool:
        """Find out which of the models give gradients, on one row that they are known to run."""
        if budget.affordable(COST) == COST:
            runners = self._executor.runners
            self._differentiable = [each for each in runners if each.gradient(row, {}, {}, {})]
            budget.executions += COST * bool(self._differentiable)
        return bool(self._differentiable)

    def __call__(
        self,
        rows: Arrays,
        seed_ids: Array,
        signals: Array,
        targets: Mapping[int, Sequence[Target]],
        watch: Watch,
        quota: GradientQuota,
    ) -> Arrays:
        rows, valid = self._limits.enforce(rows, seed_ids)
        floats = [name for name in self._limits.ranges if rows[name].dtype.kind == "f"]
        slopes = {n: np.zeros(rows[n].shape, np.result_type(rows[n], np.float32)) for n in floats}
        chosen = np.flatnonzero(valid & (signals >= 0))
        if not len(chosen := chosen[: quota.take(len(chosen))]):
            return slopes
        run = self._executor.execute_mutants(take(rows, chosen), seed_ids[chosen], watch)
        if not (usable := run.complete).any():
            return slopes
        run, chosen = run.take(usable), chosen[usable]
        if shape_groups(run.model.outputs, run.reference or {}):  # Their values set their sizes.
            return slopes
        weights = self._weights_in_chunks(run, signals[chosen])
        if not watch:
            weights["risks"] = {}
        for gradient in self._backward(run, weights | _towards(targets, signals[chosen])):
            for name in slopes.keys() & gradient.keys():
                slope = gradient[name]
                if not np.isfinite(slope).all():
                    slope = np.nan_to_num(slope, posinf=1e38, neginf=-1e38)
                slopes[name][chosen] += slope
        return slopes

    def _backward(self, run: Execution, weights: _Parts) -> list[Arrays]:
        model, reference = self._executor.model, self._executor.reference
        gradients = []
        if model in self._differentiable:
            gradients.append(
                model.gradient(run.inputs, weights["outputs"], weights["risks"], weights["ours"])
            )
        if reference is not None and reference in self._differentiable:
            own = weights["reference"]
            if model not in self._differentiable and not any(w.any() for w in own.values()):
                # The signal reads only the model, so its reference stands in for it.
                shared = {n: w for n, w in weights["outputs"].items() if n in own}
                own = {n: w for n, w in shared.items() if w.shape == own[n].shape}
            original = {new: old for old, new in self._executor.reference_names.items()}
            own = {original.get(name, name): weight for name, weight in own.items()}
            gradients.append(reference.gradient(run.inputs, own, {}, weights["theirs"]))
        return [gradient for gradient in gradients if gradient]

    def _weights_in_chunks(self, run: Execution, signals: Array) -> _Parts:
        """Every row is copied for each nudge, so wide ones go a few at a time."""
        is_read = any(each.component.wants("judge", "inputs") for each in self._objectives)
        if not (is_read or self._limits.axes.varying):
            run = replace(run, inputs={})
        columns = (*run.inputs.values(), *run.model.outputs.values())
        size = max(1, _NUDGED_ELEMENTS * len(run) // max(1, sum(column.size for column in columns)))
        chunks = np.array_split(np.arange(len(run)), -(-len(run) // size))
        parts = [self._weights(run.take(rows), signals[rows]) for rows in chunks]
        return {part: dict(concatenate([each[part] for each in parts])) for part in parts[0]}

    def _weights(self, run: Execution, signals: Array) -> _Parts:
        """Return the slope of each row's signal by each output and headroom."""
        values = {
            "outputs": run.model.outputs,
            "reference": run.reference or {},
            "risks": {name: risk.headroom for name, risk in run.model.risks.items()},
        }
        probes = {
            (part, name): _elements_to_nudge(flat(column))
            for part, columns in values.items()
            for name, column in columns.items()
            if column.dtype.kind == "f" and column.size
        }
        weights = {
            part: {n: np.zeros(values[part][n].shape) for p, n in probes if p == part}
            for part in values
        }
        # Each nudge takes a copy of every row, so those of a wide output go a few at a time.
        width = sum(column.size for columns in values.values() for column in columns.values())
        most = max(1, _COPIED_ELEMENTS // max(1, width))
        rounds = [probes]
        if sum(each.shape[1] for each in probes.values()) > most:
            rounds = [
                {key: e[:, at : at + most]}
                for key, e in probes.items()
                for at in range(0, e.shape[1], most)
            ]
        for probed in rounds:
            for (part, name), slope in self._slopes(run, signals, values, probed).items():
                flat(weights[part][name])[np.arange(len(run))[:, None], probed[part, name]] = slope
        return weights

    def _slopes(
        self, run: Execution, signals: Array, values: Mapping[str, Arrays], probes: _Probes
    ) -> _Probes:
        # Each row is repeated: once as it is, then once for each element that is nudged.
        count, copies = len(run), 1 + sum(each.shape[1] for each in probes.values())
        rows, repeated = np.arange(count)[:, None], np.repeat(np.arange(count), copies)
        nudged = {part: dict(take(columns, repeated)) for part, columns in values.items()}
        places, start = {}, 1
        for (part, name), elements in probes.items():
            column = nudged[part][name] = nudged[part][name].astype(np.float64)
            cells = column.reshape(count, copies, -1)
            copy = np.arange(start, start + elements.shape[1])
            size = _NUDGE * np.abs(np.nan_to_num(cells[rows, copy, elements]))
            size = np.where(size > 0, size, _NUDGE)
            cells[rows, copy, elements] += size
            places[part, name], start = (copy, size), start + elements.shape[1]
        bare = replace(run, model=Trace({}, run.model.risks), reference=run.reference and {})
        closeness = self._signal(_with_values(bare.take(repeated), nudged), signals[repeated])
        closeness = closeness.reshape(count, copies)
        with np.errstate(all="ignore"):
            slopes = {
                k: (closeness[:, c] - closeness[:, :1]) / size for k, (c, size) in places.items()
            }
        return {
            k: np.nan_to_num(s, posinf=0, neginf=0).clip(-1e30, 1e30) for k, s in slopes.items()
        }

    def _signal(self, run: Execution, signals: Array) -> Array:
        """Return each row's own signal, which is not finite where it has no value."""
        owners, values = signal_owners(self._objectives), np.full(len(run), np.nan)
        whose = np.append(owners, -1)[np.minimum(signals, len(owners))]
        for owner in np.unique(whose[whose >= 0]):
            mine = whose == owner
            judgement = self._objectives[owner].judge(replace(run.take(mine), may_sample=True))
            columns = signals[mine] - np.searchsorted(owners, owner)
            values[mine] = judgement.closeness[np.arange(len(columns)), columns]
        return values


def _towards(targets: Mapping[int, Sequence[Target]], signals: Array) -> _Parts:
    """Return weights for the model's decisions and the reference's, which lower each distance."""
    weights: _Parts = {"ours": {}, "theirs": {}}
    terms = [(at, each) for at in np.unique(signals) for each in targets.get(at, ())]
    # A decision's last branch goes first, since it sets the width of the weights.
    for signal, (decision, branch, weight) in sorted(terms, key=lambda each: -each[1].branch):
        table = weights["theirs" if decision.endswith(IN_THE_REFERENCE) else "ours"]
        name = decision.removesuffix(IN_THE_REFERENCE)
        table.setdefault(name, np.zeros((len(signals), branch + 1)))
        table[name][signals == signal, branch] = -weight
    return weights


def _elements_to_nudge(values: Array) -> Array:
    order = np.argsort(values, axis=1)
    if values.shape[1] <= 2 * _PROBES_PER_END:
        return order
    return np.hstack([order[:, :_PROBES_PER_END], order[:, -_PROBES_PER_END:]])


def _with_values(run: Execution, values: _Parts) -> Execution:
    risks = {n: replace(risk, headroom=values["risks"][n]) for n, risk in run.model.risks.items()}
    return replace(
        run,
        model=Trace(frozen(values["outputs"]), risks),
        reference=None if run.reference is None else frozen(values["reference"]),
    )
