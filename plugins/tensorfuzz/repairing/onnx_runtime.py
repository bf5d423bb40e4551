"""Runs an ONNX file as a user does: on ONNX Runtime, with nothing exposed, tapped or rounded."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorfuzz import Arrays, Bench
from tensorfuzz.models.onnx.graph import Graph
from tensorfuzz.models.onnx.session import OrtRunner
from tensorfuzz.sdk import Batcher

_LEAST_ROUNDS, _MOST_ROUNDS, _SECONDS_TO_TIME = 3, 20, 2.0


class PlainSession:
    def __init__(self, path: Path, device: str, batched: bool = True) -> None:
        graph = Graph(path, None, on_cpu=False)
        graph.weights.clear()  # The session reads its own.
        if not batched:
            graph.take_single_examples()
        session, times = OrtRunner(path, device, graph.labels), list[float]()

        # A method would make a cycle, which would keep the session's memory after its use.
        def run(inputs: Arrays) -> Arrays:
            fed, started = graph.typed(inputs), time.perf_counter()
            outputs = session.run(fed)
            times.append(time.perf_counter() - started)
            return outputs

        self.predict = Batcher(run, lambda note: None, graph.batch_size, batched)
        self.times = times
        """The seconds that each call has spent in the runtime itself."""


def seconds_per_row(
    sessions: Sequence[PlainSession], bench: Bench, rows: Sequence[Arrays]
) -> list[float]:
    """The sessions take turns, so that a busy machine slows all alike. The best round counts."""
    rounds, started = list[list[float]](), time.monotonic()
    while len(rounds) < _MOST_ROUNDS:
        for session in sessions:
            session.times.clear()
            for row in rows:
                bench.model.predict_with(session.predict, row)
        rounds.append([sum(session.times) / len(rows) for session in sessions])
        if len(rounds) >= _LEAST_ROUNDS and time.monotonic() - started > _SECONDS_TO_TIME:
            break
    return list(np.min(rounds, axis=0).tolist())
