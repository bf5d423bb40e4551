"""The searches that are compared, each as one trial on one case."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies
from hypothesis.extra.numpy import arrays

import tensorfuzz
from casework import Case

OFF = {"enabled": False}


@dataclass(frozen=True)
class Budget:
    """A trial ends at the first finding, or when either of these is spent."""

    executions: int
    seconds: float


@dataclass(frozen=True)
class Trial:
    found: bool
    executions: int
    seconds: float


def _fuzz(model: Any, case: Case, budget: Budget, random_seed: int, **settings: Any) -> Trial:
    result = tensorfuzz.fuzz(
        model,
        case.seeds,
        inputs={"*": {"range": (case.low, case.high)}},
        executions=budget.executions,
        seconds=budget.seconds,
        max_findings=1,
        random_seed=random_seed,
        reporters={"console": OFF},
        **settings,
    )
    # All that was spent, so that a large batch gets no credit for an early row.
    return Trial(bool(result.findings), result.executions, result.seconds)


def _with(**settings: Any) -> Callable[[Any, Case, Budget, int], Trial]:
    return partial(_fuzz, **settings)


def _without_taps(model: Any, case: Case, budget: Budget, random_seed: int) -> Trial:
    options = model if isinstance(model, dict) else {"use": "python", "function": model}
    return _fuzz(options | {"risky_operations": False}, case, budget, random_seed)


def _plain(model: Any) -> Callable[[np.ndarray], np.ndarray]:
    if isinstance(model, dict):
        from porting import on_arrays  # The TensorFlow cases run without PyTorch.

        return on_arrays(model)
    return lambda x: model(x).numpy()


def _black_box(model: Any, case: Case, budget: Budget, random_seed: int) -> Trial:
    return _fuzz(_plain(model), case, budget, random_seed)


class _Stop(BaseException):
    """Not an Exception, which Hypothesis would take for a failure to replay and shrink."""


def _hypothesis(model: Any, case: Case, budget: Budget, random_seed: int) -> Trial:
    """The property test that its user would write. It has no use for the seeds."""
    low, high = (float(np.float32(end)) for end in (case.low, case.high))
    rows = arrays(np.float32, case.seeds.shape[1:], elements=strategies.floats(low, high, width=32))
    function = _plain(model)
    function(case.seeds[:1])  # Tracing is not searching.
    started, executions, found = time.monotonic(), 0, False

    @hypothesis.seed(random_seed)
    @hypothesis.settings(
        max_examples=budget.executions,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        database=None,
        deadline=None,
    )
    @hypothesis.given(rows)
    def stays_finite(row: np.ndarray) -> None:
        nonlocal executions, found
        executions += 1
        found = not np.isfinite(function(row[None])).all()
        if found or time.monotonic() - started > budget.seconds:
            raise _Stop

    try:
        stays_finite()
    except _Stop:
        return Trial(found, executions, time.monotonic() - started)
    return Trial(False, executions, time.monotonic() - started)


CONTENDERS: dict[str, Callable[[Any, Case, Budget, int], Trial]] = {
    "guided": _with(),
    "no-coverage": _with(coverage=OFF),
    "no-closeness": _with(sampler="uniform"),
    "no-taps": _without_taps,
    "no-gradients": _with(mutators={"gradient": OFF}),
    "black-box": _black_box,
    "paper": _with(search="paper"),
    "walk": _with(search="walk"),
    "random": _with(search="random"),
    "hypothesis": _hypothesis,
}
