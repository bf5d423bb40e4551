"""Seeds from an earlier run, seeds drawn at random, and the limits on all seeds."""

from pathlib import Path

import numpy as np
import pytest

from support import SEEDS, UNIT, breaks_above, fuzz, seeds_of, taking
from tensorfuzz import ConfigError


def test_an_earlier_runs_finding_fails_at_once():
    first = fuzz(breaks_above(0.9), run_dir="first")
    again = fuzz(breaks_above(0.9), "first", inputs=UNIT)
    assert again.findings[0].is_seed
    np.testing.assert_array_equal(again.findings[0].inputs["x"], first.findings[0].inputs["x"])
    corpus = seeds_of({"path": "first", "rows": "corpus"})[0].seeds["x"]
    assert len(corpus) == first.corpus_size
    np.testing.assert_array_equal(corpus[: len(SEEDS)], SEEDS)


def test_an_earlier_run_of_text_gives_text():
    def length(prompt):
        return np.where(np.strings.str_len(prompt) > 7, np.nan, 0)

    found = fuzz(length, ["héllo"], run_dir="first").findings[0].inputs["prompt"]
    assert seeds_of("first", length)[0].seeds["prompt"].tolist()[:2] == [str(found), "héllo"]


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_with_no_seeds_they_are_drawn_from_the_range(dtype):
    context, notes = seeds_of(None, taking((5, 4), dtype), inputs={"*": {"range": (-2, 3)}})
    drawn = context.seeds["x"]
    assert (drawn.shape, drawn.dtype) == ((16, 5, 4), dtype)
    assert (np.floor(drawn.min()), np.ceil(drawn.max())) == (-2, 3)
    assert "No seeds were given" in notes


def test_seeds_are_not_drawn_from_a_guess():
    with pytest.raises(ConfigError, match="without a range"):
        seeds_of(None, taking((5,)))
    with pytest.raises(ConfigError, match="leaves its shape open"):
        seeds_of(None, taking((None,)), inputs=UNIT)
    table = {"use": "drawn", "shape": [7], "count": 3}
    assert seeds_of(table, taking((None,)), inputs=UNIT)[0].seeds["x"].shape == (3, 7)


def test_too_many_seeds_are_refused():
    many = np.zeros((100_001, 1), np.float32)
    np.save("many.npy", many)
    np.savez("many.npz", x=many)
    Path("many.txt").write_text("a\n" * len(many))
    for seeds in (many, "many.npy", "many.npz", "many.txt"):
        with pytest.raises(ConfigError, match="the limit, 100,000"):
            seeds_of(seeds)


@pytest.mark.parametrize("name", ["big.npy", "big.txt", "big.jsonl", "big.csv"])
def test_too_large_a_file_is_refused_unread(name):
    with open(name, "wb") as file:
        file.truncate(2**31)
    with pytest.raises(ConfigError, match=r"limit.*(1 GiB|64 MiB)"):
        seeds_of(name)
