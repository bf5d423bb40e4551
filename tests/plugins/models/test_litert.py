from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from networks import save_function, to_litert
from support import UNIT, fuzz
from tensorfuzz import ConfigError

WEIGHTS = np.random.default_rng(0).normal(size=(64, 32)).astype(np.float32)
SEEDS = np.random.default_rng(1).random((20, 64), np.float32)


def logits(x):
    return {"logits": tf.matmul(x - 0.5, WEIGHTS)}


def convert(kind):
    settings = {} if kind == "float" else {"optimizations": [tf.lite.Optimize.DEFAULT]}
    if kind in ("int8", "uint8"):
        settings |= {
            "representative_dataset": lambda: [[np.vstack([SEEDS, np.eye(64, dtype="f")])]],
            "inference_input_type": tf.as_dtype(kind),
            "inference_output_type": tf.as_dtype(kind),
        }
    return to_litert(save_function(logits, Path("saved"), x=tf.TensorSpec([None, 64])), **settings)


@pytest.mark.parametrize("kind", ["dynamic-range", "int8", "uint8"])
def test_a_quantised_model_disagrees_on_rows_that_hold_on_the_plain_interpreter(kind):
    file = convert(kind)
    limits = {"x": {"range": (0, 1), "max_change": 0.1}}
    result = fuzz(file, SEEDS, reference="saved", inputs=limits, executions=4000, max_findings=5)
    assert len(result.findings) >= 3
    plain = Interpreter(str(file)).get_signature_runner()
    scale, zero = plain.get_input_details()["x"]["quantization"]
    for finding in result.findings:
        row = finding.inputs["x"][None]
        given = plain(x=np.rint(row / scale + zero).astype(kind) if scale else row)["logits"]
        assert given.argmax() != np.argmax(logits(row)["logits"])
        np.testing.assert_allclose(finding.outputs["logits"], finding.reference["logits"], atol=0.5)


def test_values_that_the_quantised_input_cannot_hold_are_pointed_out():
    notes = " ".join(fuzz(convert("int8"), SEEDS * 255).notes)
    assert "covers [0, 1]" in notes
    assert "are clipped" in notes


def test_an_unknown_signature_is_refused():
    with pytest.raises(ConfigError, match=r"no signature 'other'.*serving_default"):
        fuzz({"path": convert("float"), "signature": "other"}, SEEDS)


def test_a_model_for_one_row_is_not_resized_if_rows_would_mix():
    def centred(x):
        return {"y": x - tf.reduce_mean(x)}

    file = to_litert(save_function(centred, Path("saved"), x=tf.TensorSpec([1, 6])))
    assert fuzz(file, reference=lambda x: x - x.mean(axis=1, keepdims=True), inputs=UNIT).clean
