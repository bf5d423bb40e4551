from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from support import SEEDS, UNIT, fuzz, plan_of
from tensorfuzz import ConfigError


def overflowing():
    """exp overflows once the inputs sum to more than 4.5."""
    x = keras.Input((6,), name="x")
    hidden = layers.Dense(2, kernel_initializer=keras.initializers.Constant(19.7), name="hidden")(x)
    return keras.Model(x, layers.Activation("exponential", name="odds")(hidden))


@pytest.mark.parametrize("form", ["live", "model.keras", "model.h5", "model.py:model"])
def test_a_keras_model_in_every_form(form):
    model = overflowing()
    model.save("model.keras")
    model.save("model.h5")
    Path("model.py").write_text("import keras\nmodel = keras.saving.load_model('model.keras')")
    (finding,) = fuzz(model if form == "live" else form, max_findings=1).findings
    assert (finding.group, list(finding.outputs)) == ("odds/Exp", ["odds"])
    assert np.isinf(model(finding.inputs["x"][None])).all()


def test_the_model_is_traced_and_not_called_for_each_batch():
    calls = []

    class Counting(layers.Layer):
        def call(self, x):
            calls.append(x)
            return x

    fuzz(keras.Sequential([keras.Input((6,)), Counting()]), executions=9000)
    assert len(calls) < 4


def test_the_graph_optimiser_hides_nothing_and_stays_as_it_was():
    x = keras.Input((6,))
    model = keras.Model(x, keras.ops.log(keras.ops.softmax(x * 200)) + 1)
    before = tf.config.optimizer.get_experimental_options()
    (finding,) = fuzz(model, max_findings=1).findings
    assert np.isinf(model(finding.inputs["x"][None])).any()
    assert tf.config.optimizer.get_experimental_options() == before
    optimized = fuzz({"use": model, "optimize": True})
    assert not optimized.findings
    assert any("optimiser hides a NaN" in note for note in optimized.notes)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = keras.Sequential([layers.Rescaling(3, name="triple")], name="inner")

    def call(self, x):
        return self.inner(x) + 1


def test_hidden_layers_of_nested_and_subclassed_models():
    seen = []

    def index(vectors):
        seen.append(vectors)
        return np.zeros(len(vectors), bool)

    def high(outputs):
        return outputs["output"][:, 0] > 3.5

    model = Subclassed()
    result = fuzz(model, coverage={"output": "inner/triple"}, index=index, objectives=[high])
    np.testing.assert_allclose(seen[0], 3 * SEEDS)
    assert list(result.findings[0].outputs) == ["output"]
    result = fuzz({"use": model, "layers": ["*/tri*"]}, objectives=[high])
    assert list(result.findings[0].outputs) == ["output", "inner/triple"]
    assert "call" not in vars(model.inner.layers[0])
    with pytest.raises(ConfigError, match="Did you mean 'inner/triple'"):
        fuzz(model, coverage={"output": "inner/tripel"})


@pytest.mark.parametrize("pack", [list, lambda tensors: dict(zip("za", tensors, strict=True))])
def test_several_inputs_are_matched_by_name(pack):
    z, a = keras.Input((1,), name="z"), keras.Input((2,), name="a", dtype="int32")
    total = keras.ops.cast(keras.ops.sum(a, axis=1, keepdims=True), "float32")
    model = keras.Model(pack([z, a]), {"log": keras.ops.log(z), "total": total})
    seeds = {"a": np.array([[1, 2]]), "z": np.array([[0.5]])}
    (finding,) = fuzz(model, seeds, inputs={"*": {"range": (0, 1)}}).findings
    assert (finding.group, finding.outputs["total"], finding.inputs["z"].dtype) == ("Log", 3, "f4")


def test_labels_beside_a_lone_input_are_held_back():
    model = keras.Sequential([keras.Input((6,)), layers.Dense(1)])
    columns = plan_of(model, {"image": SEEDS, "label": np.arange(4.0)}).columns
    assert (columns["image"].mutated, columns["label"].mutated) == (True, False)


def test_training_mode_and_that_it_leaves_the_model_as_it_was():
    model = keras.Sequential([keras.Input((6,)), layers.BatchNormalization(epsilon=0)])
    before = model.get_weights()
    fuzz(model).assert_no_findings()
    # In training, a row by itself has no variance.
    assert fuzz({"use": model, "training": True}, batch_size=1, executions=20).findings
    np.testing.assert_array_equal(model.get_weights(), before)


def test_a_fault_that_depends_on_dropout_is_flaky():
    x = keras.Input((1,))
    model = keras.Model(x, keras.ops.log(layers.Dropout(0.5)(x + 1)))
    result = fuzz({"use": model, "training": True}, SEEDS[:, :1], inputs=UNIT)
    assert result.flaky
    assert not result.findings


def test_a_fixed_batch_size():
    x = keras.Input(batch_shape=(3, 6))
    assert fuzz(keras.Model(x, keras.ops.log(keras.ops.reshape(x, (3, 6))))).findings


def test_a_recurrent_model_gives_gradients_and_says_what_it_cannot_watch():
    x = keras.Input((3, 2))
    model = keras.Model(x, keras.ops.sqrt(layers.LSTM(4)(x) + 2))
    plan = plan_of(model, SEEDS.reshape(4, 3, 2), inputs=UNIT, executions=200)
    assert "gradient" in plan.pipeline["mutator"]


def test_a_layer_with_python_control_flow():
    class Branching(layers.Layer):
        def call(self, x):
            return tf.math.log(x) if tf.reduce_max(x) < 2 else x

        def compute_output_shape(self, shape):
            return shape

    assert (
        fuzz(keras.Sequential([keras.Input((6,)), Branching()])).findings[0].objective
        == "nonfinite"
    )


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_code_in_a_file_needs_an_explicit_option(name):
    keras.Sequential([keras.Input((6,)), layers.Lambda(lambda x: 1 / x)]).save(name)
    with pytest.raises(ConfigError, match="allow_code = true"):
        fuzz(name)
    assert fuzz({"path": name, "allow_code": True}).findings


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_damaged_file_is_named(name):
    Path(name).write_text("not a model")
    with pytest.raises(ConfigError, match=f"Cannot load {name}"):
        fuzz(name)


def test_seeds_of_the_wrong_shape():
    with pytest.raises(ConfigError, match=r"shape \(4, 5\), but the input 'x' takes \(n, 6\)"):
        fuzz(overflowing(), SEEDS[:, :5])
