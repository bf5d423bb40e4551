"""The objective for a backward pass that is not the derivative of the forward pass."""

from collections.abc import Iterator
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
from tensorfuzz.objectives.gradients.blame import JUMP, STOPPED, blame
from tensorfuzz.objectives.gradients.differences import Points, Scales, Suspect
from tensorfuzz.objectives.gradients.function import Function
from tensorfuzz.objectives.gradients.proof import Mismatch, mismatch
from tensorfuzz.sdk import row_count

_KEY = "objectives.gradient_check"
_NEEDS = "a model with a backward pass: PyTorch, JAX, Keras, or a function under @tf.function"
# Elements of each input: in a row of the search, in one that is costly to run, and in a full check.
_SAMPLED, _SAMPLED_IF_COSTLY, _THOROUGH = 6, 1, 64
_ROWS_IF_COSTLY = 8  # One row in so many is then checked.
_SUSPECTS_IN_A_BATCH, _SUSPECTS_IN_A_ROW = 2, 6
_SEEDS, _REMEMBERED = 32, 64
_STEADY = 1e-5


class GradientCheck(Plugin):
    """Fails when the backward pass disagrees with the function's own differences."""

    inputs: str | tuple[str, ...] | None = None
    """The inputs whose gradients to check. Default: the floats that are mutated."""
    rtol: Annotated[float, Field(gt=0, lt=1)] = 0.01
    """How far a gradient may be off, as a share of its size, beyond what rounding explains."""
    allow_stops: bool = False
    """Accept what `detach`, `stop_gradient` and the like do, as in a straight-through estimator."""

    _context: Context = PrivateAttr()
    _function: Function = PrivateAttr()
    _scales: Scales = PrivateAttr()
    _obstacle: str = ""
    _blamed: dict[tuple[int, str, int], Diagnosis] = PrivateAttr(default_factory=dict)

    @hookimpl
    def setup(self, context: Context) -> None:
        self._context, self._obstacle, self._blamed = context, "", {}
        inspector = inspector_of(context, "gradient_check", _NEEDS)
        seeds = self._fed({name: column[:_SEEDS] for name, column in context.seeds.items()})
        wanted = self._wanted(seeds)
        try:
            self._function = Function(inspector, context.model, wanted, seeds)
            self._scales = self._scales_of(seeds, wanted)
            first = Points(self._function, self._scales, take(seeds, [0]))
        except NotImplementedError as error:
            raise ConfigError(f"{_KEY} needs {_NEEDS}. This one will not do: {error}") from error
        except TensorFuzzError:
            raise
        except Exception as error:
            raise ConfigError(
                f"{_KEY}: the gradients of {', '.join(wanted)} cannot be taken on the first seed "
                f"({brief(error)}). If some input has none, name the others in {_KEY}.inputs."
            ) from error
        if relative_error(self._function.values(first.rows, first.layout), first.values) > _STEADY:
            raise ConfigError(f"{_KEY} needs a model that gives one row the same on every call.")

    @hookimpl
    def criterion(self) -> str:
        names = ", ".join(self._function.wanted)
        return f"the gradient of {names} is not the slope of the function's own differences"

    @hookimpl
    def judge(self, inputs: Arrays, may_sample: bool) -> Verdict:
        failed, closeness = once_for_each_row(inputs, partial(self._judge, may_sample))
        return Verdict(failed, closeness, group=np.full(len(failed), "gradient"), by_cause=True)

    @hookimpl
    def signal_names(self) -> list[str]:
        return ["the gradient's error"]

    @hookimpl
    def detail(self, inputs: Arrays) -> str | None:
        for point, found in self._mismatches(self._fed(inputs)):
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
        return [self._blame(*first)] if first else []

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
        doubtful = list(range(len(failed)))
        if may_sample:
            suspects, digests = self._sampled(rows), row_digests(rows)
            for at, suspect in suspects.items():  # One that is then cleared leads nowhere.
                closeness[at] = np.log(suspect.score + 1e-9) if suspect.score <= 1 else np.nan
            doubtful = sorted((at for at in suspects if suspects[at].score > 1), key=digests.item)
            doubtful = [
                at
                for at in doubtful[:_SUSPECTS_IN_A_BATCH]
                if (point := self._points(take(rows, [at])))
                and mismatch(point, suspects[at], self._in_float64)
            ]
        for at in doubtful:
            failed[at] = any(self._mismatches(take(rows, [at])))
        return failed, closeness

    def _sampled(self, rows: Arrays) -> dict[int, Suspect]:
        """Return the most suspect element of each row that is checked."""
        chosen, function = np.arange(row_count(rows)), self._function
        is_large = self._context.model.is_large
        if is_large or not function.runs_together:
            chosen = np.argsort(row_digests(rows))[: -(-len(chosen) // _ROWS_IF_COSTLY)]
        found: dict[int, Suspect] = {}
        for group in [chosen] if function.runs_together else chosen[:, None]:
            if points := self._points(take(rows, group)):
                suspects = points.suspects(_SAMPLED_IF_COSTLY if is_large else _SAMPLED, False)
                found |= {int(at): own[0] for at, own in zip(group, suspects, strict=True)}
        return found

    def _mismatches(self, row: Arrays) -> Iterator[tuple[Points, Mismatch]]:
        if not (point := self._points(row)):
            return
        excused = (JUMP, STOPPED) if self.allow_stops else (JUMP,)
        suspects = {s[1:]: s for s in point.suspects(_THOROUGH, True)[0] if s.score > 1}
        for name in self._function.wanted:
            for suspect in [s for s in suspects.values() if s.name == name][:_SUSPECTS_IN_A_ROW]:
                found = mismatch(point, suspect, self._in_float64)
                if found and self._blame(point, found).kind not in excused:
                    yield point, found

    def _points(self, rows: Arrays) -> Points | None:
        try:
            return Points(self._function, self._scales, rows)
        except TensorFuzzError:
            raise
        except Exception as error:
            self._obstacle = self._obstacle or brief(error)
            return None

    def _blame(self, point: Points, found: Mismatch) -> Diagnosis:
        key = (int(row_digests(point.rows)[0]), found.name, found.element)
        if key not in self._blamed:
            self._blamed = dict([*self._blamed.items()][-_REMEMBERED:])
            try:
                self._blamed[key] = blame(point, found)
            except Exception as error:  # The failure stands without a cause.
                cause = f"The operation at fault cannot be traced ({brief(error)})."
                self._blamed[key] = Diagnosis(kind="defect", cause=cause)
        return self._blamed[key]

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
        if not (wanted := as_names(self.inputs) or [name for name in floats if name not in held]):
            raise ConfigError(f"{_KEY} needs an input of floats that is mutated.")
        return wanted

    def _scales_of(self, seeds: Arrays, wanted: list[str]) -> Scales:
        context = self._context
        outputs = {n: each for n, each in context.seed_outputs.items() if each.dtype.kind == "f"}
        if not self._function.layout(take(seeds, [0])):
            raise ConfigError(f"{_KEY} needs a model with an output of floats.")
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
