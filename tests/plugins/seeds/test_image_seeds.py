from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import fuzz, seeds_of, taking
from tensorfuzz import ConfigError, InputSpec, ModelInfo, Plugin, hookimpl

GREY = np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8)
RGB = np.random.default_rng(1).integers(0, 256, (6, 8, 3), np.uint8)


def save(name, image, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(name, **options)


def pixels(model, seeds="photos", **settings):
    return np.rint(seeds_of(seeds, model, **settings)[0].seeds["x"] * 255)


def test_one_picture_is_the_same_seed_however_it_was_saved():
    grey, turned = Image.fromarray(GREY), Image.Exif()
    turned[0x0112] = 6
    save("photos/plain.png", grey)
    save("photos/UPPER.PNG", grey)
    save("photos/other.bmp", grey)
    save("photos/deep.png", GREY.astype(np.uint16) * 257)
    save("photos/deep.tiff", GREY.astype(np.uint16) * 257)
    save("photos/turned.png", np.rot90(GREY), exif=turned)
    for mode in ("RGB", "RGBA", "P", "LA"):
        save(f"photos/{mode}.png", grey.convert(mode))
    for stray in ("notes.txt", "Thumbs.db", ".DS_Store", "._plain.png"):
        Path("photos", stray).write_text("not a picture")
    context, notes = seeds_of("photos", taking((6, 8, 1)))
    np.testing.assert_array_equal(np.rint(context.seeds["x"][..., 0] * 255), [GREY] * 10)
    assert "Skipped as not images: 'Thumbs.db', 'notes.txt'." in notes
    assert "Black is 0 and white 1. If the model expects otherwise" in notes


# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", {}),
        ("a.jpg", {"quality": 100, "subsampling": 0}),
        ("a.webp", {"lossless": True}),
        ("a.tif", {}),
        ("a.tif", {"compression": "tiff_lzw"}),
    ],
)
def test_a_turned_photo_comes_upright_in_its_own_size(name, options, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    if name == "a.tif":  # Photo editors repeat the orientation in XMP.
        exif[0x02BC] = f'<rdf:Description tiff:Orientation="{orientation}"/>'.encode()
    for folder, upright in {"grey": GREY[..., None], "colour": RGB}.items():
        save(f"{folder}/{name}", STORED[orientation](upright.squeeze()), exif=exif, **options)
        seed = pixels(None, folder)[0][..., : upright.shape[2]]  # WebP has no grey.
        np.testing.assert_allclose(seed, upright, atol=4 if name == "a.jpg" else 0)


@pytest.mark.parametrize(
    ("shape", "source", "expected"),
    [
        ((6, 8, 3), RGB, RGB),
        ((3, 6, 8), RGB, RGB.transpose(2, 0, 1)),
        ((None, None, 3), RGB, RGB),
        ((6, 8), GREY, GREY),
        ((6, 8, 3), GREY, np.dstack([GREY] * 3)),
        ((6, 6, 1), GREY, GREY[:, 1:7, None]),
        ((36,), GREY, GREY[:, 1:7].ravel()),
    ],
)
def test_images_are_fitted_to_the_input(shape, source, expected):
    save("photos/a.png", source)
    np.testing.assert_array_equal(pixels(taking(shape)), [expected])


def declaring(shape, channels):
    class Declared(Plugin):
        @hookimpl
        def describe(self):
            return ModelInfo(inputs={"x": InputSpec(shape=shape)}, channels=channels)

        @hookimpl
        def predict(self, inputs):
            return inputs["x"] * 2

    return Declared()


@pytest.mark.parametrize(
    ("shape", "channels", "source", "expected"),
    [
        ((3, 3, 3), "first", RGB[:3, :3], RGB[:3, :3].transpose(2, 0, 1)),
        ((3, 3, 3), "last", RGB[:3, :3], RGB[:3, :3]),
        ((None, 6, 8), "first", RGB, RGB.transpose(2, 0, 1)),
        ((4, None, None), "last", RGB[:4], RGB[:4]),
        ((6, 8, 3), "first", RGB, RGB),
        ((4, 8, 3), None, RGB[:4], RGB[:4]),
        ((3, 6, 4), None, RGB[:, :4], RGB[:, :4].transpose(2, 0, 1)),
        ((1, 6, 1), None, GREY[:, :1], GREY[None, :, :1]),
        ((1, 8, 1), None, GREY[:1], GREY[:1, :, None]),
    ],
)
def test_the_model_or_the_files_tell_which_axis_is_the_channels(shape, channels, source, expected):
    save("photos/a.png", source)
    np.testing.assert_array_equal(pixels(declaring(shape, channels)), [expected])


@pytest.mark.parametrize("shape", [(3, 3, 3), (4, 32, 3), (1, 28, 1)])
def test_the_channels_axis_is_not_guessed(shape):
    save("photos/a.png", RGB[:3, :3])
    with pytest.raises(ConfigError, match="Set the model's `channels`"):
        pixels(taking(shape))


def test_mixed_sizes_take_the_commonest_and_transparency_is_white():
    save("photos/a.png", RGB)
    save("photos/b.png", RGB)
    save("photos/c.png", np.zeros((30, 20, 4), np.uint8))
    np.testing.assert_array_equal(pixels(None), [RGB, RGB, np.full_like(RGB, 255)])


def test_scaling_follows_the_range_or_the_type_or_mean_and_std():
    save("photos/a.png", RGB)
    context, notes = seeds_of("photos", taking((6, 8, 3)), inputs={"x": {"range": (-1, 1)}})
    np.testing.assert_allclose(context.seeds["x"][0], RGB / 127.5 - 1, atol=1e-6)
    assert "Black is -1 and white 1." in notes
    np.testing.assert_array_equal(
        seeds_of("photos", taking((6, 8, 3), "uint8"))[0].seeds["x"], [RGB]
    )
    table = {"path": "photos", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.25]}
    expected = (RGB / 255 - table["mean"]) / table["std"]
    context, _ = seeds_of(table, taking((3, 6, 8)))
    np.testing.assert_allclose(context.seeds["x"][0], expected.transpose(2, 0, 1), atol=1e-6)
    with pytest.raises(ConfigError, match="leave the range out"):
        seeds_of(table, inputs={"x": {"range": (0, 1)}})


@pytest.mark.parametrize("normalising", [{}, {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.25]}])
def test_a_finding_saved_as_png_is_the_same_input(normalising):
    save("photos/a.png", RGB)
    seed = seeds_of({"path": "photos", **normalising})[0].seeds["x"]

    def brighter(inputs):
        return (inputs["x"] - seed).mean(axis=(1, 2, 3)) > 0.02

    settings = {"objectives": [brighter], "inputs": {"x": {"max_change": 0.1}}, "executions": 3000}
    (finding,) = fuzz(taking((6, 8, 3)), {"path": "photos", **normalising}, **settings).findings
    unit = finding.inputs["x"] * normalising.get("std", 1) + normalising.get("mean", 0)
    save("found/a.png", np.rint(unit * 255).astype(np.uint8))
    again = seeds_of({"path": "found", **normalising})[0].seeds["x"]
    np.testing.assert_allclose(again[0], finding.inputs["x"], rtol=1e-7 if normalising else 0)


@pytest.mark.parametrize(
    ("folders", "labels"), [(["dog", "cat", "ant"], [0, 1, 2]), (["7", "10", "2"], [10, 2, 7])]
)
def test_subfolders_are_labels(folders, labels):
    for folder in folders:
        save(f"photos/{folder}/a.png", GREY)
    assert seeds_of("photos")[0].seeds["label"].tolist() == labels
    assert seeds_of("photos/*/*.png")[0].seeds["label"].tolist() == labels
    assert seeds_of({"path": "photos", "count": 2})[0].seeds["label"].tolist() == labels[::2]


def test_a_glob_picks_its_files_under_a_folder_with_brackets():
    save("set [1]/a.png", GREY)
    save("set [1]/b.bmp", GREY)
    assert len(pixels(None, "set [1]/*.png")) == 1
    assert len(pixels(None, "set [1]")) == 2


def test_what_cannot_be_used_is_named():
    save("photos/a.png", RGB)
    with pytest.raises(ConfigError, match="not an image"):
        seeds_of("photos", taking((5, 6, 8)))
    with pytest.raises(ConfigError, match="the limit is 1 GiB"):
        seeds_of({"path": "photos", "size": (20_000, 20_000)})
    with pytest.raises(ConfigError, match="has no PNG"):
        seeds_of("photos/*.jpg")
    Path("photos/cut.png").write_bytes(Path("photos/a.png").read_bytes()[:90])
    with pytest.raises(ConfigError, match=r"cut\.png"):
        seeds_of("photos")
