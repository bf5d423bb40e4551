"""The sets that `inputs.NAME.domain` names."""

import numpy as np
import pytest

import tensorfuzz
from support import Spy, fuzz, install
from tensorfuzz import ConfigError


def near(values, wanted):
    return np.allclose(values, wanted, rtol=0, atol=1e-6)


def is_positive_definite(x):
    return (x == x.mT).all() and np.isfinite(np.linalg.cholesky(x)).all()


# Each with a shape, a test of a batch, and a corner.
DOMAINS = {
    "simplex": ([2, 3], lambda x: (x >= 0).all() and near(x.sum(-1), 1), [0, 0.5, 0.5]),
    "unit": ([4], lambda x: near(np.linalg.norm(x, axis=-1), 1), [0, 0, 0, -1]),
    "one_hot": ([2, 3], lambda x: np.isin(x, (0, 1)).all() and (x.sum(-1) == 1).all(), [0, 0, 1]),
    "rotation": (
        [3, 3],
        lambda x: near(x @ x.mT, np.eye(3)) and near(np.linalg.det(x), 1),
        np.diag([-1, -1, 1]),
    ),
    "positive_definite": ([3, 3], is_positive_definite, np.eye(3)),
    "boxes": ([2, 4], lambda x: (x[..., :2] <= x[..., 2:]).all(), [0, 0, 1, 0]),
}


@pytest.mark.parametrize("domain", DOMAINS)
def test_every_row_is_in_the_domain_and_its_corners_come_early(domain):
    (shape, is_inside, corner), spy = DOMAINS[domain], Spy()

    def fails_often(x):
        return spy(x).sum(axis=1) * np.where(x.reshape(len(x), -1)[:, 1] > 0.7, np.nan, 1)

    result = fuzz(fails_often, None, inputs={"x": {"domain": domain, "shape": shape}})
    assert result.findings
    assert is_inside(spy.rows)
    assert len(np.unique(spy.rows, axis=0)) > (8 if domain == "one_hot" else 200)
    assert not any("were moved" in note for note in result.notes)
    early = Spy()
    fuzz(early, None, inputs={"x": {"domain": domain, "shape": shape}}, executions=30)
    assert any((row == np.broadcast_to(corner, shape)).all() for row in early.rows)


@pytest.mark.parametrize("limits", [{"range": (-3, 5)}, {"domain": "rotation"}])
def test_equal_arguments_come_early(limits):
    def differ(a, b):
        is_plain = (a != np.round(a)).all(axis=(1, 2))
        return np.where(is_plain & (a == b).all(axis=(1, 2)), np.nan, 0)

    inputs = {"*": {**limits, "shape": [3, 3]}}
    assert fuzz(differ, None, inputs=inputs, executions=32).findings


def test_a_domain_holds_together_with_a_range():
    spy = Spy()
    fuzz(spy, None, inputs={"x": {"domain": "simplex", "range": (0.01, 1), "shape": [4]}})
    assert 0.01 <= spy.rows.min() < 0.0101
    assert near(spy.rows.sum(axis=1), 1)


def test_a_domain_holds_along_an_axis_that_varies():
    spy, inputs = Spy(), {"x": {"domain": "simplex", "shape": ["n"]}}
    fuzz(lambda x: spy(x).sum(axis=1), None, inputs=inputs, axes={"n": (2, 6)})
    assert {batch.shape[1] for batch in spy.batches} == {2, 3, 4, 5, 6}
    assert all(near(batch.sum(axis=1), 1) for batch in spy.batches)


def test_labels_can_be_drawn_as_integers():
    def picked(scores, label):
        return np.take_along_axis(scores, label[:, None], axis=1)

    inputs = {"scores": {"range": (0, 1), "shape": [3]}, "label": {"range": (0, 2), "shape": []}}
    assert fuzz(picked, {"use": "drawn", "dtype": {"label": "int64"}}, inputs=inputs).clean


@pytest.mark.parametrize(
    ("seeds", "limits", "message"),
    [
        (None, {"domain": "simplx", "shape": [3]}, "simplex"),
        (None, {"domain": "sizes", "shape": [3]}, "not a set of values"),
        (None, {"domain": "rotation", "shape": [4]}, "quaternions"),
        (None, {"domain": "boxes", "shape": []}, r"\[\.\.\., 4\]"),
        (None, {"domain": "unit"}, "inputs.x.shape"),
        (None, {"domain": "simplex", "shape": [3], "range": (0.5, 1)}, "too little"),
        (np.float32([[0.5, 0.5], [0.5, 0.7]]), {"domain": "simplex"}, "Seed 1 for 'x' is not in"),
    ],
)
def test_what_cannot_work_is_refused(seeds, limits, message):
    with pytest.raises(ConfigError, match=message):
        fuzz(Spy(), seeds, inputs={"x": limits})


def test_a_stored_run_goes_on_in_its_domain():
    spy, inputs = Spy(), {"x": {"domain": "unit", "shape": [3]}}
    fuzz(spy, None, inputs=inputs, run_dir="run", executions=100)
    assert tensorfuzz.resume("run", spy, executions=300).executions == 300
    assert near(np.linalg.norm(spy.rows, axis=1), 1)


SORTED = """
import numpy as np
from tensorfuzz import Plugin, hookimpl

class Ascending(Plugin):
    @hookimpl
    def nearest(self, values):
        return np.sort(values, axis=-1)
"""


def test_another_package_can_add_one(monkeypatch):
    points = "[tensorfuzz.domains]\nascending = ascending:Ascending\n"
    monkeypatch.syspath_prepend(install("ascending", points, SORTED))
    spy = Spy()
    fuzz(spy, None, inputs={"x": {"domain": "ascending", "range": (0, 1), "shape": [5]}})
    assert (np.diff(spy.rows) >= 0).all()
