"""`check_plugin`: the built-ins pass it, and it catches each kind of violation."""

import importlib.metadata
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import decoders
import exports
import networks
from support import OFF, SEEDS, breaks_above, fuzz, sound
from tensorfuzz import ConfigError, Plugin, hookimpl
from tensorfuzz.testing import check_plugin

GROUPS = {
    "seeds": "seeds",
    "sampler": "samplers",
    "mutator": "mutators",
    "coverage": "coverage",
    "index": "indexes",
    "decisions": "decisions",
    "scheduler": "schedulers",
    "objective": "objectives",
    "reporter": "reporters",
}
BUILT_INS = [
    (kind, point.name)
    for kind, group in GROUPS.items()
    for point in importlib.metadata.distribution("tensorfuzz").entry_points
    if point.group == f"tensorfuzz.{group}" and point.name.isidentifier()
]
FOR_TEXT = ("characters", "scramble", "words", "dictionary", "length", "blacklist", "repetition")
TEXT = {"model": lambda text: text, "seeds": ["the cat sat", "on the the mat", "a hat"]}
COMPARING = ("defect", "overflow", "calibration", "runtime", "budget")
SETTINGS = {
    **{name: {"model": sound, "reference": sound, "seeds": SEEDS} for name in COMPARING},
    "causality": {"model": lambda x: x.cumsum(axis=1), "seeds": SEEDS},
    "gradient_check": {"model": torch.tanh, "seeds": SEEDS, "executions": 200},
    "integer_overflow": {"model": lambda x: np.uint8(9 * x) + np.uint8(1), "seeds": SEEDS},
    "solve": {"model": breaks_above(2), "seeds": SEEDS},
    "unicode": TEXT,
    "tokens": TEXT
    | {
        "model": make_pipeline(CountVectorizer(), DecisionTreeRegressor()).fit(
            TEXT["seeds"], range(3)
        )
    },
    "choose": {"seeds": [[1, 5], [5, 9]], "inputs": {"x": {"choices": [1, 5, 9]}}},
    "missing": {"seeds": SEEDS, "inputs": {"x": {"missing": True}}},
    "resize": {"seeds": [[1.0, 2.0], [1.0, 2.0, 3.0]]},
    "threshold": {"seeds": SEEDS, "model": DecisionTreeRegressor().fit(SEEDS, range(4))},
}
OPTIONS = {
    "blacklist": {"words": ["bat"]},
    "dictionary": {"words": ["bat"]},
    "causality": {"axis": 0},
    "arrays": {"data": SEEDS},
    "numpy": {"path": "seeds.npy"},
    "text": {"path": "seeds.txt"},
    "jsonl": {"path": "seeds.jsonl"},
    "csv": {"path": "seeds.csv"},
    "images": {"path": "seed.png"},
    "frame": {"data": pd.DataFrame(SEEDS)},
    "parquet": {"path": "seeds.parquet"},
    "sounds": {"path": "seed.wav"},
    "run": {"path": "earlier"},
    "drawn": {"shape": [3]},
}


@pytest.fixture(scope="module")
def for_decoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    exact = decoders.export(decoders.save_source(folder / "source"), folder / "exact.onnx")
    model = decoders.four_bit(exact, folder / "four_bit.onnx")
    settings = {"reference": folder / "source", "compare": True, "executions": 80}
    return {"model": model, "seeds": decoders.PROMPTS} | settings


@pytest.mark.parametrize(("kind", "name"), BUILT_INS)
def test_a_built_in_passes(kind, name, request):
    settings = TEXT if name in FOR_TEXT else SETTINGS.get(name, {})
    if name == "cache" or name.startswith("decoder_"):
        settings = request.getfixturevalue("for_decoders")
    if kind == "seeds":
        np.save("seeds.npy", SEEDS)
        for suffix, text in {"txt": "a\nb", "jsonl": '"a"\n"b"', "csv": "a,b\n1,2\n3,5"}.items():
            Path(f"seeds.{suffix}").write_text(text)
        Image.new("L", (4, 4)).save("seed.png")
        pd.DataFrame(SEEDS, columns=[*"abcdef"]).to_parquet("seeds.parquet")
        soundfile.write("seed.wav", SEEDS.ravel(), 8000)
        fuzz(sound, run_dir="earlier", executions=10)
        settings = {"inputs": {"x": {"range": (0, 1)}}} if name == "drawn" else {}
    check_plugin({"use": name, **OPTIONS.get(name, {})}, kind, **settings)


def test_the_sampler_passes_on_text_too():
    check_plugin("promising", **TEXT)


@pytest.mark.parametrize(
    "name",
    ["python", "keras", "savedmodel", "litert", "onnx", "torch", "exported", "huggingface", "jax"],
)
def test_a_back_end_passes(name, tmp_path):
    network = getattr(networks, name)(tmp_path, None)
    check_plugin(network.model, "model", seeds=network.seeds, inputs=network.inputs, executions=300)


@pytest.mark.parametrize("converter", ["static", "operators", "dynamic", "float16"])
def test_the_walk_of_a_rounded_onnx_graph_passes(converter):
    model = exports.CONVERTERS[converter](exports.network())
    check_plugin(model, "model", seeds=exports.SEEDS, executions=60)


@pytest.mark.parametrize("name", ["keras", "torch", "jax"])
def test_the_walk_of_a_low_precision_copy_passes(name, tmp_path):
    network = getattr(networks, name)(tmp_path, None)
    copy = network.model | {"precision": "float16"}
    check_plugin(copy, "model", seeds=network.seeds, inputs=network.inputs, executions=60)


class Short(Plugin):
    @hookimpl
    def predict(self, inputs):
        return inputs["x"][:2]


def unseeded(count):
    return np.random.default_rng().random(count)


def stamp(array):
    array.flags.writeable = True
    array.flat[0] += 1
    return array


@pytest.mark.parametrize(
    ("kind", "plugin", "message"),
    [
        ("seeds", lambda: {"x": SEEDS, "y": SEEDS[1:]}, "differ in length"),
        ("model", Short, "one row for each row"),
        ("sampler", lambda count: np.zeros(count - 1, int), "positions of shape"),
        ("mutator", lambda inputs: {"x": inputs["x"][:, 1:]}, "turned 'x' from"),
        ("mutator", lambda inputs: None, "return statement missing"),
        ("coverage", lambda outputs: outputs["logits"][1:], "vectors of shape"),
        ("index", lambda vectors: vectors[:, 0], "must return booleans"),
        ("objective", lambda outputs: outputs["logits"] > 0, "one value for each row"),
        ("reporter", lambda finding: finding.nothing, "failed in on_finding"),
        ("seeds", lambda: unseeded((3, 2)), "Draw all randomness"),
        ("model", lambda x: unseeded(len(x)), "Draw all randomness"),
        ("sampler", lambda count: (unseeded(count) * 8).astype(int), "Draw all randomness"),
        ("mutator", lambda inputs: {"x": unseeded(inputs["x"].shape)}, "Draw all randomness"),
        ("coverage", lambda inputs: unseeded(len(inputs["x"])), "Draw all randomness"),
        ("index", lambda ids: unseeded(len(ids)) < 0.5, "Draw all randomness"),
        ("objective", lambda seed_ids: unseeded(len(seed_ids)) < 0.1, "Draw all randomness"),
        ("sampler", lambda corpus: corpus.ids.sort(), "changed what it was handed in sample"),
        ("mutator", lambda inputs: inputs["x"].fill(0), "changed what it was handed"),
        ("mutator", lambda inputs: {"x": stamp(inputs["x"])}, "changed what it was handed"),
        ("coverage", lambda outputs: stamp(outputs["logits"]), "changed what it was handed"),
        ("index", lambda vectors: stamp(vectors)[:, 0] > 0, "changed what it was handed"),
        ("objective", lambda outputs: outputs["logits"].sort(), "changed what it was handed"),
        ("reporter", lambda finding: stamp(finding.inputs["x"]), "changed what it was handed"),
        ("objective", lambda seed_ids: seed_ids > seed_ids.mean(), "when it was alone"),
    ],
)
def test_a_violation_is_caught(kind, plugin, message):
    with pytest.raises(AssertionError, match=message):
        check_plugin(plugin, kind)


class Forgetful(Plugin):
    _turn: int = 0

    @hookimpl
    def setup(self):
        self._turn = 0

    @hookimpl
    def mutate(self, inputs):
        self._turn += 1
        return {"x": inputs["x"] + self._turn / 1000}


class Careful(Forgetful):
    @hookimpl
    def save_state(self):
        return {"turn": np.array(self._turn)}

    @hookimpl
    def load_state(self, state):
        self._turn = int(state["turn"])


class Unready(Careful):
    @hookimpl
    def setup(self): ...


class Deaf(Careful):
    @hookimpl
    def load_state(self, state): ...


class Pickler(Careful):
    @hookimpl
    def save_state(self):
        return {"turn": itertools.count()}


class Hoarder(Forgetful):
    @hookimpl
    def save_state(self):
        return {}


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (Forgetful, "when the run was resumed"),
        (Unready, "Reset all state in setup"),
        (Deaf, "does not save the state that it has just loaded"),
        (Pickler, "unusable state"),
        (Hoarder, "both save_state"),
    ],
)
def test_state_that_does_not_come_back_is_caught(plugin, message):
    with pytest.raises(AssertionError, match=message):
        check_plugin(plugin)


def test_a_plugin_that_keeps_its_state_passes_as_a_class_or_an_instance():
    check_plugin(Careful)
    check_plugin(Careful(), mutators={"gradient": OFF})


@pytest.mark.parametrize("plugin", ["words", sound])
def test_the_kind_is_asked_for_when_it_cannot_be_told(plugin):
    with pytest.raises(ConfigError, match="kind="):
        check_plugin(plugin)
