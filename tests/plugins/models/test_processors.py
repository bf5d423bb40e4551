"""Sentences, photos and sounds reach any model through its own processor, or a borrowed one."""

import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image

from networks import TINY_BERT, save_transformer
from support import fuzz, seeds_of
from tensorfuzz import ConfigError

TEXTS = ["the film was not very good", "bad", "a very good film"]
PHOTOS = np.random.default_rng(0).integers(0, 256, (2, 12, 20, 3), np.uint8)
pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


def export(model, file, call, **example):
    class Wrapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return call(self.model, *tensors).logits

    axes = {
        n: {0: "batch", 1: "tokens"} if t.dim() == 2 else {0: "batch"} for n, t in example.items()
    }
    names = {"input_names": list(example), "output_names": ["logits"], "dynamic_axes": axes}
    torch.onnx.export(
        Wrapped().eval(), tuple(example.values()), file, dynamo=False, opset_version=17, **names
    )
    return file


def text_export(call, file="model.onnx"):
    settings = TINY_BERT | {"max_position_embeddings": 64, "attn_implementation": "eager"}
    model, _ = save_transformer("bert", "BertForSequenceClassification", **settings)
    ids = torch.tensor([[2, 3, 4, 5], [6, 7, 0, 0]])
    return export(model, file, call, ids=ids, mask=(ids > 0).long())


def test_a_sound_export_borrows_its_sources_tokeniser():
    file = text_export(lambda model, ids, mask: model(ids, mask))
    result = fuzz(file, TEXTS, reference="bert")
    assert result.clean
    assert "The model 'model.onnx' is fed by the tokeniser of bert." in result.notes


def test_an_export_that_ignores_its_mask_is_found_with_the_tokeniser_beside_it():
    file = text_export(lambda model, ids, mask: model(ids + 0 * mask), "bert/model.onnx")
    (finding,) = fuzz(file, TEXTS, executions=100).findings
    assert finding.objective == "batch_dependence"
    assert fuzz(
        file, {"ids": np.array([[2, 3]]), "mask": np.ones((1, 2), int)}, inputs={"ids": {}}
    ).clean


def test_a_broken_tokeniser_matters_only_to_seeds_that_are_text():
    file = text_export(lambda model, ids, mask: model(ids, mask), "bert/model.onnx")
    Path("bert/tokenizer.json").write_text("{")
    tokens = {"ids": np.array([[2, 3]]), "mask": np.ones((1, 2), int)}
    assert fuzz(file, tokens, inputs={"ids": {}}, executions=100).clean
    with pytest.raises(ConfigError, match=r"The tokeniser beside model\.onnx cannot be loaded"):
        fuzz(file, TEXTS)


def test_an_export_that_cuts_its_input_is_found_from_short_sentences():
    file = text_export(lambda model, ids, mask: model(ids[:, :24], mask[:, :24]))
    finding = fuzz(file, TEXTS, reference="bert", max_findings=1).findings[0]
    assert len(str(finding.inputs["text"]).split()) > 24


def test_text_reaches_no_characters_one_word_and_the_limit():
    seen = set()
    fuzz(
        lambda x: seen.update(x.tolist()) or np.zeros(len(x)),
        TEXTS,
        inputs={"x": {"max_length": 900}},
        executions=3000,
    )
    assert {"", "film"} <= seen
    assert max(map(len, seen)) == 900


def save_vision(architecture):
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(image_size=8, patch_size=4, **TINY_BERT)).eval()
    model.save_pretrained("vit")
    Path("vit/preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": 8}'
    )
    Path("photos").mkdir()
    for number, photo in enumerate(PHOTOS):
        Image.fromarray(photo).save(f"photos/{number}.png")
    processor = transformers.AutoImageProcessor.from_pretrained("vit")
    return model, processor(list(PHOTOS), return_tensors="pt")["pixel_values"]


def test_an_image_model_runs_photos_through_its_processor_and_lends_it():
    model, pixels = save_vision("ViTForImageClassification")
    context, _ = seeds_of("photos", "vit")
    np.testing.assert_allclose(context.seeds["image"], PHOTOS / 255, atol=1e-6)
    np.testing.assert_allclose(
        context.seed_outputs["logits"], model(pixels).logits.detach(), atol=1e-5
    )
    file = export(model, "model.onnx", lambda model, x: model(x), x=pixels)
    assert fuzz(file, "photos", reference="vit", executions=60).clean
    with pytest.raises(ConfigError, match="normalises them itself"):
        fuzz("vit", "photos", inputs={"*": {"range": (-1, 1)}})


def test_photos_may_keep_their_own_sizes():
    save_vision("ViTModel")
    Image.fromarray(PHOTOS[0, :9, :13]).save("photos/small.png")
    result = fuzz("vit", {"path": "photos", "fit": "keep"}, executions=100)
    assert result.clean
    assert [axis and (axis.low, axis.high) for axis in result.plan.columns["image"].axes] == [
        (9, 12),
        (13, 20),
        None,
    ]


def save_sounds():
    Path("sounds").mkdir()
    for name, rate, seconds in (("a", 8000, 0.25), ("b", 44100, 0.5)):
        tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)
        soundfile.write(f"sounds/{name}.wav", np.column_stack([tone, tone]), rate)


def test_sounds_are_read_in_one_channel_at_one_rate():
    save_sounds()
    Path("sounds/notes.txt").touch()
    context, notes = seeds_of({"path": "sounds/*.wav", "sample_rate": 16000})
    (axis,) = context.columns["x"].axes
    assert (axis.low, axis.high) == (4000, 8000)
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(100, 3900) / 16000)
    np.testing.assert_allclose(context.seeds["x"][:, 100:3900], [tone, tone], atol=2e-3)
    assert "Sounds: 2, of 0.25 to 0.5 s" in notes
    Path("sounds/c.wav").write_text("not sound")
    with pytest.raises(ConfigError, match=r"Cannot read the sound .*c\.wav"):
        seeds_of("sounds")


def test_a_nan_in_a_speech_models_decoder_is_found():
    sizes = {
        f"{side}coder_{name}": size
        for side in ("en", "de")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 8))
    }
    tokens = {
        "decoder_start_token_id": 1,
        "bos_token_id": 1,
        "eos_token_id": 0,
        "begin_suppress_tokens": None,
    }
    model, _ = save_transformer(
        "whisper",
        "WhisperForConditionalGeneration",
        d_model=8,
        max_source_positions=50,
        **sizes,
        **tokens,
    )
    transformers.WhisperFeatureExtractor(chunk_length=1).save_pretrained("whisper")
    save_sounds()
    table = {"path": "whisper", "max_new_tokens": 2}
    assert fuzz(table, "sounds", executions=20).clean
    with torch.no_grad():
        model.model.decoder.layers[0].fc1.bias[0] = np.nan
    model.save_pretrained("whisper")
    finding = fuzz(table, "sounds", executions=2).findings[0]
    assert "model.decoder.layers.0.fc1" in finding.cause
    assert finding.inputs["sound"].shape == (4000,)


@pytest.mark.parametrize("cause", ["damaged", "not installed"])
def test_photos_are_not_fed_raw_when_the_processor_beside_a_file_cannot_load(cause, monkeypatch):
    model, pixels = save_vision("ViTForImageClassification")
    file = export(model, "vit/model.onnx", lambda model, x: model(x), x=pixels)
    if cause == "damaged":
        Path("vit/preprocessor_config.json").write_text("{")
    else:
        monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ConfigError, match=r"(?s)beside model\.onnx cannot be loaded.*`preprocess`"):
        fuzz(file, "photos")
    assert fuzz(file, pixels.numpy(), executions=40).clean
