"""What every back end must do, on its real runtime."""

import shutil
import sys

import numpy as np
import pytest

import networks
from support import fuzz
from tensorfuzz import ConfigError

pytestmark = pytest.mark.quick

OPEN = (
    "python",
    "keras",
    "savedmodel",
    "litert",
    "onnx",
    "torch",
    "exported",
    "huggingface",
    "jax",
)
FIXED = ("keras", "savedmodel", "litert", "onnx", "exported")
FROM_FILES = (*FIXED, "huggingface")


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    built = {}

    def build(name, batch=None):
        if (name, batch) not in built:
            built[name, batch] = getattr(networks, name)(tmp_path_factory.mktemp(name), batch)
        return built[name, batch]

    return build


def run(network, model=None, **settings):
    settings = {"inputs": network.inputs, "executions": 200} | settings
    return fuzz(network.model | (model or {}), network.seeds, **settings)


def rows_of(network, model=None, **settings):
    seen = []

    def record(inputs, outputs):
        count = len(next(iter(inputs.values())))
        for row in range(count):
            seen.append([{n: c[[row]] for n, c in part.items()} for part in (inputs, outputs)])
        return np.zeros(count, bool)

    assert run(network, model, objectives=[record], **settings).clean
    return seen


@pytest.mark.parametrize(("name", "batch"), [*((n, None) for n in OPEN), *((n, 4) for n in FIXED)])
def test_each_row_gets_what_the_plain_runtime_gives_it_alone(build, name, batch):
    network = build(name, batch)
    seen = rows_of(network)
    assert len(seen) >= 60
    for inputs, outputs in seen[::3]:
        expected = network.plain(**inputs)
        assert outputs.keys() == expected.keys()
        for key, output in outputs.items():
            np.testing.assert_allclose(output, np.asarray(expected[key])[:1], atol=1e-5)


@pytest.mark.parametrize("name", OPEN)
def test_a_finding_holds_on_the_plain_runtime(build, name):
    network = build(name)
    before = network.plain(**network.seeds)
    key = min(before)
    limit = float(np.asarray(before[key])[:, 0].max()) + 0.01

    def high(outputs):
        return outputs[key][:, 0] > limit

    (finding,) = run(network, objectives=[high], executions=3000, max_findings=1).findings
    assert network.plain(**{n: row[None] for n, row in finding.inputs.items()})[key][0, 0] > limit


@pytest.mark.parametrize("name", OPEN)
def test_it_agrees_with_every_other_back_end(build, name):
    others = [name] if name == "huggingface" else [n for n in OPEN if name <= n != "huggingface"]
    for other in others:
        reference = build(other).model
        assert run(build(name), reference=reference, executions=60).clean, other


@pytest.mark.parametrize("name", OPEN)
def test_the_same_random_seed_gives_the_same_rows(build, name):
    np.testing.assert_equal(rows_of(build(name)), rows_of(build(name)))


@pytest.mark.parametrize("name", ["keras", "litert", "onnx", "torch"])
def test_a_hidden_layer_can_be_added_to_the_outputs(build, name):
    network = build(name)
    inputs, outputs = rows_of(network, {"layers": [network.layer]})[-1]
    (hidden,) = outputs.keys() - {"scores", "total"}
    np.testing.assert_allclose(outputs[hidden], np.tanh(inputs["x"] @ networks.WEIGHTS), atol=1e-5)
    with pytest.raises(ConfigError, match="no layer 'absent'"):
        run(network, {"layers": ["absent"]})


@pytest.mark.parametrize("name", OPEN[1:])
def test_a_device_is_used_or_refused(build, name):
    assert run(build(name), {"device": "cpu"}, executions=20).clean
    with pytest.raises(ConfigError, match="abacus"):
        run(build(name), {"device": "abacus"})


@pytest.mark.parametrize("name", FROM_FILES)
@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_file_cut_short_is_refused_by_name(build, tmp_path, name, keep):
    source = build(name).model["path"]
    copy = tmp_path / f"damaged{source.suffix}"
    (shutil.copytree if source.is_dir() else shutil.copy)(source, copy)
    for file in [copy] if copy.is_file() else [*copy.glob("*.pb"), *copy.glob("*.safetensors")]:
        file.write_bytes(file.read_bytes()[: int(file.stat().st_size * keep)])
    with pytest.raises(ConfigError, match="damaged"):
        run(build(name), {"path": copy})


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("litert", "ai_edge_litert", "litert"),
        ("onnx", "onnxruntime", "onnx"),
        ("exported", "torch", "torch"),
        ("jax", "jax", "jax"),
        ("huggingface", "transformers", "huggingface"),
    ],
)
def test_a_missing_runtime_gives_the_install_command(build, monkeypatch, name, module, extra):
    network = build(name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=rf'pip install "\.\[{extra}\]"'):
        run(network)
