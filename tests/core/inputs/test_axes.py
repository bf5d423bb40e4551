"""Rows whose size varies."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorfuzz
from networks import save_onnx
from support import OFF, SEEDS, Spy, command, fuzz, seeds_of
from tensorfuzz import ConfigError

IMAGES = np.random.default_rng(0).random((4, 16, 16), np.float32)
SIDES = {
    "inputs": {"x": {"range": (0, 1), "shape": ["height", "width"]}},
    "axes": {"height": (8, 64), "width": (8, 64)},
}
LENGTH = {"inputs": {"x": {"range": (0, 1), "shape": ["length"]}}, "axes": {"length": (1, 300)}}
UNEVEN = [np.linspace(0.4, 0.6, size, dtype=np.float32) for size in (3, 5, 10)]


def skip_connection(x):
    return x + x[:, ::4, ::4].repeat(4, axis=1).repeat(4, axis=2)


def log_past(size):
    return lambda x: np.log(x[:, size:])


def test_a_crash_at_odd_sizes_is_found_and_shrunk_to_the_smallest():
    (finding,) = fuzz(skip_connection, IMAGES, **SIDES).findings
    assert sorted(finding.inputs["x"].shape) == [8, 9]
    assert finding.seed["x"].shape == (16, 16)


def test_a_step_keeps_to_the_sizes_that_work():
    axes = {side: {"range": (8, 64), "step": 4} for side in ("height", "width")}
    assert fuzz(skip_connection, IMAGES, **SIDES | {"axes": axes}).clean


def test_a_failure_far_along_an_axis_is_cut_to_the_least_length_that_shows_it():
    (finding,) = fuzz(log_past(200), executions=3000, **LENGTH).findings
    assert finding.inputs["x"].shape == (201,)
    assert finding.inputs["x"][200] == 0


def test_the_sizes_at_which_code_breaks_are_tried():
    sizes = set()
    fuzz(lambda x: sizes.add(x.shape[1]) or x.sum(axis=1), executions=6000, **LENGTH)
    assert sizes >= {1, 300}
    assert sizes & {127, 129, 255, 257}


def test_rows_of_one_size_run_together():
    spy = Spy()
    fuzz(spy, **LENGTH)
    assert max(map(len, spy.batches)) > 8


def test_seeds_that_differ_in_size_run_as_they_are_and_set_the_range():
    spy = Spy()
    result = fuzz(spy, UNEVEN)
    assert [batch[0].tolist() for batch in spy.batches[:3]] == [row.tolist() for row in UNEVEN]
    assert {batch.shape[1] for batch in spy.batches} <= set(range(3, 11))
    assert result.clean


def test_columns_that_share_an_axis_change_together():
    def masked(values, mask):
        assert values.shape == mask.shape
        return np.log((values * mask).sum(axis=1) + 1)

    limits = {"values": {"range": (0, 1), "shape": ["t"]}, "mask": {"shape": ["t"]}}
    seeds = {"values": SEEDS, "mask": np.ones(SEEDS.shape, int)}
    assert fuzz(masked, seeds, inputs=limits, axes={"t": (1, 40)}).clean


@pytest.mark.slow
def test_an_onnx_models_own_axis_is_taken_up_from_the_command_line():
    text = "net (float[n,length] x) => (float[n,length] y) { y = Add(x, offsets) }"
    save_onnx("model.onnx", text, offsets=np.zeros(6, np.float32))
    np.save("seeds.npy", SEEDS)
    words = ("run", "model.onnx", "--seeds", "seeds.npy", "--executions", 600)
    assert "keep the seeds' size: length" in command(*words).stderr
    done = command(*words, "--axis", "length", 4, 12, "--json", "--run-dir", "run")
    assert [each["objective"] for each in json.loads(done.stdout)["findings"]] == ["crash"]
    assert "size 4 instead of 6" in done.stderr
    assert "size 4 instead of 6" in Path("run/report.html").read_text()
    resolved = command(*words, "--axis", "length", 4, 12, "--dry-run").stdout
    Path("resolved.toml").write_text(resolved)
    assert command("run", "resolved.toml").returncode == 1


def in_keras():
    x = keras.Input((None,), name="x")
    return keras.Model(x, keras.ops.log(x[:, 20:] + keras.ops.sum(0 * x, 1, True)))


class InTorch(torch.nn.Module):
    def forward(self, x):
        return torch.log(x[:, 20:])


@pytest.mark.parametrize(
    "make", [in_keras, InTorch, lambda: tf.function(lambda x: tf.math.log(x[:, 20:]))]
)
def test_each_framework_takes_sizes_that_vary(make):
    seeds = np.tile(SEEDS, 4)
    (finding,) = fuzz(make(), seeds, **LENGTH | {"axes": {"length": (21, 40)}}).findings
    assert finding.inputs["x"].shape == (21,)
    assert "log" in finding.cause.lower()


def test_outputs_that_vary_are_compared_by_value_and_by_shape():
    def reference(x):
        return np.cumsum(x, axis=1)

    assert fuzz(lambda x: np.cumsum(x.astype(float), axis=1), reference=reference, **LENGTH).clean
    cut = fuzz(lambda x: reference(x[:, :64]), reference=reference, **LENGTH).findings[0]
    assert cut.detail == "output: the model gives the shape (64,) and the reference (65,)"
    late = fuzz(
        lambda x: reference(x) + (np.arange(x.shape[1]) >= 64), reference=reference, **LENGTH
    )
    assert late.findings[0].inputs["x"].shape == (65,)


def test_outputs_whose_size_follows_the_values_are_checked():
    (finding,) = fuzz(lambda x: [np.log(0.9 - row[row > 0.7]) for row in x]).findings
    assert finding.inputs["x"].max() >= 0.9


def test_a_run_with_varying_sizes_is_stored_exported_and_replayed():
    def model(x):
        return {
            "short": np.log(x[:, :1]),
            "long": np.log(1 - x[:, 20:].sum(axis=1) * (x[:, 0] > 0)),
        }

    result = fuzz(model, UNEVEN, executions=2000, run_dir="run", **LENGTH)
    shapes = sorted(finding.inputs["x"].shape for finding in result.findings)
    assert len(set(shapes)) == 2
    assert sorted(f.inputs["x"].shape for f in tensorfuzz.load_run("run").findings) == shapes
    assert tensorfuzz.load_corpus("run")["x"][2].tolist() == UNEVEN[2].tolist()
    assert len(tensorfuzz.replay("run", model, reporters={"console": OFF}).findings) == 2
    assert command("export", "run", "-o", "found.npz").returncode == 0
    again = fuzz(model, UNEVEN, regressions="found.npz", executions=5, **LENGTH)
    assert {finding.id for finding in again.findings} == {finding.id for finding in result.findings}
    for source in ("found.npz", "run"):
        assert all(f.is_seed for f in fuzz(model, source, executions=2, **LENGTH).findings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"axes": {"lenght": (1, 9)}}, "no input has an axis of that name. Did you mean 'length'"),
        ({"axes": {"length": (8, 9)}}, "has size 6. It may be from 8 to 9"),
        ({"axes": {"length": (9, 2)}}, "the low end must come first"),
        ({"axes": {"length": {"range": (1, 9), "stpe": 2}}}, "Did you mean 'step'"),
        ({"axes": {"length": (1, 10**9)}}, "more than the limit"),
        ({"inputs": {"x": {"shape": [4, "length"]}}}, "without the batch axis"),
        ({"inputs": {"x": {"shape": ["length"], "fixed": [0]}}}, "along an axis whose size varies"),
    ],
)
def test_bad_axes_are_refused(changes, message):
    with pytest.raises(ConfigError, match=message):
        fuzz(abs, **LENGTH | changes)


def test_plugins_are_given_plain_seeds():
    context, notes = seeds_of(UNEVEN)
    assert context.seeds["x"].shape == (3, 10)
    assert context.columns["x"].axes == (tensorfuzz.Axis(name="x_0", low=3, high=10),)
    assert "The seeds differ in the axis" in notes


@pytest.mark.slow
@settings(max_examples=10)
@given(
    low=st.integers(1, 6),
    step=st.integers(1, 3),
    choices=st.lists(st.integers(-100, 100), min_size=2, max_size=5, unique=True),
    missing=st.booleans(),
    max_change=st.none() | st.just(0.3),
    random_seed=st.integers(0, 99),
)
def test_every_row_and_finding_lies_within_its_axes_choices_and_missing(
    low, step, choices, missing, max_change, random_seed
):
    rng, rows = np.random.default_rng(random_seed), []

    def model(x, codes, kind):
        rows.extend({"x": a, "codes": b, "kind": c} for a, b, c in zip(x, codes, kind, strict=True))
        return np.where((x.shape[1] > low + step) & (codes == choices[1]).any(axis=1), np.nan, 0)

    seeds = {
        "x": [rng.uniform(0.4, 0.6, size) for size in (low, low + step)],
        "codes": [np.full(size, choices[0]) for size in (low, low + step)],
        "kind": ["a", "b"],
    }
    inputs = {
        "x": {"range": (0, 1), "shape": ["t"], "missing": missing, "max_change": max_change},
        "codes": {"choices": choices, "shape": ["t"]},
        "kind": {"choices": ["a", "b", "c"]},
    }
    axes = {"t": {"range": (low, 20), "step": step}}
    result = fuzz(model, seeds, inputs=inputs, axes=axes, random_seed=random_seed, executions=1500)
    assert result.findings[0].inputs["x"].shape == (low + 2 * step,)
    for row in (*rows, result.findings[0].inputs):
        assert len(row["x"]) == len(row["codes"]) in range(low, 21, step)
        assert set(row["codes"].tolist()) <= set(choices)
        assert str(row["kind"]) in "abc"
        assert missing or not np.isnan(row["x"]).any()
        assert not (np.abs(row["x"] - 0.5) > (0.4 if max_change else 0.5)).any()
