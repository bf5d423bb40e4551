"""Only the guilty are named, and one fault is one finding."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import exports
import tensorfuzz
from exports import compare
from support import OFF, UNIT

_rng = np.random.default_rng(0)
PHOTOS = np.float32(0.7 * _rng.random((84, 3, 1, 1)) + 0.3 * _rng.random((84, 3, 12, 12)))
ROWS = np.float32(_rng.random((300, 8)))


def named(result):
    return [each.culprits for each in result.findings if each.kind != "calibration"]


def to_onnx(module, rows, file="export.onnx"):
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "n"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (torch.tensor(rows[:2]),), file, dynamo=False, **names)
    return Path(file)


def changed(file, node, **attributes):
    model = onnx.load(file)
    (own,) = (each for each in model.graph.node if node in (each.name, each.op_type))
    kept = [each for each in own.attribute if each.name not in attributes]
    del own.attribute[:]
    own.attribute.extend([*kept, *(onnx.helper.make_attribute(*p) for p in attributes.items())])
    onnx.save(model, file)
    return file


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def with_batch_norms(epsilon=1e-5, bias=False):
    def block(taken, given, size=1, groups=1):
        convolution = nn.Conv2d(taken, given, size, 1, size // 2, groups=groups, bias=bias)
        norm = nn.BatchNorm2d(given, epsilon, momentum=None)
        nn.init.uniform_(norm.weight, 0.5, 1.5), nn.init.normal_(norm.bias, 0, 0.3)
        return convolution, norm

    torch.manual_seed(0)
    front = *block(3, 16), nn.Hardswish(), *block(16, 16, 3, 16), nn.Hardsigmoid()
    back = *block(16, 16), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 20)
    (module := nn.Sequential(*front, *back))(torch.tensor(PHOTOS))
    return module.eval()


@pytest.mark.parametrize("random_seed", range(2))
def test_swapped_colour_channels_are_one_finding(random_seed):
    export = to_onnx(nn.Sequential(Applying(lambda x: x[:, [2, 1, 0]]), with_batch_norms()), PHOTOS)
    result = compare(export, PHOTOS[:20], reference=with_batch_norms(), random_seed=random_seed)
    assert named(result) == [("/0/Gather",)]


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(("epsilon", "bias"), [(1e-5, False), (1e-3, True)])
def test_a_small_defect_does_not_hide_behind_folded_batch_norms(epsilon, bias, per_channel):
    def judged(export):
        model = exports.static(export, PHOTOS, per_channel=per_channel)
        budget = {"budget": {"atol": 1000}}
        return compare(model, PHOTOS[:12], reference=source, executions=200, objectives=budget)

    source = with_batch_norms(epsilon, bias)
    sound = judged(to_onnx(source, PHOTOS))
    assert sound.clean
    assert "could not be undone" not in sound.measurements["defect"]["method"]
    assert named(judged(changed("export.onnx", "/5/HardSigmoid", alpha=0.17))) == [
        ("/5/HardSigmoid",)
    ]


@settings(max_examples=8)
@given(st.integers(1, 18), st.integers(0, 99))
def test_a_wrong_node_that_often_does_nothing_is_named_alone(place, number):
    rng, parts, weights = np.random.default_rng(number), {}, {}
    for n in range(20):
        parts[f"t{n}"] = f"{'Add' if n % 2 else 'Mul'}({f't{n - 1}' if n else 'x'}, w{n})"
        weights[f"w{n}"] = np.float32(1 - n % 2 + rng.normal(0, 0.005, 8))
    signature = "(float[n,8] x) => (float[n,8] t19)"
    source = exports.graph("source.onnx", signature, parts, **weights)
    parts[f"t{place}"] = f"Min(t{place - 1}, cap)"
    broken = exports.graph("broken.onnx", signature, parts, cap=np.float32(0.7), **weights)
    result = compare(broken, ROWS[:8], reference=source, executions=300, random_seed=number)
    assert named(result) == [(f"T{place}",)]


class Block(nn.Module):
    def __init__(self, slope):
        super().__init__()
        self.up, self.bend, self.down = nn.Linear(8, 16), nn.LeakyReLU(slope), nn.Linear(16, 8)

    def forward(self, x):
        return x + self.down(self.bend(self.up(x)))


def blocks(*slopes):
    torch.manual_seed(0)
    return nn.Sequential(*map(Block, slopes))


@pytest.mark.parametrize("converter", ["float32", "dynamic"])
@pytest.mark.parametrize("slopes", [[0.1] * 6, [0.2, 0.1, 0.2, 0.2, 0.1, 0.2]])
def test_a_fault_in_many_blocks_is_one_finding_that_names_just_those(slopes, converter):
    export = exports.CONVERTERS[converter](to_onnx(blocks(*slopes), ROWS))
    (culprits,) = named(compare(export, ROWS[:10], reference=blocks(*[0.2] * 6)))
    assert culprits == tuple(f"/{n}/bend/LeakyRelu" for n, k in enumerate(slopes) if k == 0.1)


def test_a_fault_that_each_block_shows_on_other_inputs_is_one_finding_after_a_resume_too():
    def graph(file, cap):
        caps = np.where(np.eye(8)[:3], cap, 9).astype("f")
        parts = {f"cap{n}": f"Min({f'cap{n - 1}' if n else 'x'}, c{n})" for n in range(3)}
        constants = {f"c{n}": each for n, each in enumerate(caps)}
        return exports.graph(file, "(float[n,8] x) => (float[n,8] cap2)", parts, **constants)

    pair = {"reference": graph("source.onnx", 9), "inputs": UNIT, "run_dir": "run"}
    compare(graph("broken.onnx", 0.9), ROWS[:8] / 2, executions=100, **pair)
    result = tensorfuzz.resume("run", executions=2000, reporters={"console": OFF})
    assert [sorted(each) for each in named(result)] == [["CAP0", "CAP1", "CAP2"]]


def on_tokens():
    """On three axes, a linear layer is exported as a MatMul and an Add."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 9))


@pytest.mark.parametrize(
    ("spoil", "culprit", "remark"),
    [
        (lambda layer: layer.weight.copy_(layer.weight.T.clone()), "/2/MatMul", "another order"),
        (lambda layer: layer.weight[1].neg_(), "/2/MatMul", "4 of 16 values"),
        (lambda layer: layer.bias.mul_(0.5), "/2/Add", "4 of 4 values"),
    ],
)
def test_of_a_product_and_its_bias_only_the_wrong_one_is_named(spoil, culprit, remark):
    with torch.no_grad():
        spoil((broken := on_tokens())[2])
    tokens = ROWS.reshape(-1, 2, 4)
    result = compare(to_onnx(broken, tokens), tokens[:8], reference=on_tokens())
    assert named(result) == [(culprit,)]
    assert remark in result.findings[0].cause


def test_a_transposition_that_the_source_lacks_is_named():
    layers = [*on_tokens()]
    layers.insert(2, Applying(lambda x: x.transpose(1, 2)))
    tokens = ROWS.reshape(-1, 4, 4)
    result = compare(to_onnx(nn.Sequential(*layers), tokens), tokens[:8], reference=on_tokens())
    assert named(result) == [("/2/Transpose",)]


def test_a_step_that_the_export_lacks_is_named_in_the_cause():
    (broken := on_tokens())[3] = nn.Identity()
    (finding,) = compare(to_onnx(broken, ROWS[:, :4]), ROWS[:8, :4], reference=on_tokens()).findings
    assert finding.culprits == ("/4/Gemm",)
    assert "The source has tanh" in finding.cause
    assert "export again" not in finding.advice


def test_the_seeds_together_show_a_defect_that_unknown_weights_hide_on_any_one():
    def source(x):
        return blocks(0.2)(torch.tensor(x)).detach().numpy()

    def judged(gain):
        export = to_onnx(nn.Sequential(blocks(0.2), Applying(lambda x: gain * x)), ROWS)
        return compare(
            exports.dynamic(export), ROWS[:16], reference={"use": "python", "function": source}
        )

    assert judged(1).clean
    assert [each.kind for each in judged(1.01).findings] == ["defect"]
