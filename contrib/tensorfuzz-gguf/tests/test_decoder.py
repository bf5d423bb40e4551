"""The decoder itself, and what keeps llama.cpp from aborting."""

import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

from tensorfuzz import ConfigError
from tensorfuzz_gguf.back_end import Gguf


def load(path):
    return closing(Gguf(path=path, threads=1).load(None))


def logits(decoder, *parts, last=None):
    decoder.start(sum(map(len, parts)))
    return np.concatenate([block for part in parts for block in decoder.feed(part, last)])


def test_the_twin_gives_the_sources_logits_and_leaves_no_file(tiny, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    tokens = np.random.default_rng(0).integers(0, 288, 600).tolist()  # More than one batch.
    with torch.no_grad():
        wanted = tiny.model(torch.tensor([tokens])).logits[0].numpy()
    with load(tiny.write()) as model, closing(model.twin(tiny.tensors.items())) as twin:
        assert 0.01 < np.abs(logits(model, tokens) - wanted).max() < 1
        np.testing.assert_allclose(logits(twin, tokens[:5], tokens[5:9]), wanted[:9], atol=1e-5)
        np.testing.assert_allclose(logits(twin, tokens), wanted, atol=1e-4)
        np.testing.assert_allclose(logits(twin, tokens, last=100), wanted[-100:], atol=1e-4)
        states = twin.states(tokens[:9])
        assert {"l_out-0", "l_out-1"} < set(states)
        np.testing.assert_allclose(states["result_output"], wanted[8], atol=1e-5)
        with pytest.raises(ValueError, match="shape"):
            model.twin([("output.weight", np.zeros(3))])
    assert not [*scratch.iterdir()]


def test_what_would_abort_llama_cpp_raises(tiny):
    # Without a pre-tokeniser's name, llama.cpp splits words with a recursive regular expression.
    with load(tiny.write(metadata={"tokenizer.ggml.pre": None})) as model:
        for text in "!" * 100_000, "na\xefve \U0001f600 , </s>\0.":
            assert model.tokeniser.decode(model.tokeniser.encode(text)) == text
        for token in -1, 288:
            with pytest.raises(ValueError, match=f"no token {token}"):
                logits(model, [token])
            with pytest.raises(ValueError, match=f"no token {token}"):
                model.tokeniser.decode([token])
        model.start(1)
        with pytest.raises(ValueError, match="longer than"):
            list(model.feed([0] * 300))
    with pytest.raises(RuntimeError, match="closed"):
        model.tokeniser.encode("a")


def test_a_character_that_sentencepiece_cannot_spell_raises(tiny):
    pieces = ["<s>", "</s>", "\u2581", "\n", "a", *(f"word{n}" for n in range(283))]
    changes = {"model": "llama", "tokens": pieces, "merges": None, "pre": None}
    file = tiny.write(metadata={f"tokenizer.ggml.{key}": each for key, each in changes.items()})
    with load(file) as model:
        assert model.tokeniser.encode("a", framed=False) == [2, 4]
        with pytest.raises(ValueError, match="neither 'b' nor its bytes"):
            model.tokeniser.encode("ab")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"split.count": 2}, "one of 2 parts.*llama-gguf-split --merge"),
        ({"general.type": "adapter"}, "no language model"),
        ({"general.architecture": "alpaca"}, "unknown model architecture: 'alpaca'"),
        ({"llama.attention.causal": False}, "not a decoder"),
        ({"llama.expert_used_count": 2}, "cannot be run by llama.cpp: GGML_ASSERT.*n_expert"),
    ],
)
def test_a_file_that_cannot_be_run_is_refused(tiny, changes, message):
    with pytest.raises(ConfigError, match=message):
        load(tiny.write("Q8_0", metadata=changes))


@pytest.mark.parametrize(
    ("size", "message"),
    [(0, "not a GGUF file"), (900, "header .* cut short"), (-99, "is cut short: it has")],
)
def test_a_truncated_file_is_refused(tiny, size, message):
    file = Path(tiny.write("Q8_0"))
    file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(ConfigError, match=message):
        load(file)
