"""Domains and adapters, which another package can add through a preset."""

import numpy as np
import pytest

import tensorfuzz
from support import OFF, fuzz, install, taking
from tensorfuzz import TensorFuzzError

POINTS = """
[tensorfuzz.domains]
shares = shares:Simplex
[tensorfuzz.adapters]
backwards = shares:Backwards
broken = shares:Broken
[tensorfuzz.presets]
shares = shares:SHARES
broken = shares:BROKEN
"""
SOURCE = '''
import numpy as np

from tensorfuzz import Plugin, hookimpl

SHARES = {"domains": {"shares": {}}, "adapters": {"backwards": {}}}
BROKEN = {"adapters": {"broken": {}}}


class Simplex(Plugin):
    """Rows that add up to 1 in every seed go on doing so."""

    @hookimpl
    def constrain(self, seeds, column):
        return column if np.allclose(seeds.sum(axis=1), 1) else None

    @hookimpl
    def project(self, values):
        totals = values.sum(axis=1, keepdims=True)
        return values / totals, totals[:, 0] > 0


class Backwards(Plugin):
    @hookimpl
    def feed(self, inputs):
        return {name: column[:, ::-1] for name, column in inputs.items()}


class Broken(Plugin):
    @hookimpl
    def feed(self, inputs):
        assert inputs["x"].shape[1] == 3, "only three"
        return inputs
'''
SEEDS = np.array([[0.2, 0.3, 0.5], [0.4, 0.4, 0.2]])


@pytest.fixture(autouse=True)
def _shares(monkeypatch):
    monkeypatch.syspath_prepend(install("shares", POINTS, SOURCE))


def test_a_package_adds_a_domain_and_an_adapter_to_the_built_in_ones():
    seen = []

    def model(x):
        seen.append(x.copy())
        return np.log(0.9 - x[:, 0])

    limits = {"x": {"range": (0, 1)}}
    result = fuzz(model, SEEDS, inputs=limits, search="shares", executions=3000, run_dir="run")
    assert result.findings[0].inputs["x"][-1] >= 0.9
    tensorfuzz.resume("run", model, executions=3200, reporters={"console": OFF})
    rows = np.concatenate(seen)
    assert rows.min() >= 0
    np.testing.assert_allclose(rows.sum(axis=1), 1)


def test_an_adapter_that_fails_is_not_taken_for_a_model_that_refuses_a_size():
    with pytest.raises(TensorFuzzError, match="adapter 'broken' from shares failed in feed"):
        fuzz(taking((None,)), SEEDS, search="broken")
