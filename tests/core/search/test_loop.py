"""Budgets, repeatability, the corpus and the presets."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from support import NO_RERUNS, OFF, SEEDS, Spy, breaks_above, fuzz, plan_of, sound
from tensorfuzz import Plugin, TensorFuzzError, Verdict, hookimpl

PRESETS = ["guided", "paper", "random", "walk"]


@pytest.mark.parametrize("search", PRESETS)
def test_executions_are_the_rows_that_the_model_ran(search):
    spy = Spy()
    result = fuzz(spy, search=search, executions=777, objectives=NO_RERUNS)
    assert (result.executions, len(spy.rows), result.stop_reason) == (777, 777, "executions")
    assert len(spy.batches) < 30
    result.assert_no_findings()


@pytest.mark.parametrize("search", PRESETS)
def test_the_random_seed_decides_the_run(search):
    spies = [Spy(), Spy(), Spy()]
    for spy, seed in zip(spies, (5, 5, 6), strict=True):
        fuzz(spy, search=search, random_seed=seed, executions=1500)
    np.testing.assert_array_equal(spies[0].rows, spies[1].rows)
    assert not np.array_equal(spies[0].rows, spies[2].rows)


def test_a_time_budget_ends_the_run():
    result = fuzz(sound, executions=None, seconds=0.2)
    assert result.stop_reason == "seconds"
    assert result.seconds >= 0.2


def test_max_findings_alone_leaves_the_default_time_budget():
    assert plan_of(breaks_above(0.7), executions=None, max_findings=1).seconds == 60


def test_a_budget_smaller_than_the_seeds_is_kept_and_stated():
    result = fuzz(sound, executions=3)
    assert result.executions == 3
    assert "The budget covers only the first 3 of 4 seeds." in result.notes


def test_the_run_goes_on_after_a_finding():
    result = fuzz(breaks_above(0.7), executions=2000)
    assert (result.executions, len(result.findings)) == (2000, 1)
    assert result.findings[0].hits > 10


def test_paper_makes_a_hundred_mutants_of_one_parent_with_a_tenth_of_the_range():
    spy, seeds = Spy(), np.float32([[-20] * 200, [20] * 200])
    fuzz(spy, seeds, search="paper", inputs={"x": {"range": (-50, 50)}}, executions=102)
    mutants = spy.batches[-1]
    assert len(mutants) == 100
    assert abs(mutants.mean()) == pytest.approx(20, abs=0.3)
    assert mutants.std() == pytest.approx(10, rel=0.03)


def test_noise_adds_up_in_a_walk_and_not_in_a_random_search():
    spread = {}
    for search in ("random", "walk"):
        spy, seeds = Spy(), np.zeros((1, 50))
        result = fuzz(
            spy, seeds, search=search, inputs={"x": {"range": (-1, 1)}}, executions=10_001
        )
        spread[search] = (spy.rows[-3000:].std(), result.corpus_size)
    assert spread["random"] == (pytest.approx(0.2, rel=0.05), 1)
    assert spread["walk"][0] > 0.4


def test_coverage_carries_the_papers_search_where_noise_alone_cannot_go():
    def model(x):
        return np.where(x.mean(axis=1) > 0.75, np.nan, x.mean(axis=1))

    seeds, limits = np.full((1, 20), 0.5), {"x": {"range": (0, 1)}}
    settings = {"inputs": limits, "executions": 30_000, "max_findings": 1}
    assert fuzz(model, seeds, search="paper", index={"radius": 0.005}, **settings).findings
    assert not fuzz(model, seeds, search="random", **settings).findings


def test_every_row_of_the_corpus_stays_near_the_seed_that_it_descends_from():
    corpora = []

    def sample(corpus, count, rng):
        corpora.append(copy.deepcopy(replace(corpus, inputs=dict(corpus.inputs))))
        return rng.integers(len(corpus), size=count)

    inputs = {"x": {"range": (0, 1), "max_change": 0.01}}
    fuzz(sound, sampler=sample, inputs=inputs, executions=5000)
    corpus = corpora[-1]
    assert len(corpus) > 50
    assert np.abs(corpus.inputs["x"] - SEEDS[corpus.seed_ids]).max() <= 0.01
    parents = np.searchsorted(corpus.ids, corpus.parent_ids)
    np.testing.assert_array_equal(corpus.seed_ids[parents], corpus.seed_ids)


def test_leaders_are_the_closest_rows_even_after_the_corpus_is_pruned():
    seen, sizes = np.full(len(SEEDS), -np.inf), []

    def height(inputs, seed_ids):
        total = inputs["x"].sum(axis=1, dtype=float)
        np.maximum.at(seen, seed_ids, total)
        return Verdict(total > 1e9, closeness=total)

    def follow(corpus, count, leaders):
        rows = leaders.rows[:, 0]
        np.testing.assert_array_equal(corpus.inputs["x"][rows].sum(axis=1, dtype=float), seen)
        np.testing.assert_array_equal(leaders.closeness[:, 0], seen)
        sizes.append(len(corpus))
        return np.resize(rows, count)

    objectives = {"nonfinite": OFF, "height": height}
    mutators = {"noise": {"sigma": 1e-3}}
    fuzz(
        sound,
        search="random",
        sampler=follow,
        objectives=objectives,
        mutators=mutators,
        executions=12_000,
    )
    assert min(np.diff(sizes)) < -100


def test_past_the_memory_limit_old_rows_leave_the_corpus_and_the_index():
    held = set()

    class Everything(Plugin):
        @hookimpl
        def admit(self, ids):
            held.update(ids.tolist())
            return np.ones(len(ids), bool)

        @hookimpl
        def forget(self, ids):
            held.difference_update(ids.tolist())

    result = fuzz(
        sound, search="paper", index=Everything(), executions=3000, corpus_memory="120 KiB"
    )
    assert len(held) == result.corpus_size <= 200
    assert {1, 2, 3, 4, 3000} <= held


def test_a_mutator_that_pays_off_is_picked_more():
    rows = {"useful": 0, "useless": 0}

    def step(name, size):
        def mutate(inputs):
            rows[name] += len(inputs["x"])
            return {"x": inputs["x"] + size}

        return mutate

    def height(outputs):
        return Verdict(np.zeros(len(outputs["output"]), bool), closeness=outputs["output"][:, 0])

    mutators = {"noise": OFF, "useful": step("useful", 1e-4), "useless": step("useless", -1e-4)}
    objectives = {"nonfinite": OFF, "height": height}
    fuzz(
        sound,
        search="random",
        sampler="promising",
        mutators=mutators,
        objectives=objectives,
        executions=20_000,
    )
    assert rows["useful"] > 3 * rows["useless"] > 0


def test_a_mutator_observes_its_own_rows_only():
    observed = []

    class Marks(Plugin):
        @hookimpl
        def mutate(self, inputs):
            return {"x": np.full_like(inputs["x"], 0.125)}

        @hookimpl
        def observe(self, outcome):
            observed.append(outcome.inputs["x"])

    fuzz(sound, search="random", mutators=[Marks()])
    assert (np.concatenate(observed) == 0.125).all()


def test_a_run_in_which_no_mutant_is_valid_is_an_error_and_not_clean():
    def spoil(inputs):
        return {"x": inputs["x"] * np.nan}

    for budget in ({"executions": 1000}, {"executions": None, "seconds": 0.01}):
        with pytest.raises(TensorFuzzError, match="nothing is being tested"):
            fuzz(sound, search="random", mutators={"noise": OFF, "spoil": spoil}, **budget)
