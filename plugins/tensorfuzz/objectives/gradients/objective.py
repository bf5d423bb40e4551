"""The objective for a backward pass that is not the derivative of the forward pass."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field, PrivateAttr

from tensorfuzz import (
    Array,
    Arrays,
    ConfigError,
    Context,
    Diagnosis,
    Plugin,
    TensorFuzzError,
    Verdict,
    hookimpl,
)
from tensorfuzz._outputs import as_names, take
from tensorfuzz.metrics.formats import FORMATS
from tensorfuzz.metrics.gaps import relative_error
from tensorfuzz.objectives.experiments import brief, inspector_of, once_for_each_row, row_digests
from tensorfuzz.objectives.gradients.blame import JUMP, STOPPED
from tensorfuzz.objectives.gradients.checker import Checker
from tensorfuzz.objectives.gradients.differences import Points, Scales
from tensorfuzz.objectives.gradients.function import Function
from tensorfuzz.objectives.gradients.proof import Mismatch
from tensorfuzz.sdk import row_count
from tensorfuzz.sdk.inspection import WEIGHT, Inspector

_KEY = "objectives.gradient_check"
_NEEDS = "a model with a backward pass: PyTorch, JAX, Keras, or a function under @tf.function"
_SUSPECTS_IN_A_BATCH = 2
_SEEDS = 32
_LARGEST_WEIGHT = 2**20  # Each step takes a copy.
_STEADY = 1e-5


class GradientCheck(Plugin):
    """Fails when the backward pass disagrees with the function's own differences."""

    inputs: str | tuple[str, ...] | None = None
    """The inputs whose gradients to check. Default: the mutated floats, and some weights."""
    rtol: Annotated[float, Field(gt=0, lt=1)] = 0.01
    """How far a gradient may be off, as a share of its size, beyond what rounding explains."""
    allow_stops: bool = False
    """Accept what `detach`, `stop_gradient` and the like do, as in a straight-through estimator."""

    _context: Context = PrivateAttr()
    _of_inputs: list[Checker] = PrivateAttr()
    """One for them all, or none."""
    _of_weights: list[Checker] = PrivateAttr()
    _obstacle: str = ""

    @hookimpl
    def setup(self, context: Context) -> None:
        self._context, self._obstacle = context, ""
        inspector = inspector_of(context, "gradient_check", _NEEDS)
        seeds = self._fed({name: column[:_SEEDS] for name, column in context.seeds.items()})
        wanted = self._wanted(seeds)
        try:
            function = Function(inspector, context.model, wanted, seeds)
            scales = self._scales(function, seeds)
            if wanted:
                Points(function, scales, take(seeds, [0]))
            self._of_weights = list(self._weight_checkers(inspector, scales, take(seeds, [0])))
        except NotImplementedError as error:
            raise ConfigError(f"{_KEY} needs {_NEEDS}. This one will not do: {error}") from error
        except TensorFuzzError:
            raise
        except Exception as error:
            raise ConfigError(
                f"{_KEY}: gradients cannot be taken on the first seed ({brief(error)}). If some "
                f"of {wanted} have none, name the others in {_KEY}.inputs."
            ) from error
        checker = Checker(function, scales, context.model.is_large, self._in_float64)
        self._of_inputs = [checker] if wanted else []
        if not (wanted or self._of_weights):
            raise ConfigError(f"{_KEY} needs an input of floats that is mutated.")

    @hookimpl
    def criterion(self) -> str:
        names = [name for each in self._of_inputs for name in each.function.wanted]
        names += ["a weight"] if self._of_weights else []
        return f"the gradient of {' or '.join(names)} is not the function's own slope"

    @hookimpl
    def judge(self, inputs: Arrays, may_sample: bool) -> Verdict:
        failed, closeness = once_for_each_row(inputs, partial(self._judge, may_sample))
        return Verdict(failed, closeness, group=np.full(len(failed), "gradient"), by_cause=True)

    @hookimpl
    def signal_names(self) -> list[str]:
        return ["the gradient's error"]

    @hookimpl
    def detail(self, inputs: Arrays) -> str | None:
        for point, found, _ in self._mismatches(self._fed(inputs)):
            at = np.unravel_index(found.element, point.rows[found.name].shape[1:])
            element = found.name + (f"[{', '.join(map(str, at))}]" if at else "")
            weighted = "with random incoming gradients, " if point.incoming.size > 1 else ""
            return (
                f"{weighted}at {element} = {point.rows[found.name][0][at]:.7g} the backward pass "
                f"gives {found.gradient:.4g}, and the function's own slope is {found.slope:.4g}"
            )
        return None

    @hookimpl
    def diagnose(self, inputs: Arrays) -> list[Diagnosis]:
        first = next(self._mismatches(self._fed(inputs)), None)
        return [first[2]] if first else []

    @hookimpl
    def unchecked(self) -> list[str]:
        text = f"`gradient_check` left out rows on which the backward pass raised {self._obstacle}"
        return [text] if self._obstacle else []

    @hookimpl
    def save_state(self) -> Arrays:
        return {"obstacle": np.array(self._obstacle, "T")}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._obstacle = str(state["obstacle"])

    def _judge(self, may_sample: bool, inputs: Arrays) -> tuple[Array, Array]:
        """A sample only picks the rows for a full check, so that a failure repeats."""
        rows = self._fed(inputs)
        failed, closeness = np.zeros(row_count(rows), bool), np.full(row_count(rows), np.nan)
        doubtful = self._sample(rows, closeness) if may_sample else range(len(failed))
        for at in doubtful:
            failed[at] = any(self._mismatches(take(rows, [at])))
        raised = (each.obstacle for each in (*self._of_inputs, *self._of_weights))
        self._obstacle = self._obstacle or next(filter(None, raised), "")
        return failed, closeness

    def _sample(self, rows: Arrays, closeness: Array) -> set[int]:
        """Fill in `closeness`, and return the rows that seem to fail. One row checks one weight."""
        digests, doubtful = row_digests(rows), set[int]()
        samples = [(each, each.suspects(rows)) for each in self._of_inputs]
        if self._of_weights:
            at = int(digests.argmin())
            checker = self._of_weights[digests[at] % len(self._of_weights)]
            samples += [(checker, {at: s}) for s in checker.suspects(take(rows, [at])).values()]
        for checker, suspects in samples:
            for at, suspect in suspects.items():
                if suspect.score <= 1:  # One that is above, and is then cleared, leads nowhere.
                    closeness[at] = np.fmax(closeness[at], np.log(suspect.score + 1e-9))
            worst = [at for at in suspects if suspects[at].score > 1][:_SUSPECTS_IN_A_BATCH]
            doubtful |= {at for at in worst if checker.holds(take(rows, [at]), suspects[at])}
        return doubtful

    def _mismatches(self, row: Arrays) -> Iterator[tuple[Points, Mismatch, Diagnosis]]:
        excused = (JUMP, STOPPED) if self.allow_stops else (JUMP,)
        for checker in (*self._of_inputs, *self._of_weights):
            yield from (each for each in checker.mismatches(row) if each[2].kind not in excused)

    def _weight_checkers(
        self, inspector: Inspector, scales: Scales, seed: Arrays
    ) -> Iterator[Checker]:
        """Only a custom function can get a weight's gradient wrong and an input's right."""
        model = replace(self._context.model, coupling="weights")  # So each row runs alone.
        weights = {WEIGHT + name: each[None] for name, each in inspector.parameters().items()}
        if self.inputs or not weights:
            return
        function, row = Function(inspector, model, list(weights), seed), {**seed, **weights}
        layout = function.layout(row)
        try:
            results = function.record(row, row, layout, np.ones_like(function.values(row, layout)))
            reached = {name for each in results if each.role == "custom" for name in each.pull()}
        except Exception:  # Its operations cannot be followed, so any weight may be among them.
            reached = set(weights)
        for name in sorted(reached):
            if weights[name].size > _LARGEST_WEIGHT:
                self._context.note(f"`gradient_check` leaves out {name}, which is too large.")
                continue
            own = replace(scales, inputs={name: _usual(weights[name]) or 1})
            function = Function(inspector, model, [name], seed)
            yield Checker(function, own, model.is_large, weight={name: weights[name]})

    def _fed(self, rows: Arrays) -> Arrays:
        assert self._context.handle
        return self._context.handle.feed(rows)

    def _in_float64(self, row: Arrays) -> Arrays | None:
        assert self._context.handle
        try:
            outputs: Arrays | None = self._context.handle.ask("in_float64", inputs=row, layers=())
        except Exception:  # Many models have no such form. The other guards against rounding hold.
            return None
        return outputs

    def _wanted(self, seeds: Arrays) -> list[str]:
        floats = [name for name, column in seeds.items() if column.dtype.kind == "f"]
        for name in (each for each in as_names(self.inputs) if each not in floats):
            raise ConfigError(f"{_KEY}.inputs: {name!r} is not among the float inputs, {floats}.")
        held = [name for name, column in self._context.columns.items() if not column.mutated]
        return as_names(self.inputs) or [name for name in floats if name not in held]

    def _scales(self, function: Function, seeds: Arrays) -> Scales:
        context, wanted, seed = self._context, function.wanted, take(seeds, [0])
        outputs = {n: each for n, each in context.seed_outputs.items() if each.dtype.kind == "f"}
        if not (layout := function.layout(seed)):
            raise ConfigError(f"{_KEY} needs a model with an output of floats.")
        if relative_error(function.values(seed, layout), function.values(seed, layout)) > _STEADY:
            raise ConfigError(f"{_KEY} needs a model that gives one row the same on every call.")
        types = [each.dtype.name for each in (*map(seeds.__getitem__, wanted), *outputs.values())]
        formats = [FORMATS.get(name) for name in filter(None, [*types, context.model.precision])]
        if not all(each and not each.is_low_precision for each in formats):
            raise ConfigError(f"{_KEY} needs float32 or float64. In less, differences are noise.")
        return Scales(
            rtol=self.rtol,
            eps=max(each.eps for each in formats if each),
            inputs={name: _usual(seeds[name]) or 1 for name in wanted},
            outputs={name: _usual(each) for name, each in outputs.items()},
        )


def _usual(column: Array) -> float:
    sizes = np.abs(column[np.isfinite(column) & (column != 0)])
    return float(np.median(sizes)) if sizes.size else 0
