"""TensorFuzz and Hypothesis on one line of the sweep. Each returns the inputs that it reports."""

import inspect
import time
from contextlib import suppress
from typing import Any
from unittest import mock

import hypothesis
import numpy as np
from hypothesis import strategies
from hypothesis.extra.numpy import arrays

from sweep_terms import Line, Row, Space
from sweep_truth import into, run

Report = dict[str, Any]


def with_tensorfuzz(line: Line, seconds: float) -> tuple[list[Report], int]:
    import tensorfuzz

    def function(*arguments: Any, **named: Any) -> Any:
        return line.function(*arguments, *(named[name] for name in line.spaces if name in named))

    function.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in line.spaces]
    )
    model = (
        {"use": "jax", "function": function}
        if line.is_jax
        else {"use": "torch", "module": function}
    )
    # Its budget is in seconds on the clock, which would count what other processes take.
    with mock.patch("time.monotonic", time.process_time):
        result = tensorfuzz.fuzz(
            model | {"batched": line.takes_batches, "watch_gradients": line.has_gradient},
            inputs={name: _limits(space) for name, space in line.spaces.items()},
            seconds=seconds,
            reporters={"console": {"enabled": False}},
        )
    reports = [
        {"row": dict(each.inputs), "kind": each.kind, "detail": each.detail, "cause": each.cause}
        for each in result.findings
        if each.objective == "nonfinite"
    ]
    return reports, result.executions


def _limits(space: Space) -> dict[str, Any]:
    if space.is_binary:
        return {"shape": space.shape, "range": (0, 1), "levels": 2}
    return {"shape": space.shape, "range": space.range, "domain": space.domain}


class _TimeIsUp(BaseException):
    """Not an Exception, which Hypothesis would take for a failure to replay and shrink."""


def with_hypothesis(line: Line, seconds: float) -> tuple[list[Report], int]:
    """It stops once it has shrunk a failure, so it is started again until the time is up."""
    ends, executions = time.process_time() + seconds, 0
    latest: dict[tuple[int, str], Row] = {}
    rows = strategies.fixed_dictionaries({n: _strategy(s) for n, s in line.spaces.items()})

    def check(row: Row) -> None:
        nonlocal executions
        if time.process_time() > ends:
            raise _TimeIsUp
        executions += 1
        try:
            outputs = run(line, row)
        except Exception:  # A refusal is not what the sweep looks for.
            return
        for name, output in outputs.items():
            if not np.isfinite(output).all():
                # The last row that fails is the one that it reports.
                latest[attempt, name] = row
                raise _failures.setdefault(name, type(name, (AssertionError,), {}))

    settings = hypothesis.settings(
        max_examples=10**6,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        database=None,
        deadline=None,
    )
    attempt = 0
    while time.process_time() < ends:
        with suppress(Exception, _TimeIsUp, BaseExceptionGroup), np.errstate(all="ignore"):
            hypothesis.seed(attempt)(settings(hypothesis.given(rows)(_fresh(check))))()
        attempt += 1
    distinct = {repr(row): row for row in latest.values()}
    return [{"row": row} for row in distinct.values()], executions


# Hypothesis tells failures apart by their type, so each output has one of its own.
_failures: dict[str, type[AssertionError]] = {}


def _fresh(check: Any) -> Any:
    return lambda row: check(row)


def _strategy(space: Space) -> Any:
    def within(low: float, high: float, shape: tuple[int, ...] = space.shape) -> Any:
        ends = float(np.float32(low)), float(np.float32(high))
        return arrays(np.float32, shape, elements=strategies.floats(*ends, width=32))

    def projected(values: np.ndarray) -> Any:
        return into(space, values)

    *rest, size = space.shape
    low, high = space.range or (0, 0)
    made: Any
    if space.is_binary:
        made = arrays(bool, space.shape)
    elif space.domain == "one_hot":
        hot = arrays(int, tuple(rest), elements=strategies.integers(0, size - 1))
        made = hot.map(lambda at: np.eye(size)[at])
    elif space.domain in ("simplex", "unit"):
        raw = within(0 if space.domain == "simplex" else -1, 1)
        made = raw.map(lambda v: np.where(v.any(-1, keepdims=True), v, np.eye(size)[0])).map(
            projected
        )
    elif space.domain == "rotation":
        made = within(-1, 1).map(projected)
    elif space.domain == "positive_definite":
        made = within(-1.8, 1.8).map(_positive_definite)
    elif space.domain == "boxes":
        made = within(low, high, (*rest, 2, 2)).map(lambda v: np.sort(v, -2).reshape(space.shape))
    else:
        made = within(low, high)
    return made.map(np.float32)


def _positive_definite(root: np.ndarray) -> Any:
    """As in TensorFuzz's domain, no eigenvalue is under 1e-5 of the largest, or under 1e-6."""
    square = root.astype(float) @ root.T
    return square + max(1e-5 * np.trace(square), 1e-6) * np.eye(len(root))
