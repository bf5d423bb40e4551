"""Names the quantisers whose ranges cause the error."""

from collections.abc import Collection, Mapping

from tensorfuzz import Arrays, Diagnosis, Step
from tensorfuzz.comparing import ranges
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.modes import Rounded
from tensorfuzz.metrics import thresholds
from tensorfuzz.models.numerics.operations import Role, role_of

TOO_NARROW, TOO_WIDE, UNCOVERED = "ranges too narrow", "ranges too wide", "input range not covered"
_FAULTS = {
    TOO_NARROW: "clip the data",
    TOO_WIDE: "are so wide that their levels are too coarse for the data",
}
_ADVICE = {
    TOO_NARROW: "Calibrate again, on more inputs that are like this one and scaled as it is.",
    TOO_WIDE: "Calibrate again, on inputs that are scaled as the seeds are and have no outliers. "
    "If a range holds a mask, leave that node unquantised.",
    UNCOVERED: "Calibrate on inputs that reach both ends of the range, or state a narrower one.",
}


def misfit(comparison: Comparison, row: Arrays, group: str) -> Diagnosis:
    """Try each suspect alone, with every other quantiser out."""
    mode = comparison.mode
    assert isinstance(mode, Rounded)
    twin, usual = mode.twin, comparison.lifted(row)
    is_clipping = group == TOO_NARROW
    usage = ranges.usage_by(twin, [row], mode.usage) if is_clipping else mode.usage

    def error_of(names: Collection[str]) -> float:
        result = twin.run(row, limited=names) if is_clipping else twin.run(row, rounded=names)
        return float(comparison.metric.error(result, usual)[0])

    suspects = ranges.too_narrow(usage) if is_clipping else ranges.too_wide(usage)
    errors = {name: error_of({name}) for name in suspects[: thresholds.MOST_SUSPECTS]}
    enough = max(
        thresholds.PART_OF_THE_ERROR * error_of(set(suspects)),
        thresholds.GUILTY_SHARE * max(errors.values(), default=0),
    )
    # In the model's order first, so that the earliest of equals leads.
    guilty = [name for name in usage if name in errors and errors[name] >= enough]
    guilty = sorted(guilty, key=lambda name: -round(errors[name], 4))[: thresholds.MOST_CULPRITS]
    cause = f"The ranges of {len(suspects)} of {len(usage)} quantisers {_FAULTS[group]}. "
    if guilty:
        listed = "; ".join(str(usage[name]) for name in guilty)
        cause += f"Tried alone, these cause the most error: {listed}."
    else:
        cause += "No one of them causes much of the error alone."
    return _diagnosis(group, twin.steps, guilty, cause)


def uncovered(mode: Rounded) -> Diagnosis:
    listed = "; ".join(map(str, mode.uncovered.values()))
    cause = f"An input's quantiser clips the range that you stated. At that range's ends, {listed}."
    return _diagnosis(UNCOVERED, mode.twin.steps, mode.uncovered, cause)


def _diagnosis(
    group: str, steps: Mapping[str, Step], guilty: Collection[str], cause: str
) -> Diagnosis:
    culprits = tuple(dict.fromkeys(node for name in guilty for node in _nodes(steps, name)))
    return Diagnosis(
        group=group, kind="calibration", culprits=culprits, cause=cause, advice=_ADVICE[group]
    )


def _nodes(steps: Mapping[str, Step], name: str) -> list[str]:
    """Return a quantiser's name and, if it is a node of its own, that of the one before it."""
    step = steps[name]
    is_own_node = role_of(step.operation) is Role.QUANTISER
    feeding = [steps[each] for each in step.reads if each in steps and is_own_node]
    return [step.node, *(e.node for e in feeding if role_of(e.operation) is not Role.INPUT)]
