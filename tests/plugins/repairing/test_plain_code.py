"""The model that a repair's plain Python makes, used as people use a model."""

import copy
import importlib
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from torch import nn

import networks
import tensorfuzz
from exports import compare
from support import seeds_of

SEEDS = np.float32(np.random.default_rng(0).normal(size=(4, 8)))
SENTENCES = ["the film was good", "not a very bad film"]


@pytest.fixture
def plain(monkeypatch):
    """Import the plain Python of a float16 copy, as a user would."""

    def imported(model, keep, seeds=SEEDS, **options):
        table = {"use": model, "precision": "float16", "keep_float32": keep, **options}
        Path("fixed_plain.py").write_text(
            seeds_of(seeds, table, executions=4)[0].model.narrowing.code
        )
        monkeypatch.syspath_prepend(Path.cwd())
        return importlib.import_module("fixed_plain")

    yield imported
    sys.modules.pop("fixed_plain", None)


class Mixer(nn.Module):
    """Its own code brings a kept layer's result together with float16 values and weights."""

    def __init__(self):
        super().__init__()
        self.query, self.key = nn.Linear(8, 8), nn.Linear(8, 8)
        self.weight = nn.Parameter(torch.randn(8, 8) / 3)

    def forward(self, x):
        query, key = self.query(x), self.key(x)
        scores = query[:, :, None] @ key[:, None] / 1e5  # Past float16 until it is divided.
        key[:, torch.arange(2)] = scores[:, 0, :2]
        return (scores.mean(1) + key) @ self.weight


def mixed():
    torch.manual_seed(0)
    model = nn.Sequential(Mixer(), nn.Identity(), nn.LayerNorm(8), nn.Linear(8, 8))
    model[0].query.weight.data *= 3e5
    return model


def in_two_threads(model, call, inner):
    both_inside = threading.Barrier(2, timeout=60)
    with inner.register_forward_hook(lambda *_: (both_inside.wait(), None)[1]):
        return list(ThreadPoolExecutor(2).map(call, [model, model]))[1]


def as_onnx(model, x, **options):
    import onnxruntime

    torch.onnx.export(model, (x,), "fixed.onnx", input_names=["x"], verbose=False, **options)
    return torch.tensor(onnxruntime.InferenceSession("fixed.onnx").run(None, {"x": x.numpy()})[0])


def saved_whole(model):
    torch.save(model, "fixed.pt")
    return torch.load("fixed.pt", weights_only=False)


USES = {
    "threads": lambda model, x: in_two_threads(model, lambda m: m(x), model[0].key),
    "export": lambda model, x: torch.export.export(model, (x,)).module()(x),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).module()(x),
    "onnx": as_onnx,
    "traced onnx": lambda model, x: as_onnx(model, x, dynamo=False),
    "trace": lambda model, x: torch.jit.trace(model, x)(x),
    "compile": lambda model, x: torch.compile(model, fullgraph=True, backend="aot_eager")(x),
    "torch.save": lambda model, x: saved_whole(model)(x),
    "pickle": lambda model, x: pickle.loads(pickle.dumps(model))(x),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", USES)
def test_a_pytorch_model_is_an_ordinary_module(use, plain):
    source, x = mixed(), torch.tensor(SEEDS).half()
    fixed = plain(source, ["0.query", "1"]).convert(source)
    expected = fixed(x)
    assert (source.training, fixed.training, expected.dtype) == (True, False, torch.float16)
    assert torch.allclose(expected.float(), source(x.float()), atol=0.01)
    rounding = 0.01 if "onnx" in use else 0
    torch.testing.assert_close(USES[use](fixed, x), expected, rtol=0, atol=rounding)


def test_a_copy_of_a_pytorch_model_runs_its_own_weights_and_takes_a_state_dict(plain):
    source, x = mixed(), torch.tensor(SEEDS).half()
    fixed = plain(source, ["0.query"]).convert(source)
    other = copy.deepcopy(fixed)
    other[0].weight.data.normal_()
    other[0].query.weight.data.zero_()
    assert not torch.equal(other(x), fixed(x))
    other.load_state_dict(fixed.state_dict())
    assert torch.equal(other(x), fixed(x))


def test_a_recurrent_layer_takes_what_a_kept_one_gives(plain):
    source = nn.Sequential(nn.Linear(8, 8), nn.Unflatten(1, (4, 2)), nn.GRU(2, 2, batch_first=True))
    source.register_forward_hook(lambda module, given, result: result[0])
    fixed, x = plain(source, ["0"]).convert(source), torch.tensor(SEEDS)
    assert torch.allclose(fixed(x.half()).float(), source(x), atol=0.01)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda x: x + 1, "its output 'output' differs"),
        (lambda x: 1 / 0, "raises ZeroDivisionError"),
    ],
)
def test_plain_code_that_does_not_give_what_was_searched_is_not_clean(fault, reason):
    class Fickle(nn.Linear):
        """It goes wrong on one seed, and only in a copy that the plain code has made."""

        is_plain = False

        def half(self):
            self.is_plain = sys._getframe(1).f_code.co_name == "convert"
            return super().half()

        def forward(self, x):
            y = super().forward(x)
            return fault(y) if self.is_plain and x[0, 0] == 5 else y

    model, seeds = Fickle(8, 8), np.float32(np.random.default_rng(0).normal(size=(18, 8)))
    seeds[17, 0] = 5
    compare(model, seeds, precision="float16", executions=50, run_dir="run")
    done = tensorfuzz.repair("run", model=model, reference=model, quiet=True)
    assert (done.clean, done.code) == (False, None)
    assert reason in done.reason


@pytest.mark.filterwarnings("ignore")
def test_a_hugging_face_model_is_an_ordinary_one(plain):
    source, tokenizer = networks.save_transformer("bert", "BertForMaskedLM", **networks.TINY_BERT)
    keep = ["bert.encoder.layer.0.attention.self.query", "cls.predictions.decoder"]
    code, tokens = (
        plain("bert", keep, SENTENCES),
        dict(tokenizer(SENTENCES[:1], return_tensors="pt")),
    )
    fixed = code.load()
    expected = fixed(**tokens).logits
    assert torch.allclose(expected, source(**tokens).logits, atol=0.05)
    fixed.save_pretrained("saved")
    for other in (
        code.load("saved"),
        saved_whole(fixed),
        torch.export.export(fixed, (), tokens).module(),
    ):
        assert torch.equal(other(**tokens).logits, expected)
    in_threads = in_two_threads(fixed, lambda model: model(**tokens), fixed.bert.encoder)
    assert torch.equal(in_threads.logits, expected)


def test_the_encoder_of_a_hugging_face_model_is_what_is_loaded():
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "max_position_embeddings": 32}
    sizes |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    networks.save_transformer("bart", "BartModel", **sizes)
    table = {"use": "bart", "task": "encoder", "keep_float32": ["layers.0.fc1"]}
    compare(table, SENTENCES, precision="float16", executions=10, run_dir="run")
    assert tensorfuzz.repair("run", quiet=True).clean


def stretched(kind):
    """Its input is past float16, and so is what passes between its first two layers."""
    layers = keras.layers
    inner = keras.Sequential([layers.Dense(8, name="down")], name="inner")
    parts = [layers.Rescaling(10.0, name="up"), inner, layers.Dense(8, name="last")]
    given = keras.Input((8,))
    if kind == "sequential":
        model = keras.Sequential([given, *parts])
    else:
        model = keras.Model(given, parts[2](parts[1](parts[0](given))))
    inner.layers[0].kernel.assign(inner.layers[0].kernel / 1e6)
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["sequential", "functional"])
def test_a_keras_model_is_an_ordinary_one(kind, plain):
    import tensorflow as tf

    source, x = stretched(kind), SEEDS * 1e5
    fixed = plain(source, ["up", "inner/down"], x).convert(source)
    expected = fixed(x).numpy()
    np.testing.assert_allclose(expected, source(x), atol=0.01)
    fixed.save("fixed.keras")
    fixed.export("exported", verbose=False)
    loaded, exported = keras.saving.load_model("fixed.keras"), tf.saved_model.load("exported")
    for result in (loaded(x), exported.serve(x), *ThreadPoolExecutor(4).map(fixed, [x] * 8)):
        assert result.dtype == "float16"
        np.testing.assert_allclose(result, expected, atol=0.002)
