"""`compare` and `fuzz` on GGUF files."""

from pathlib import Path

import numpy as np
import pytest

import tensorfuzz
from tensorfuzz.testing import check_plugin

QUIET = {"console": {"enabled": False}}


def compare(tiny, file, reference=None):
    reference = reference or tiny.source
    return tensorfuzz.compare(
        file, tiny.prompts, reference=reference, executions=30, reporters=QUIET
    )


def defects(result):
    return [each for each in result.findings if each.kind == "defect"]


def test_a_sound_file_passes_without_a_word_from_llama_cpp(tiny, capfd):
    assert compare(tiny, tiny.write("Q8_0")).clean
    assert "llama_" not in capfd.readouterr().err


@pytest.mark.parametrize("kind", ["Q6_K", "Q2_K"])
def test_clipping_by_an_importance_matrix_is_no_defect(tiny, kind):
    # As in real models, a few columns matter many thousand times as much as the others.
    importance = np.random.default_rng(0).lognormal(0, 4, 256).astype(np.float32)
    result = compare(tiny, tiny.write(kind, importance=importance))
    assert {each.kind for each in result.findings} <= {"budget"}
    assert not result.unchecked


def test_zeroed_rows_are_named(tiny):
    broken = tiny.tensors[name := "blk.1.ffn_down.weight"].copy()
    broken[100:104] = 0
    (finding,) = defects(compare(tiny, tiny.write(tensors={name: broken})))
    assert name in finding.culprits
    assert "rows 100 to 103 are zero" in finding.cause
    assert "layer 1" in finding.cause


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("llama.attention.layer_norm_rms_epsilon", 1e-6),
        ("tokenizer.ggml.add_bos_token", True),
    ],
)
def test_a_wrong_key_is_named(tiny, key, value):
    (finding,) = defects(compare(tiny, tiny.write(metadata={key: value})))
    assert finding.culprits == (key,)


def test_a_type_whose_rounding_is_unknown_gets_no_verdict(tiny):
    result = compare(tiny, tiny.write("TQ2_0"))
    assert not result.clean
    assert not defects(result)
    assert "TQ2_0" in " ".join(result.unchecked)


def test_fuzz_finds_the_token_whose_embedding_is_not_a_number(tiny):
    broken = tiny.tensors["token_embd.weight"].copy()
    broken[tiny.tokeniser.convert_tokens_to_ids("\u0109")] = np.nan  # A tab.
    file = tiny.write("F16", tensors={"token_embd.weight": broken})
    model = {"path": file, "max_new_tokens": 1}
    result = tensorfuzz.fuzz(model, [*tiny.prompts, "a\tb"], executions=20, reporters=QUIET)
    (finding,) = result.findings
    assert finding.objective == "nonfinite"
    (text,) = finding.inputs.values()
    assert "\t" in str(text)


def test_it_keeps_the_rules(tiny):
    model = {"use": "gguf", "path": tiny.write("Q8_0"), "max_new_tokens": 1}
    check_plugin(model, seeds=tiny.prompts, executions=20)


def test_another_gguf_may_be_the_source(tiny):
    source = Path(tiny.write("F16")).rename("source.gguf")
    assert compare(tiny, tiny.write("Q8_0"), reference=source).clean
