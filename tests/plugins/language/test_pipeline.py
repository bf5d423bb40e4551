"""Faults in what surrounds the network: the tokeniser, the chat template and the metadata."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from decoders import TEMPLATE, compare, found, with_files_of
from tensorfuzz.language.least import least_text

# The network is sound here, and other tests search it.
ONLY_DEFECTS = {"cache": {"enabled": False}}


def change_json(name, change):
    content = json.loads((path := Path("export", name)).read_text())
    change(content)
    path.write_text(json.dumps(content))


def add_start(tokeniser):
    parts = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    special = {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}
    tokeniser["post_processor"] = {
        "type": "TemplateProcessing",
        "single": parts,
        "pair": parts,
        "special_tokens": special,
    }


def split_digits(tokeniser):
    steps = [{"type": "Digits", "individual_digits": True}, tokeniser["pre_tokenizer"]]
    tokeniser["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}


def swap_pieces(tokeniser):
    vocabulary = tokeniser["model"]["vocab"]
    vocabulary["Q"], vocabulary["Z"] = vocabulary["Z"], vocabulary["Q"]


@pytest.mark.parametrize(
    ("change", "step", "longest"),
    [
        (add_start, "start and end tokens", 0),
        (lambda t: t.update(normalizer={"type": "NFKC"}), "normaliser", 2),
        (split_digits, "pre-tokeniser", 2),
        (swap_pieces, "vocabulary", 1),
        (lambda t: t["model"]["merges"].pop(), "merges", 8),
    ],
)
def test_a_tokenisers_fault_is_shrunk_and_names_its_step(llama, change, step, longest):
    export = with_files_of(llama.source, llama.exact)
    change_json("tokenizer.json", change)
    result = compare(export, llama.source, executions=150, objectives=ONLY_DEFECTS)
    assert found(result) == {("defect", f"tokeniser: {step}")}
    assert len(str(result.findings[0].inputs["input"])) <= longest
    assert "tokenizer.json" in result.findings[0].culprits[0]


@pytest.mark.parametrize(
    ("template", "least"),
    [
        (TEMPLATE.replace("message['content']", "message['content'] | trim"), str.isspace),
        (TEMPLATE.replace("in messages", "in messages if message['role'] != 'system'"), "".__eq__),
        (TEMPLATE.replace("assistant: ", "assistant:"), "".__eq__),
        ("{% if", "".__eq__),
    ],
    ids=["trims", "drops the system prompt", "another prompt to reply", "no template at all"],
)
def test_a_chat_template_is_searched_with_conversations(llama, template, least):
    export = with_files_of(llama.source, llama.exact)
    Path("export/chat_template.jinja").write_text(template)
    result = compare(export, llama.source, executions=150, objectives=ONLY_DEFECTS)
    assert found(result) == {("defect", "chat template")}
    assert least(str(result.findings[0].inputs["input"]))


def test_a_template_that_is_only_written_otherwise_passes(llama):
    export = with_files_of(llama.source, llama.exact)
    Path("export/chat_template.jinja").write_text(TEMPLATE.replace("['role']", ".role"))
    assert compare(export, llama.source, objectives=ONLY_DEFECTS).clean


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("config.json", "max_position_embeddings", 64),
        ("generation_config.json", "eos_token_id", 0),
        ("tokenizer_config.json", "eos_token", "<s>"),
    ],
)
def test_wrong_metadata_names_its_key(llama, file, key, value):
    export = with_files_of(llama.source, llama.exact)
    change_json(file, lambda content: content.update({key: value}))
    result = compare(export, llama.source, executions=8, objectives=ONLY_DEFECTS)
    assert found(result) == {("defect", f"metadata: {key}")}
    assert result.findings[0].culprits == (key,)


@settings(max_examples=100)
@given(st.text("abc", max_size=30), st.text("xy", min_size=1, max_size=3), st.text("abc"))
def test_the_least_text_is_just_what_fails(before, needed, after):
    assert least_text(before + needed + after, lambda text: needed in text) == needed
