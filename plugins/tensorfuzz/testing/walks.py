"""Holds a back end's `walk` to the rules that the twin and blame rely on.

docs/back-ends.md lists them.
"""

from collections import Counter
from collections.abc import Collection

import numpy as np

from tensorfuzz import Array, Arrays, ModelInfo, Step, TensorFuzzError
from tensorfuzz.comparing.twin.intervention import EVERY_STEP, Intervention
from tensorfuzz.metrics.gaps import percent
from tensorfuzz.models.numerics.operations import Role, role_of
from tensorfuzz.sdk import row_count
from tensorfuzz.testing.recording import Recording
from tensorfuzz.testing.snapshots import snapshot
from tensorfuzz.testing.walking import (
    COMPUTING,
    ROUNDING,
    Walked,
    Walker,
    broadcasts,
    error,
    named,
    rounding_problem,
    sample,
)
from tensorfuzz.testing.weights import check_substitution, checked_weights

_OTHER_KERNELS = 4
"""A runtime that rounds as its steps say may still be this many times as far off as that alone
would take it, since a value near the middle of two levels can go to either."""


def check_walk_and_weights(recording: Recording) -> None:
    back_end, starts = recording.fresh(), recording.main_calls()
    if not (back_end.has("walk") or back_end.has("weights")):
        return
    batches = [recording.calls[at].arguments["inputs"] for at in starts]
    try:
        for call in recording.calls[: starts[0] + 1]:  # Some finish loading on their first row.
            call.repeat(back_end)
        info = back_end.call("describe") or ModelInfo()
        # A back end that runs a row at a time repeats its steps, so names are checked on one row.
        size = info.batch_size or 1
        walker = Walker(back_end, {name: column[:size] for name, column in batches[0].items()})
        _check(walker, info, next((b for b in batches if row_count(b) > 1), batches[0]))
    except TensorFuzzError as failure:
        if not isinstance(failure.__cause__, NotImplementedError):
            raise
        # A built-in back end declines models such as a plain function. That says nothing against
        # the model, which is then what is being checked.
        if not type(back_end.plugin).__module__.startswith("tensorfuzz."):
            raise TensorFuzzError(
                f"{str(failure).rstrip('.')}. Check it on a model that it can look inside, or "
                "remove the hook."
            ) from failure
    finally:
        back_end.call("close")


def _check(walker: Walker, info: ModelInfo, batch: Arrays) -> None:
    weights = checked_weights(walker)
    if not walker.back_end.has("walk"):
        return
    predicted = _predicted(walker, info, walker.row)
    usual = walker.walk()
    _check_steps(walker, usual, weights.keys())
    again = walker.walk()
    if [step.name for step in again.steps] != [step.name for step in usual.steps]:
        raise walker.fault(
            "named its steps otherwise on a second walk() of the same row. Name each by its place "
            "in the model, and not by a counter that goes on from call to call."
        )
    if not Walked(outputs=_predicted(walker, info, walker.row)).gives(predicted):
        return  # The model is random, so no two of its results can be held to each other.
    if not usual.gives(walker.outputs(walker.row, None, None)):
        raise walker.fault(
            "gave other outputs from walk() when `visit` was None. Compute the same with and "
            "without it."
        )
    # This comes first, since a walk that ignores `visit` cannot be given its rounding back.
    _check_patching(walker, usual)
    for inputs in (walker.row, batch):
        _check_agreement(walker, inputs, _predicted(walker, info, inputs))
    check_substitution(walker, usual, weights)
    if not Walked(outputs=_predicted(walker, info, walker.row)).gives(predicted):
        raise walker.fault(
            "gave another result from predict() after walk(). Leave the model as it was."
        )


def _predicted(walker: Walker, info: ModelInfo, inputs: Arrays) -> Arrays:
    """Return the outputs that a walk must give too."""
    outputs = named(walker.call("predict", inputs=snapshot(inputs), layers=()))
    left_out = (*info.diagnostics, *info.layers)
    return {name: each for name, each in outputs.items() if name not in left_out}


def _check_steps(walker: Walker, usual: Walked, weights: Collection[str]) -> None:
    if not usual.steps:
        raise walker.fault("never called visit() in walk(). Call it with each operation's result.")
    for name, count in Counter([*weights, *(step.name for step in usual.steps)]).items():
        if count > 1:
            raise walker.fault(
                f"gave the name {name!r} to {count} of its steps and weights. Give each a name of "
                "its own, with a number for an operation that runs more than once."
            )
    earlier, later = set(weights), {step.name for step in usual.steps}
    for step, value in zip(usual.steps, usual.values, strict=True):
        problem = _step_problem(step, value) or _reads_problem(step, earlier, later, bool(weights))
        if problem:
            raise walker.fault(f"gave visit() the step {step.name!r}, which {problem}")
        earlier.add(step.name)
        later.remove(step.name)
    read = {name for step in usual.steps for name in step.reads}
    computing = [step for step in usual.steps if role_of(step.operation) is not Role.INPUT]
    if len(computing) > 1 and read.isdisjoint(step.name for step in usual.steps):
        raise walker.fault(
            "gave no step that `reads` another. List the names of the steps and weights that each "
            "is made from, or blame cannot follow an error back."
        )


def _reads_problem(
    step: Step, earlier: Collection[str], later: Collection[str], has_weights: bool
) -> str | None:
    if isinstance(step.reads, str):
        return f"has the text {step.reads!r} for `reads`. Give a tuple of names."
    for name in step.reads:
        if name in later:
            return f"reads {name!r} before that is visited. Visit steps in the order of computing."
    # Indices and shapes are read too, and are not visited. But the two operands of a sum or a
    # product are real numbers, so each is a step or a weight, if the back end gives its weights.
    unknown = [name for name in step.reads if name not in earlier]
    lacks_an_operand = role_of(step.operation) in COMPUTING and len(step.reads) - len(unknown) < 2
    if unknown and lacks_an_operand and has_weights:
        return (
            f"reads {unknown[0]!r}. That is neither an earlier step nor among weights(). Use the "
            "name that it has there, and visit the inputs too."
        )
    return None


def _step_problem(step: Step, value: Array) -> str | None:
    if not all(isinstance(each, str) and each for each in (step.name, step.node, step.operation)):
        return "lacks a `name`, a `node` or an `operation`. Give text for each."
    if step.range is not None:
        if step.spacing is None:
            return "has a `range` and no `spacing`. Give a quantised tensor's spacing too."
        if not all(broadcasts(end, value) for end in step.range):
            return "has a `range` whose ends do not broadcast against its value. Reshape them."
    return rounding_problem(value, step.spacing, step.format)


def _check_agreement(walker: Walker, inputs: Arrays, predicted: Arrays) -> None:
    """With the rounding that its steps declare put back, a walk is the model."""
    plain = walker.outputs(inputs, None, None)
    rounded = walker.outputs(inputs, None, Intervention(rounded=EVERY_STEP, limited=EVERY_STEP))
    for name, right in predicted.items():
        if name not in plain or plain[name].shape != right.shape:
            raise walker.fault(
                f"gave no output {name!r} of shape {right.shape} from walk(). Return what "
                "predict() does, under the same names."
            )
        off = min(error(plain[name], right), error(rounded[name], right))
        if off > max(ROUNDING, _OTHER_KERNELS * error(rounded[name], plain[name])):
            raise walker.fault(
                f"gave an output {name!r} from walk() that is {percent(off)} off what predict() "
                "gives. Compute the same function, and declare all of the model's rounding in "
                "its steps' `spacing`, `range` and `format`."
            )


def _check_patching(walker: Walker, usual: Walked) -> None:
    floats = {
        step.name: value
        for step, value in zip(usual.steps, usual.values, strict=True)
        if value.dtype.kind == "f" and value.size
    }
    ignores = "ignores what visit() returns for {}. Go on with that array in the place of its own."
    if floats and not walker.reacts_to_steps(usual, list(floats), in_outputs=True):
        raise walker.fault(ignores.format("its steps"))
    for name in sample([name for name in floats if usual.is_computed_with(name)]):
        if not walker.reacts_to_steps(usual, [name], in_outputs=False):
            raise walker.fault(ignores.format(f"the step {name!r}"))
    for output in usual.outputs.values():
        # Of the steps that hold an output's value, the last is the one that is returned.
        makers = [name for name, value in floats.items() if np.array_equal(value, output)]
        if makers and not walker.reacts_to_steps(usual, makers[-1:], in_outputs=True):
            raise walker.fault(ignores.format(f"the step {makers[-1]!r}"))
