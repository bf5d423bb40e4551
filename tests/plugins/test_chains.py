"""A fault behind a chain of rare comparisons, each in its own turn of a loop that ends early."""

import math

import numpy as np
import pytest
import torch

from support import OFF, UNIT, fuzz, only

_rng = np.random.default_rng(0)
SEEDS, MIX = np.float32(_rng.uniform(0.4, 0.6, (4, 12))), np.float32(_rng.normal(size=(5, 12)))
CENTRES = MIX @ np.float32(_rng.uniform(0.1, 0.9, 12))
WIDTH = 0.01


def score(row):
    for weights, centre in zip(MIX, CENTRES, strict=True):
        if abs(row @ weights - centre) > WIDTH:
            return 0.0
    return math.nan


def in_python(x):
    return np.array([score(row) for row in x])


def one_at_a_time(x):
    return score(x[0])


def score_in_a_while_loop(row):
    turn = 0
    while turn < 5:
        if not CENTRES[turn] - WIDTH < row @ MIX[turn] < CENTRES[turn] + WIDTH:
            break
        turn += 1
    return [0.0, math.nan][turn // 5]


def with_break(x):
    return np.array([score_in_a_while_loop(row) for row in x])


def in_torch(x):
    def score(row):
        for weights, centre in zip(torch.tensor(MIX), CENTRES.tolist(), strict=True):
            if (row @ weights - centre).abs() > WIDTH:
                return torch.tensor(0.0)
        return torch.tensor(math.nan)

    return torch.stack([score(row) for row in x])


@pytest.mark.parametrize(
    "model",
    [one_at_a_time, with_break, {"use": "torch", "module": in_torch}],
    ids=["one row at a time", "while and break", "torch"],
)
def test_a_chain_of_five_is_climbed(model):
    (finding,) = fuzz(model, SEEDS, inputs=UNIT, executions=30_000, max_findings=1).findings
    assert np.abs(MIX @ finding.inputs["x"] - CENTRES).max() <= WIDTH + 1e-6


def test_solving_keeps_to_the_budget_and_the_limits():
    rows = []

    def model(x):
        rows.append(x.copy())
        return in_python(x)

    limits = {"x": {"range": (0, 1), "max_change": 0.1, "fixed": [0]}}
    settings = {"mutators": only("solve"), "objectives": {"batch_dependence": OFF}}
    result = fuzz(model, SEEDS[:1], inputs=limits, executions=1000, **settings)
    every = np.concatenate(rows)
    assert result.executions == 1000 >= len(every) - 10
    assert (every[:, 0] == SEEDS[0, 0]).all()
    assert np.abs(every - SEEDS[0]).max() <= 0.1 + 1e-6
