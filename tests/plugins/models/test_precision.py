import keras
import numpy as np
import pytest

from support import SEEDS, fuzz
from tensorfuzz import ConfigError


def functional():
    inner = keras.Sequential([keras.layers.Dense(8, "relu"), keras.layers.LayerNormalization()])
    x = keras.Input((6,), name="x")
    return keras.Model(x, keras.layers.Dense(3, name="logits")(inner(x)))


class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.first, self.second = keras.layers.Dense(8, "relu"), keras.layers.Dense(3)

    def call(self, x):
        return self.second(self.first(x))


def copy_of(model, precision):
    return {"use": "keras", "model": model, "precision": precision}


@pytest.mark.parametrize("make", [functional, Subclassed])
@pytest.mark.parametrize(("precision", "error"), [("float16", 1e-2), ("bfloat16", 1e-1)])
def test_the_copy_computes_in_low_precision_and_the_original_is_untouched(make, precision, error):
    keras.utils.set_random_seed(0)
    model = make()
    before = model(SEEDS).numpy()
    exact = {"disagreement": {"atol": 1e-6, "rtol": 0}}
    result = fuzz(copy_of(model, precision), reference=model, objectives=exact, executions=4)
    assert len(result.findings) == len(SEEDS)
    assert all(1e-6 < each.severity < error for each in result.findings)
    np.testing.assert_array_equal(model(SEEDS), before)
    assert keras.config.dtype_policy().name == "float32"


def test_the_copy_overflows_where_float16_does():
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1, use_bias=False)])
    model.set_weights([np.full((6, 1), 15_000)])
    assert fuzz(model).clean
    [finding] = fuzz(copy_of(model, "float16")).findings
    assert finding.inputs["x"].sum() * 15_000 > 65_400


def test_a_layer_that_insists_on_float32_is_an_error():
    class Stubborn(Subclassed):
        def __init__(self, **options):
            super().__init__(**options)
            self.second = keras.layers.Dense(3, dtype="float32", name="head")

    model = Stubborn()
    model(SEEDS)
    with pytest.raises(ConfigError, match="'head' insists on float32"):
        fuzz(copy_of(model, "float16"))
