"""The cap on the corpus."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import OFF, fuzz
from tensorfuzz import ConfigError, Parents, Plugin, Verdict, hookimpl, load_corpus, resume

WIDTH = 1000


def everything(vectors):
    return np.ones(len(vectors), bool)


@pytest.mark.slow
@settings(max_examples=8)
@given(seeds=st.integers(1, 30), signals=st.integers(1, 12), rows=st.integers(80, 300))
def test_the_cap_holds_and_neither_seeds_nor_the_best_rows_are_dropped(seeds, signals, rows):
    start = np.random.default_rng(0).random((seeds, WIDTH)) / 2
    best, sizes = start[:, :signals].max(axis=0), []

    def height(inputs):
        values = inputs["x"][:, :signals]
        np.maximum(best, values.max(axis=0), out=best)
        return Verdict(values[:, 0] > 2, closeness=values)

    class Auditor(Plugin):
        @hookimpl
        def sample(self, corpus, count, leaders, rng):
            sizes.append(corpus.inputs["x"].nbytes)
            np.testing.assert_array_equal(corpus.inputs["x"][:seeds], start)
            held = corpus.inputs["x"][leaders.rows, np.arange(signals)]
            np.testing.assert_array_equal(held, leaders.closeness)
            np.testing.assert_array_equal(held.max(axis=0), best)
            return Parents(rng.integers(len(corpus), size=count), signals=np.full(count, -1))

    fuzz(
        lambda x: x[:, :2],
        start,
        inputs={"x": {"range": (0, 1)}},
        objectives={"height": height, "nonfinite": OFF},
        sampler=Auditor(),
        index=everything,
        corpus_memory=rows * WIDTH * 8,
        executions=2000,
    )
    assert rows * WIDTH * 8 / 2 < max(sizes) <= rows * WIDTH * 8


def test_a_run_that_has_evicted_rows_resumes_under_a_lower_cap():
    def model(x):
        return x[:, :3]

    seeds, run = (
        np.random.default_rng(0).random((2, WIDTH)),
        {"search": "paper", "index": {"radius": 1e-6}},
    )
    first = fuzz(model, seeds, corpus_memory="4 MB", executions=2000, run_dir="run", **run)
    assert 250 < len(load_corpus("run")["x"]) == first.corpus_size < 500
    assert resume("run", model, executions=3000, corpus_memory="1 MB").corpus_size < 125


def test_seeds_that_fill_the_cap_are_kept_and_the_run_says_so():
    result = fuzz(lambda x: x, np.random.default_rng(0).random((50, WIDTH)), corpus_memory=1000)
    assert 50 <= result.corpus_size < 80
    assert "The seeds fill corpus_memory" in " ".join(result.notes)


@pytest.mark.parametrize("cap", ["lots", 0, "900 PiB"])
def test_a_cap_that_cannot_be_is_refused(cap):
    with pytest.raises(ConfigError, match="corpus_memory"):
        fuzz(lambda x: x, corpus_memory=cap)
