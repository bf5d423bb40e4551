"""The keys of a model's table that work on every back end."""

import numpy as np
import pytest

from support import fuzz, only, taking
from tensorfuzz import ConfigError

IMAGES = np.random.default_rng(0).random((3, 5, 6, 3), np.float32)


def red(x):
    return x[..., 0].mean(axis=(1, 2))


def red_first(x):
    return x[:, 0].mean(axis=(1, 2))


def test_channels_are_moved_when_asked():
    assert fuzz(red, IMAGES, reference={"use": red_first, "channels": "first"}).clean
    assert not fuzz(red, IMAGES, reference=red_first).clean


def test_channels_are_moved_when_only_that_fits_and_image_outputs_come_back():
    result = fuzz(taking((5, 6, 3)), IMAGES, reference=taking((3, 5, 6)))
    assert result.clean
    assert "with channels first, so they are moved" in " ".join(result.notes)


def test_each_model_has_its_own_preprocess():
    def to_bytes(x):
        x *= 255
        return x

    model = {"use": lambda pixels: red(pixels) / 255, "preprocess": to_bytes}
    reference = {"use": lambda x: (red(x) + 1) / 2, "preprocess": lambda image: image * 2 - 1}
    assert fuzz(model, IMAGES, reference=reference).clean


def test_gradients_pass_through_preprocess_and_moved_channels():
    import torch

    class Edge(torch.nn.Module):
        def forward(self, x):
            return torch.sqrt(x[:, 0].mean(dim=(1, 2)) + 0.98)

    model = {"use": Edge(), "channels": "first", "preprocess": lambda x: 1 - 2 * x}
    settings = {"inputs": {"x": {"range": (0, 1)}}, "mutators": only("gradient")}
    (finding,) = fuzz(model, IMAGES, executions=3000, **settings).findings
    assert finding.inputs["x"][..., 0].mean() > 0.98


def test_text_can_be_tokenised_and_a_varying_length_pooled():
    def tokenise(text):
        width = max(map(len, text)) + 1
        ids = np.array([[*map(ord, each.ljust(width, "\0"))] for each in text])
        return {"ids": ids, "mask": ids > 0}

    def pool(outputs, inputs):
        return (outputs["output"] * inputs["mask"]).sum(axis=1)

    model = {"use": lambda ids, mask: ids + 1.0, "preprocess": tokenise}

    def total(text):
        return np.array([sum(ord(c) + 1.0 for c in each) for each in text])

    for size in (1, 32):
        pooled = model | {"postprocess": pool}
        assert fuzz(pooled, ["one", "three"], reference=total, batch_size=size).clean
    assert fuzz(model, ["one", "three"]).clean


def test_outputs_are_renamed_to_match():
    def model(x):
        return {"a": x, "b": x * 2}

    reference = {"use": lambda x: (x * 2, x), "outputs": {"a": "output_1", "b": "output_0"}}
    assert fuzz(model, reference=reference).clean
    with pytest.raises(ConfigError, match="no output 'c' to rename"):
        fuzz({"use": model, "outputs": {"a": "c"}})


@pytest.mark.parametrize("shape", [(8, 16, 20), (3, 5, 4)])
def test_rows_that_do_not_show_their_channels_are_not_moved_by_a_guess(shape):
    with pytest.raises(ConfigError, match="do not show where their own channels are"):
        fuzz({"use": red_first, "channels": "first"}, np.resize(IMAGES, (2, *shape)))


def test_rows_that_fit_the_declared_shape_stay_as_they_are():
    rows = np.random.default_rng(0).random((2, 8, 16, 3), np.float32)
    model = {"use": taking((8, 16, 3)), "channels": "first"}
    assert fuzz(model, rows, reference=lambda x: 2 * x, executions=40).clean


def test_an_output_of_three_axes_that_is_no_image_is_not_moved_back():
    def boxes(x):
        return np.tile(np.arange(56.0).reshape(2, 7, 4), (len(x), 1, 1, 1))

    assert fuzz({"use": boxes, "channels": "first"}, IMAGES, reference=boxes).clean
