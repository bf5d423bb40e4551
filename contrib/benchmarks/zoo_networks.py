"""The zoo's architectures, with random weights. To add one, add a row to `ARCHITECTURES`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tensorfuzz import Arrays

_WORDS = "the a cat dog sat ran on in mat park who where what is red old big sun rain home"
WORDS = _WORDS.split()
SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
MOST_TOKENS = 48


@dataclass(frozen=True)
class Architecture:
    family: str
    """`transformers`, `torch`, `keras` or `sklearn`."""
    build: Callable[[], Any]
    shape: tuple[int, ...] = ()
    """Of a row. A text model has none."""
    input: str = "x"
    outputs: tuple[str, ...] = ("logits",)
    free_axes: dict[int, str] = field(default_factory=lambda: {0: "batch"})

    def rows(self, count: int, number: int) -> Arrays:
        """`number` seeds the generator, so that calibration data and seeds can differ."""
        rng = np.random.default_rng(number)
        if not self.shape:
            return tokens(sentences(count, number))
        gains = rng.uniform(0.5, 1, (count, *[1] * len(self.shape)))
        return {self.input: (gains * rng.uniform(-1, 1, (count, *self.shape))).astype("f")}


def sentences(count: int, number: int, most_words: int = 12) -> list[str]:
    rng = np.random.default_rng(number)
    return [" ".join(rng.choice(WORDS, rng.integers(1, most_words + 1))) for _ in range(count)]


def tokeniser() -> Any:
    import transformers

    vocabulary = {word: number for number, word in enumerate([*SPECIAL, *WORDS])}
    return transformers.BertTokenizer(vocab=vocabulary, model_max_length=MOST_TOKENS)


def tokens(texts: list[str]) -> Arrays:
    made = tokeniser()(texts, padding=True, return_tensors="np")
    return {name: made[name] for name in ("input_ids", "attention_mask")}


def _transformer(name: str, **settings: Any) -> Any:
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings))


_LAYERS: dict[str, Any] = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "initializer_range": 0.15,
}
_TEXT = {"vocab_size": len(SPECIAL) + len(WORDS), "max_position_embeddings": MOST_TOKENS + 2}
_TEXT |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
_PATCHES: dict[str, Any] = _LAYERS | {"image_size": 32, "patch_size": 8}
_WAVES = _LAYERS | {
    "conv_dim": (16, 16),
    "conv_stride": (5, 4),
    "conv_kernel": (10, 4),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
_STATES, _SPANS = ("last_hidden_state",), ("start_logits", "end_logits")


def _text(name: str, outputs: tuple[str, ...] = ("logits",), **settings: Any) -> Architecture:
    build = partial(_transformer, name, **_TEXT | settings)
    return Architecture("transformers", build, outputs=outputs, free_axes={0: "batch", 1: "tokens"})


def _photos(name: str, outputs: tuple[str, ...] = ("logits",), **settings: Any) -> Architecture:
    build = partial(_transformer, name, **{"num_labels": 6} | settings)
    return Architecture("transformers", build, (3, 32, 32), "pixel_values", outputs)


def _sounds(name: str, **settings: Any) -> Architecture:
    build, axes = partial(_transformer, name, **settings), {0: "batch", 1: "samples"}
    return Architecture("transformers", build, (400,), "input_values", free_axes=axes)


def _recurrent(cell: str, **options: Any) -> Any:
    from torch import nn

    class Recurrent(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.cell = getattr(nn, cell)(8, 32, batch_first=True, **options)
            width = 64 if options.get("bidirectional") else 32
            self.head = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 6))

        def forward(self, x: Any) -> Any:
            return self.head(4 * self.cell(x)[0][:, -1])

    return Recurrent()


def _application(name: str, **options: Any) -> Any:
    import keras

    options |= {"input_shape": (32, 32, 3), "weights": None, "classes": 6}
    return getattr(keras.applications, name)(**options, classifier_activation=None)


def _keras_recurrent(cell: str) -> Any:
    import keras

    layers = keras.layers
    head = layers.Dense(32, "relu"), layers.Dense(6)
    return keras.Sequential([keras.Input((6, 8)), getattr(layers, cell)(32, unroll=True), *head])


def _trees(name: str) -> Any:
    from sklearn import ensemble

    x = np.random.default_rng(9).uniform(-1, 1, (400, 8)).astype("f")
    y = x[:, 0] + x[:, 1] * x[:, 2]
    estimator = getattr(ensemble, name)(n_estimators=8, max_depth=4, random_state=0)
    return estimator.fit(x, np.digitize(y, [-0.4, 0.4]) if "Classifier" in name else y)


_SEQUENCE = {0: "batch", 1: "time"}
ARCHITECTURES = {
    "bert": _text("BertForSequenceClassification", **_LAYERS, num_labels=4),
    "distilbert": _text("DistilBertForTokenClassification", dim=32, n_layers=2, n_heads=4,
                        hidden_dim=64, num_labels=5, initializer_range=0.15),
    "albert": _text("AlbertForMaskedLM", **_LAYERS, embedding_size=16),
    "roberta": _text("RobertaForQuestionAnswering", _SPANS, **_LAYERS),
    "electra": _text("ElectraModel", _STATES, **_LAYERS, embedding_size=32),
    "mpnet": _text("MPNetModel", (*_STATES, "pooler_output"), **_LAYERS),
    "gpt2": _text("GPT2LMHeadModel", n_embd=32, n_layer=2, n_head=4, initializer_range=0.15),
    "llama": _text("LlamaForCausalLM", **_LAYERS, num_key_value_heads=2),
    "gpt_neox": _text("GPTNeoXForCausalLM", **_LAYERS),
    "t5": _text("T5EncoderModel", _STATES, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4),
    "modernbert": _text("ModernBertForMaskedLM", **_LAYERS, cls_token_id=2, sep_token_id=3),
    "deberta": _text("DebertaV2ForSequenceClassification", **_LAYERS, num_labels=4,
                     pooler_hidden_size=32),
    "vit": _photos("ViTForImageClassification", **_PATCHES),
    "convnext": _photos("ConvNextForImageClassification", num_stages=2, hidden_sizes=[16, 32],
                        depths=[1, 1], layer_scale_init_value=1.0, initializer_range=0.15),
    "swin": _photos("SwinForImageClassification", image_size=32, embed_dim=16, depths=[2, 1],
                    num_heads=[2, 4], window_size=4, initializer_range=0.15),
    "resnet": _photos("ResNetForImageClassification", embedding_size=16, hidden_sizes=[16, 32],
                      depths=[1, 1], layer_type="basic"),
    "dinov2": _photos("Dinov2Model", (*_STATES, "pooler_output"), **_PATCHES),
    "segformer": _photos("SegformerForSemanticSegmentation", num_encoder_blocks=2, depths=[1, 1],
                         sr_ratios=[2, 1], hidden_sizes=[16, 32], patch_sizes=[7, 3],
                         strides=[4, 2], num_attention_heads=[1, 2], mlp_ratios=[2, 2],
                         decoder_hidden_size=16, initializer_range=0.15),
    "yolos": _photos("YolosForObjectDetection", ("logits", "pred_boxes"),
                     **_PATCHES | {"image_size": [32, 32]}, num_detection_tokens=5),
    "wav2vec2": _sounds("Wav2Vec2ForCTC", **_WAVES, vocab_size=12),
    "hubert": _sounds("HubertForSequenceClassification", **_WAVES, num_labels=6,
                      classifier_proj_size=16),
    "whisper": Architecture(
        "transformers",
        partial(_transformer, "WhisperForAudioClassification", d_model=32, encoder_layers=2,
                encoder_attention_heads=4, encoder_ffn_dim=64, num_mel_bins=16, num_labels=6,
                max_source_positions=20, classifier_proj_size=16, init_std=0.15),
        (16, 40), "input_features",
    ),
    "lstm": Architecture("torch", partial(_recurrent, "LSTM"), (10, 8), free_axes=_SEQUENCE),
    "gru": Architecture("torch", partial(_recurrent, "GRU", bidirectional=True), (10, 8),
                        free_axes=_SEQUENCE),
    "mobilenet": Architecture("keras", partial(_application, "MobileNet", alpha=0.25), (32, 32, 3)),
    "keras_lstm": Architecture("keras", partial(_keras_recurrent, "LSTM"), (6, 8)),
    "mobilenet_v3": Architecture(
        "keras", partial(_application, "MobileNetV3Small", include_preprocessing=False), (32, 32, 3)
    ),
    "random_forest": Architecture("sklearn", partial(_trees, "RandomForestClassifier"), (8,)),
    "extra_trees": Architecture("sklearn", partial(_trees, "ExtraTreesRegressor"), (8,)),
    "boosting": Architecture("sklearn", partial(_trees, "GradientBoostingClassifier"), (8,)),
}  # fmt: skip
HELD_OUT = list(ARCHITECTURES)[2::3]
"""Every third one. `compare` was not run on these until the others were done."""
