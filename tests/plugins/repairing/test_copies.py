"""`keep_float32` and `repair` on copies in PyTorch, Keras and Hugging Face."""

import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from torch import nn

import networks
import tensorfuzz
from exports import compare
from support import fuzz

SEEDS = np.float32(np.random.default_rng(0).normal(size=(8, 8)))
WIDE = {"*": {"range": (-8, 8)}}
FAR = np.float32(np.random.default_rng(1).choice([-8, 8], (256, 8)))


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8)

    def forward(self, x):
        odds = torch.exp(self.project(x))
        return x + odds / (1 + odds)


class Square(nn.Module):
    """The fault is in the model's own code, and in no layer."""

    def __init__(self):
        super().__init__()
        self.last = nn.Linear(8, 8)

    def forward(self, x):
        wide = 40 * x
        return self.last(wide * torch.rsqrt((wide * wide).mean(-1, keepdim=True) + 1))


def gated():
    torch.manual_seed(0)
    return nn.Sequential(Gate(), nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 8)).eval()


def repaired(model, seeds=SEEDS, precision="float16", executions=1500, **given):
    limits = {"inputs": WIDE} if seeds is SEEDS else {}
    result = compare(
        model, seeds, precision=precision, executions=executions, run_dir="run", **limits
    )
    live = {} if isinstance(model, str) else {"model": model, "reference": model}
    return result, tensorfuzz.repair("run", quiet=True, **live | given)


def plain(code, function):
    assert "tensorfuzz" not in code
    Path("plain.py").write_text(code)
    return runpy.run_path("plain.py")[function]


@pytest.mark.quick
def test_the_layer_that_overflows_is_kept_and_the_plain_code_does_the_same():
    model = gated()
    result, done = repaired(model)
    assert [each.kind for each in result.findings] == ["overflow"]
    assert (done.clean, done.keep_float32) == (True, ("0",))
    assert "exp at" in done.changes["0"]
    assert done.narrow_share == pytest.approx(1096 / 1168)
    assert (done.bytes_before, done.bytes_after) == (2 * 1168, 2 * 1168 + 2 * 72)
    assert done.peaks["0"][0] < 100 < 65504 < done.peaks["0"][1]
    fixed, far = plain(done.code, "convert")(model), torch.tensor(FAR)
    assert torch.allclose(fixed(far.half()).float(), model(far), atol=0.02)
    assert model[1].weight.dtype == torch.float32
    assert gated().half()(far.half()).isnan().any()


def test_a_fault_in_the_model_s_own_code_keeps_its_inputs_wide():
    result, done = repaired(Square())
    assert not result.clean
    assert (done.clean, done.keep_float32, done.narrow_share) == (True, ("inputs",), 1)


def test_a_step_that_only_comes_near_its_limit_is_kept():
    class Near(nn.Module):
        def forward(self, x):
            return (x * 5000) / 5000

    result, done = repaired(nn.Sequential(Near(), nn.Linear(8, 8)), executions=500)
    assert result.clean
    assert (done.clean, done.keep_float32) == (True, ("0",))
    assert "too near" in done.changes["0"]


def test_a_sound_copy_needs_no_change():
    _, done = repaired(nn.Linear(8, 8), executions=300)
    assert (done.clean, done.changes, done.narrow_share, done.searches) == (True, {}, 1, 1)


def test_a_nan_that_float32_gives_too_is_left():
    class Root(nn.Module):
        def forward(self, x):
            return torch.sqrt(x + 6)

    model = nn.Sequential(Root(), nn.Linear(8, 8))
    assert fuzz({"use": model, "precision": "float16"}, SEEDS, inputs=WIDE, run_dir="run").findings
    done = tensorfuzz.repair("run", model=model, quiet=True)
    assert not done.clean
    assert "even with every layer in float32" in done.reason
    assert {each.objective for each in done.left} == {"nonfinite"}


def test_a_live_model_cannot_go_into_a_config():
    with pytest.raises(tensorfuzz.ConfigError, match=r"file\.py:name"):
        repaired(nn.Linear(8, 8), executions=100, output="fixed.toml")
    assert not list(Path().glob("fixed*"))


def test_no_value_is_rounded_between_two_kept_layers():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8))
    model[0].weight.data *= 1e6
    model[1].weight.data /= 1e6
    table = {"use": model, "precision": "float16"}
    assert compare(table | {"keep_float32": ["[01]"]}, SEEDS, executions=200).clean
    assert not compare(table | {"keep_float32": ["0"]}, SEEDS, executions=200).clean


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_float32": ["0"]}, "set `precision` too"),
        ({"keep_float32": ["nine"], "precision": "float16"}, "no layer 'nine'"),
    ],
)
def test_a_wrong_list_is_refused(options, message):
    with pytest.raises(tensorfuzz.ConfigError, match=message):
        fuzz({"use": gated(), **options}, SEEDS)


def test_a_keras_copy_keeps_a_whole_stretch_wide():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    inner = keras.Sequential([layers.Rescaling(2e4, name="up")], name="inner")
    stretch = inner, layers.Rescaling(1 / 2e4, name="down")
    model = keras.Sequential([keras.Input((8,)), *stretch, layers.Dense(8, name="last")])
    result, done = repaired(model, executions=500)
    assert result.findings[0].culprits[0] == "inner/up"
    assert (done.clean, done.keep_float32, done.narrow_share) == (True, ("inner/up", "down"), 1)
    fixed = plain(done.code, "convert")(model)
    np.testing.assert_allclose(fixed(FAR), model(FAR), atol=0.05)


def test_a_kept_keras_layer_has_its_source_s_weights():
    layers = [keras.layers.Dense(8, name=name) for name in ("up", "down", "last")]
    model = keras.Sequential([keras.Input((8,)), *layers])
    layers[0].kernel.assign(layers[0].kernel * 1e6)
    layers[1].kernel.assign(layers[1].kernel / 1e6)
    table = {"use": model, "precision": "float16", "keep_float32": ["up", "down"]}
    assert compare(table, SEEDS, executions=200).clean


def test_a_hugging_face_copy_is_repaired_by_a_config():
    sentences = ["the film was good", "not a very bad film", "bad"]
    settings = networks.TINY_BERT | {"hidden_act": "relu"}
    model, tokenizer = networks.save_transformer(
        "bert", "BertForSequenceClassification", **settings
    )
    layer = model.bert.encoder.layer[0]
    layer.intermediate.dense.weight.data *= 300
    layer.output.dense.weight.data *= 300
    model.save_pretrained("bert")
    _, done = repaired("bert", sentences, executions=100, output="fixed.toml")
    assert done.clean
    assert done.keep_float32 == ("bert.encoder.layer.0.output",)
    assert done.narrow_share > 0.5
    tokens = tokenizer(sentences[:1], return_tensors="pt")
    fixed = plain(Path("fixed_plain.py").read_text(), "load")()
    assert torch.allclose(fixed(**tokens).logits.float(), model.eval()(**tokens).logits, atol=0.02)
