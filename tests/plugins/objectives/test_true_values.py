"""A NaN that is a bug is told from one that the mathematics has too."""

import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch

import networks
import tensorfuzz
from support import OFF, fuzz

WIDE = {"*": {"range": (-200, 200)}}
UNIT = {"*": {"range": (0, 1)}}


def in_torch(function, **options):
    return {"use": "torch", "module": function, **options}


def at(model, value, inputs=WIDE):
    """Return the finding at one point."""
    (finding,) = fuzz(model, np.float32([value]), inputs=inputs, executions=1).findings
    return finding


def true_value(finding):
    return float(re.search(r"the true value of \S+ is (\S+),", finding.detail)[1])


def in_onnx(body):
    text = f"g (float[n,1] x) => (float[n,1] y) {{ {body} }}"
    return networks.save_onnx(Path("model.onnx"), text, one=np.float32(1))


class Softplus(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1, 1))

    def forward(self, x):
        return (1 + (x @ self.weight).exp()).log()


SOFTPLUS = {
    "numpy": lambda: lambda x: np.log(1 + np.exp(x)),
    "torch": Softplus,
    "float16": lambda: {"use": Softplus(), "precision": "float16"},
    "jax": lambda: {"use": "jax", "function": lambda x: jnp.log(1 + jnp.exp(x))},
    "tensorflow": lambda: tf.function(lambda x: tf.math.log(1 + tf.exp(x))),
    "onnx": lambda: in_onnx("e = Exp(x) s = Add(e, one) y = Log(s)"),
}


@pytest.mark.parametrize("name", SOFTPLUS)
def test_an_overflow_on_the_way_to_a_small_value_is_unstable(name):
    finding = at(SOFTPLUS[name](), [100])
    assert (finding.kind, true_value(finding)) == ("unstable", 100)


@pytest.mark.parametrize(
    ("function", "x", "kind"),
    [
        (lambda x: 1 / x, 0, "singular"),
        (lambda x: np.log(np.abs(x)), 0, "singular"),
        (lambda x: x / np.abs(x), 0, "singular"),
        (lambda x: 1000 + np.log(np.abs(x)) / 100, 0, "singular"),
        (np.exp, 89, "singular"),
        # float64 misses this pole, but only by the rounding of 0.9.
        (lambda x: 1 / (0.9 - x), 0.9, "singular"),
        (np.sqrt, -1, ""),
        (lambda x: np.log(1 + np.exp(10 * x)), 100, ""),
        (lambda x: np.log(1 + np.exp(x.astype(np.float32))), 100, ""),
    ],
)
def test_only_a_finite_true_value_is_unstable(function, x, kind):
    assert at(lambda x: function(x), [x]).kind == kind


@pytest.mark.parametrize("factor", [8e-4, 7e-7, 1e-20])
@pytest.mark.parametrize(
    ("function", "pole"), [(torch.xlogy, 0), (lambda x, y: x * (1 - y).log(), 1)]
)
def test_a_small_factor_does_not_hide_a_pole(function, pole, factor):
    model = in_torch(lambda x: function(x[:, 0], x[:, 1]))
    seeds = np.float32([[0.5, 0.5], [factor, pole]])
    (finding,) = fuzz(model, seeds, inputs=UNIT, executions=2).findings
    assert finding.kind == "singular"


def test_the_points_beside_a_row_stay_within_its_limits():
    def entropy(x):
        return 2 - x * np.log(x)

    finding = at(entropy, [0], UNIT)
    assert finding.kind == "unstable"
    assert true_value(finding) == pytest.approx(2, abs=1e-3)
    assert at(entropy, [0]).kind == ""


@pytest.mark.parametrize(
    "model",
    [
        in_torch(lambda x: (x * x).pow(0.75), watch_gradients=True),
        {"use": "jax", "function": lambda x: (x * x) ** 0.75, "watch_gradients": True},
        {"use": tf.function(lambda x: (x * x) ** 0.75), "watch_gradients": True},
    ],
)
def test_a_gradient_has_a_true_value_too(model):
    finding = at(model, [0, 0])
    assert (finding.kind, true_value(finding)) == ("unstable", 0)
    assert re.match(
        r"The gradient of [pP]ow.* for the arguments 0 and 0.75, at test_true", finding.cause
    )


def test_the_unstable_findings_come_first_with_their_true_value(tmp_path, capsys):
    model = in_torch(lambda x: 1 / x[:, 0] + (1 + x[:, 1].exp()).log())
    seeds = np.float32([[0, 1], [1, 100]])
    result = tensorfuzz.fuzz(model, seeds, inputs=WIDE, executions=2, run_dir=tmp_path / "run")
    for each in (result, tensorfuzz.load_run(tmp_path / "run")):
        assert [finding.kind for finding in each.findings] == ["unstable", "singular"]
    with pytest.raises(AssertionError) as raised:
        result.assert_no_findings()
    report = (tmp_path / "run" / "report.html").read_text()
    for text in (str(raised.value), capsys.readouterr().err, report):
        assert text.index("Unstable: the true value of output is 101,") < text.index("Singular")


def test_a_pole_does_not_hide_a_bug_in_the_same_operation():
    seeds = np.float32([[1, 0], [0, 0]])
    model = in_torch(lambda x: ((x[:, 0] - 0.5).relu() + x[:, 1]) / x[:, 1])
    (finding,) = fuzz(model, seeds, inputs=UNIT, executions=2).findings
    assert (finding.kind, finding.hits, true_value(finding)) == ("unstable", 2, 1)


def test_each_cause_in_one_row_has_its_own_kind():
    model = in_torch(lambda x: {"pole": 1 / x[:, 0], "soft": (1 + x[:, 1].exp()).log()})
    findings = fuzz(model, np.float32([[0, 100]]), inputs=WIDE, executions=1).findings
    kinds = {finding.group.split()[0]: finding.kind for finding in findings}
    assert kinds == {"exp": "unstable", "reciprocal": "singular"}


def test_a_model_that_refuses_float64_keeps_its_finding():
    def strict(x):
        if x.dtype != np.float32:
            raise TypeError("float32 only")
        return 1 / x

    result = fuzz(strict, np.float32([[0]]), inputs=UNIT, executions=1)
    assert [(each.objective, each.kind) for each in result.findings] == [("nonfinite", "")]
    assert any("float32 only" in note for note in result.notes)


def test_a_baseline_accepts_one_operation_whatever_its_kind(tmp_path):
    model, limits = in_torch(lambda x: x[:, 0].sin() / x[:, 1]), {"x": {"range": (0, 1)}}
    seeds = np.float32([[0.5, 0.5]])
    fuzz(model, seeds, inputs=limits, run_dir=tmp_path / "run")
    assert fuzz(model, seeds, inputs=limits, baseline=tmp_path / "run", random_seed=1).clean


def test_the_gradient_of_a_label_is_no_finding(tmp_path):
    model = in_torch(lambda x, target: x * target.sqrt(), watch_gradients=True)
    seeds = {"x": np.float32([[0.5, 0.2]]), "target": np.float32([[0, 0.5]])}
    result = fuzz(model, seeds, inputs=UNIT, executions=100, run_dir=tmp_path / "run")
    assert result.clean
    assert any("gradient/target" in note for note in result.notes)
    assert tensorfuzz.resume(
        tmp_path / "run", model, executions=200, reporters={"console": OFF}
    ).clean
    asked = {"nonfinite": {"outputs": ["gradient/target"]}}
    assert fuzz(model, seeds, inputs=UNIT, executions=1, objectives=asked).findings
    other = in_torch(lambda x, y: x * y.sqrt(), watch_gradients=True)
    assert fuzz(other, {"x": seeds["x"], "y": seeds["target"]}, inputs=UNIT, executions=1).findings


def test_a_write_in_place_is_passed_over_only_for_a_label():
    def loss(x, target):
        return x * target.exp().add_(1)

    seeds = {"x": np.float32([[0.5]]), "target": np.float32([[0.5]])}
    assert fuzz(in_torch(loss, watch_gradients=True), seeds, inputs=UNIT, executions=20).clean
    swapped = in_torch(lambda x, target: loss(target, x), watch_gradients=True)
    with pytest.raises(tensorfuzz.ConfigError, match="inplace"):
        fuzz(swapped, seeds, inputs=UNIT, executions=20)


def test_a_loss_that_refuses_a_gradient_for_its_label_is_checked_all_the_same():
    loss = in_torch(lambda x, y: torch.nn.functional.soft_margin_loss(x, y), watch_gradients=True)
    seeds = {"x": np.float32([[100]]), "y": np.float32([[-1]])}
    (finding,) = fuzz(loss, seeds, inputs=WIDE, executions=1).findings
    assert set(finding.outputs) == {"output", "gradient/x"}
    assert (finding.kind, true_value(finding)) == ("unstable", 100)


@pytest.mark.parametrize(
    "model",
    [
        in_torch(lambda x: x / (x + torch.finfo(x.dtype).eps)),
        in_torch(lambda x: torch.nn.functional.rms_norm(x, (2,))),
        {"use": "jax", "function": lambda x: x / (x + jnp.finfo(x.dtype).eps)},
    ],
)
def test_an_epsilon_that_follows_the_type_loses_no_digits(model):
    seeds = np.float32([[1e-7, 1e-6], [0.5, 0.2]])
    assert fuzz(model | {"precision": "float64"}, seeds, inputs=UNIT, executions=20).clean
    assert torch.finfo(torch.float64).bits == jnp.finfo(jnp.float64).bits == 64
