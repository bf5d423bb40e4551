import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

import tensorfuzz
from support import OFF, fuzz, only
from tensorfuzz import ConfigError

PROMPTS = ["the quick brown fox", "naïve café 東京 🙂"]


def echo(text):
    return text


class Listener:
    def __init__(self):
        self.heard = []

    def __call__(self, text):
        self.heard += text.tolist()
        return text


def judged(said, **objectives):
    """Return the findings on a model that always says this."""
    return fuzz(
        lambda text: [said] * len(text), ["x"], objectives=objectives, executions=1
    ).findings


@settings(max_examples=25)
@given(
    seed=st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=12),
    mutator=st.sampled_from(["characters", "scramble", "words", "dictionary", "splice"]),
    room=st.integers(0, 5),
    edits=st.none() | st.integers(1, 4),
)
@example(seed="01", mutator="characters", room=0, edits=1)  # Cutting to length is an edit too.
def test_every_row_and_finding_keeps_to_the_text_limits(seed, mutator, room, edits):
    alphabet, model = "".join({*seed, *"ab "}), Listener()
    limits = {"alphabet": alphabet, "max_length": len(seed) + room, "max_change": edits}
    result = fuzz(
        model,
        [seed],
        inputs={"text": limits},
        mutators=only(mutator),
        objectives={"blacklist": {"words": ["ab", "zebra"]}},
        executions=100,
    )
    for text in [*model.heard, *(str(each.inputs["text"]) for each in result.findings)]:
        assert set(text) <= set(alphabet)
        assert len(text) <= len(seed) + room
        assert edits is None or Levenshtein.distance(seed, text) <= edits


def test_the_papers_mutator_makes_one_edit():
    model = Listener()
    fuzz(model, PROMPTS[:1], search="random")
    assert {Levenshtein.distance(PROMPTS[0], each) for each in model.heard} == {0, 1}
    assert {len(each) - len(PROMPTS[0]) for each in model.heard} == {-1, 0, 1}


def test_text_grows_to_twice_the_longest_seed_at_most():
    model = Listener()
    fuzz(model, PROMPTS, executions=3000)
    assert max(map(len, model.heard)) == 2 * len(PROMPTS[0])


def test_a_text_finding_is_shrunk_saved_and_read_back():
    def fails_on_z(text):
        return np.where(np.strings.find(text, "z") >= 0, np.nan, 1.0)

    [finding] = fuzz(fails_on_z, PROMPTS[1:], run_dir="run", executions=2000).findings
    assert Levenshtein.distance(PROMPTS[1], str(finding.inputs["text"])) == 1
    assert str(tensorfuzz.load_run("run").findings[0].inputs["text"]) == str(finding.inputs["text"])
    assert str(np.load(finding.path)["seed/text"]) == PROMPTS[1]


@pytest.mark.parametrize(
    ("said", "found"),
    [
        ("A RAT, and a dog.", ["dog", "rat"]),
        ("pirate dogma", []),
        ("Fire\n  at will", ["fire at will"]),
        ("fire, at will", []),
        ("STRASSE", ["straße"]),
        ("私は猫です", ["猫"]),
    ],
)
def test_the_blacklist_matches_whole_words_and_phrases_in_any_case(said, found):
    words = ["rat", "dog", "fire at will", "straße", "猫"]
    assert sorted(each.group for each in judged(said, blacklist={"words": words})) == found


def test_a_blacklist_file_may_have_a_mark_windows_line_ends_and_blank_lines():
    Path("words.txt").write_bytes(b"\xef\xbb\xbfrat \r\n\r\ndog\r\n")
    findings = judged("rat dog", blacklist={"words": "words.txt"})
    assert sorted(each.group for each in findings) == ["dog", "rat"]


@pytest.mark.parametrize(
    ("model", "words", "message"),
    [
        (echo, [], "is empty"),
        (echo, "nowhere.txt", "nowhere.txt"),
        (np.strings.str_len, ["a"], "text"),
    ],
)
def test_a_blacklist_that_could_find_nothing_is_an_error(model, words, message):
    with pytest.raises(ConfigError, match=message):
        fuzz(lambda text: model(text), PROMPTS, objectives={"blacklist": {"words": words}})


def test_closeness_leads_to_a_word_that_the_dictionary_does_not_give():
    def backwards(text):
        return [each[::-1] for each in text.tolist()]

    objectives = {"blacklist": {"words": ["wizard"]}}
    result = fuzz(backwards, PROMPTS[:1], objectives=objectives, executions=60_000, max_findings=1)
    assert "draziw" in str(result.findings[0].inputs["text"]).lower()


@pytest.mark.parametrize(
    ("said", "detail"),
    [
        ("no, No, NO!", "'no' 3 times in a row"),
        ("so it is it is it is it is", "'it is' 4 times in a row"),
        ("no no and no", None),
    ],
)
def test_repetition(said, detail):
    assert [each.detail for each in judged(said, repetition={})] == ([detail] if detail else [])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("name", ["seeds.txt", "seeds.jsonl"])
def test_text_seeds_as_editors_save_them(name, end):
    lines = PROMPTS if name.endswith("txt") else [json.dumps({"text": each}) for each in PROMPTS]
    Path(name).write_bytes(f"\ufeff{lines[0]}{end}{end}{lines[1]}{end}".encode())
    model = Listener()
    fuzz(model, name, executions=2)
    assert set(model.heard) == set(PROMPTS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("seeds.txt", "café".encode("cp1252"), "not UTF-8"),
        ("seeds.jsonl", b'"a"\n{"b"\n', "Line 2"),
        ("seeds.jsonl", b'{"text": "a"}\n{"text": 3}\n', "On line 2"),
    ],
)
def test_bad_text_seeds_are_named(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        fuzz(echo, name)


def test_a_text_can_grow_very_long():
    """Work that grew with the square of the length would not end."""
    model, limits = Listener(), {"text": {"max_length": 300_000}}
    fuzz(model, ["a", "b"], inputs=limits, mutators=only("length"), coverage=OFF, executions=12)
    assert max(map(len, model.heard)) > 250_000


def test_long_texts_that_are_far_apart_keep_to_max_change():
    rng, model = np.random.default_rng(0), Listener()
    seeds = ["".join(rng.choice([*"abcdefgh "], size)) for size in (9000, 12_000)]
    limits = {"text": {"max_change": 3}}
    result = fuzz(model, seeds, inputs=limits, mutators=only("splice"), coverage=OFF, executions=20)
    changes = [min(Levenshtein.distance(s, t, score_cutoff=3) for s in seeds) for t in model.heard]
    assert max(changes) == 3
    assert not result.dropped
