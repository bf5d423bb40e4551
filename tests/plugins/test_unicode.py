"""Text beyond the seeds' own characters and words."""

import unicodedata

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from networks import TINY_BERT, save_transformer
from support import fuzz, seeds_of
from tensorfuzz import Plugin, Vocabulary, hookimpl

TEXTS = ["muy buena sopa", "todo horrible"]


class Listener(Plugin):
    heard: list

    @hookimpl
    def vocabulary(self):
        return Vocabulary(words=["zebra", "sopas"], special=["<|end|>"])

    @hookimpl
    def predict(self, inputs):
        (texts,) = inputs.values()
        self.heard.extend(texts.tolist())
        return np.strings.str_len(texts) * 1.0


def heard(**settings):
    fuzz(model := Listener(heard=[]), {"text": TEXTS}, executions=20_000, **settings)
    return " ".join(model.heard)


def test_ascii_seeds_lead_to_every_kind_of_text():
    text = heard()
    names = {unicodedata.name(each, "").split(" ")[0] for each in set(text)}
    assert names >= {"COMBINING", "CYRILLIC", "ARABIC", "CJK", "HANGUL", "ZERO"}
    for first, last in ((0xE0, 0xFF), (0x2600, 0x27BF), (0x1F600, 0x1F64F), (0x1FA70, 0x1FAFF)):
        assert any(first <= ord(each) <= last for each in set(text))
    assert all(each in text for each in ("\t", "\n", "zebra", "<|end|>"))


def test_a_stated_alphabet_binds():
    alphabet = "".join({*"".join(TEXTS)})
    text = heard(inputs={"text": {"alphabet": alphabet}})
    assert set(text) <= set(alphabet)
    assert "sopas" in text


def test_a_transformers_model_gives_its_vocabulary():
    save_transformer("bert", "BertForSequenceClassification", **TINY_BERT)
    vocabulary = seeds_of(["bad"], "bert", executions=2)[0].vocabulary
    assert "film" in vocabulary.words
    assert vocabulary.special
    assert not set(vocabulary.special) & set(vocabulary.words)


@pytest.mark.parametrize("pattern", [None, r"[\pL\pN_]{2,}"])
def test_an_export_that_splits_words_at_their_accents(pattern):
    pipeline = make_pipeline(CountVectorizer(lowercase=False), LogisticRegression())
    pipeline.fit([*TEXTS, "el mejor café", "servicio pésimo"], [1, 0, 1, 0])
    options = {LogisticRegression: {"zipmap": False}, CountVectorizer: {"tokenexp": pattern}}
    graph = to_onnx(pipeline, initial_types=[("text", StringTensorType([None]))], options=options)
    with open("model.onnx", "wb") as file:
        file.write(graph.SerializeToString())
    result = fuzz("model.onnx", {"text": TEXTS}, reference=pipeline, max_findings=1)
    assert result.clean == bool(pattern)
    assert "pésimo" in seeds_of({"text": TEXTS}, pipeline, executions=2)[0].vocabulary.words
