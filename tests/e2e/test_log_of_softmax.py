"""One faulty network is found failing in three formats, and its repair holds in each."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import torch

from networks import save_function, save_onnx
from support import UNIT, fuzz

_rng = np.random.default_rng(0)
FIRST = _rng.normal(size=(64, 32)).astype(np.float32)
SECOND = _rng.normal(size=(32, 10)).astype(np.float32) * 0.8
SEEDS = _rng.uniform(0.4, 0.6, (4, 64)).astype(np.float32)
HALF = np.float32(0.5)


def saved_model(naive):
    def call(x):
        logits = tf.nn.relu((x - HALF) @ FIRST) @ SECOND
        return {"y": tf.math.log(tf.nn.softmax(logits)) if naive else tf.nn.log_softmax(logits)}

    return save_function(call, Path("saved"), x=tf.TensorSpec([None, 64]))


def onnx(naive):
    last = "p = Softmax(logits) y = Log(p)" if naive else "y = LogSoftmax(logits)"
    body = "c = Sub(x, half) a = MatMul(c, first) h = Relu(a) logits = MatMul(h, second)"
    text = f"net (float[n,64] x) => (float[n,10] y) {{ {body} {last} }}"
    return save_onnx(Path("model.onnx"), text, first=FIRST, second=SECOND, half=HALF)


def pytorch(naive):
    class Network(torch.nn.Module):
        def forward(self, x):
            logits = torch.relu((x - 0.5) @ torch.tensor(FIRST)) @ torch.tensor(SECOND)
            return {"y": logits.softmax(1).log() if naive else logits.log_softmax(1)}

    return Network()


@pytest.mark.parametrize("build", [saved_model, onnx, pytorch])
def test_the_fault_is_found_with_default_settings(build):
    (finding,) = fuzz(build(True), SEEDS, inputs=UNIT, executions=50_000, max_findings=1).findings
    assert not finding.is_seed
    assert np.isneginf(finding.outputs["y"]).any()
    logits = np.maximum((finding.inputs["x"] - HALF) @ FIRST, 0) @ SECOND
    assert np.ptp(logits) > 80


@pytest.mark.parametrize("build", [saved_model, onnx, pytorch])
def test_the_repair_holds(build):
    assert fuzz(build(False), SEEDS, inputs=UNIT, executions=5000).clean


def test_a_fault_that_the_optimiser_hides_comes_with_the_way_to_see_it():
    folder = saved_model(True)
    result = fuzz(folder, SEEDS, inputs=UNIT, executions=50_000, max_findings=1)
    assert "disable_meta_optimizer" in " ".join(result.notes)
    before = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        outputs = tf.saved_model.load(str(folder)).call(result.findings[0].inputs["x"][None])
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})
    assert np.isneginf(outputs["y"]).any()


@pytest.mark.parametrize("naive", [True, False])
def test_both_graphs_run_when_outputs_have_no_batch_axis(naive):
    @tf.function
    def means(x):
        logits = tf.nn.relu((x - HALF) @ FIRST) @ SECOND
        logs = tf.math.log(tf.nn.softmax(logits)) if naive else tf.nn.log_softmax(logits)
        return {"by_class": tf.reduce_mean(logs, 0), "by_input": tf.reduce_mean(x, 0)}

    model, executions = {"use": means, "optimize": "both"}, 50_000 if naive else 200
    result = fuzz(model, SEEDS, inputs=UNIT, executions=executions, max_findings=1)
    assert [each.objective for each in result.findings] == ["nonfinite"] * naive
    for finding in result.findings:
        assert np.isneginf(finding.outputs["by_class"]).any()
        np.testing.assert_array_equal(finding.outputs["by_input"], finding.inputs["x"])
