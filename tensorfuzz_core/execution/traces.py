"""Selects, joins and stands in for the rows of a trace."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tensorfuzz_core.spec.arrays import Array, concatenate, frozen, row_count, take
from tensorfuzz_core.spec.exchange import Decision, Risk, Trace


def take_trace(trace: Trace, rows: Array | slice) -> Trace:
    risks = {
        name: Risk(headroom=risk.headroom[rows], reached=risk.reached[rows], measure=risk.measure)
        for name, risk in trace.risks.items()
    }
    decisions = {n: replace(d, distances=d.distances[rows]) for n, d in trace.decisions.items()}
    return Trace(take(trace.outputs, rows), risks, decisions)


def join_traces(traces: list[Trace]) -> Trace:
    risks = {
        name: Risk(
            headroom=np.concatenate([trace.risks[name].headroom for trace in traces]),
            reached=np.concatenate([trace.risks[name].reached for trace in traces]),
            measure=risk.measure,
        )
        for name, risk in traces[0].risks.items()
    }
    return Trace(concatenate([each.outputs for each in traces]), risks, _joined_decisions(traces))


def _joined_decisions(traces: list[Trace]) -> dict[str, Decision]:
    """Each part has only the decisions that its rows came to."""
    count, parts = 0, defaultdict[str, list[tuple[int, Decision]]](list)
    for trace in traces:
        for name, decision in trace.decisions.items():
            parts[name].append((count, decision))
        count += row_count(trace.outputs)
    joined = {}
    for name, found in parts.items():
        widest = max((each for _, each in found), key=lambda each: each.distances.shape[1])
        distances = np.full((count, widest.distances.shape[1]), np.inf, np.float32)
        for start, each in found:
            rows, width = each.distances.shape
            distances[start : start + rows, :width] = each.distances
        joined[name] = replace(widest, distances=distances)
    return joined


def blank_risks(like: Trace, count: int) -> dict[str, Risk]:
    far, never = np.full(count, np.inf), np.zeros(count, bool)
    return {n: Risk(headroom=far, reached=never, measure=r.measure) for n, r in like.risks.items()}


def blank_trace(like: Trace, count: int) -> Trace:
    """Return a stand-in for rows on which the model raised."""
    first = take(like.outputs, slice(1))
    outputs = {n: np.zeros((count, *c.shape[1:]), c.dtype) for n, c in first.items()}
    return Trace(frozen(outputs), blank_risks(like, count))
