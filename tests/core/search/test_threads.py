"""A large batch is mutated on several cores, by those plugins that say they can be."""

import os
import threading
import time
import zlib

import numpy as np
import pytest

from support import GUIDED_MUTATORS, NO_RERUNS, OFF, fuzz
from tensorfuzz import Parents, Plugin, TensorFuzzError, hookimpl

SEEDS = np.random.default_rng(0).uniform(0.4, 0.6, (3, 32, 32)).astype(np.float32)
LARGE = {"batch_size": 4096, "executions": 3 + 3 * 4096, "objectives": NO_RERUNS}
LONG = {"batch_size": 1024, "executions": 17 * 1024}


def batches_run(**settings):
    batches = []

    def model(x):
        batches.append(x)
        return x.mean(axis=(1, 2))

    settings.setdefault("inputs", {"x": {"range": (0, 1), "max_change": 0.25}})
    assert fuzz(model, SEEDS, **LARGE | settings).clean
    return [each for each in batches if len(each) > 1000]


def alone(mutator):
    return dict.fromkeys(GUIDED_MUTATORS, OFF) | {"own": mutator}


def shaker(threads, is_safe):
    class Shake(Plugin):
        @hookimpl
        def is_thread_safe(self):
            return is_safe

        @hookimpl
        def mutate(self, inputs, rng):
            threads.add(threading.current_thread())
            return {"x": inputs["x"] + rng.random((len(inputs["x"]), 1, 1), np.float32)}

    return Shake()


def test_the_rows_keep_to_the_limits_and_do_not_depend_on_the_number_of_cores(monkeypatch):
    runs = []
    for cores in (1, 4):
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        batches = batches_run(**LONG)
        runs.append([zlib.crc32(each) for each in batches])
    assert len(runs[0]) == 17
    assert max(map(len, batches)) == 1024
    assert runs[0] == runs[1]
    for rows in batches:
        change = np.abs(rows[:, None] - SEEDS).max(axis=(2, 3)).min(axis=1)
        assert change.max() <= 0.25


def test_each_block_has_random_numbers_of_its_own():
    threads = set()
    first, *_ = batches_run(mutators=alone(shaker(threads, True)), inputs={"x": {"range": (0, 2)}})
    assert threads - {threading.main_thread()}
    assert len(np.unique(first[:, 0, 0])) > 0.99 * len(first)


def test_a_mutator_that_does_not_ask_for_threads_gets_none():
    batches_run(mutators=alone(shaker(threads := set(), None)))
    assert threads == {threading.main_thread()}


def test_a_users_projection_is_never_called_from_another_thread():
    threads = set()

    def project(x):
        threads.add(threading.current_thread())
        return x

    batches_run(inputs={"x": {"range": (0, 1), "project": project}})
    assert threads == {threading.main_thread()}


def test_an_error_in_one_block_stops_the_run():
    class Broken(Plugin):
        @hookimpl
        def is_thread_safe(self):
            return True

        @hookimpl
        def mutate(self, inputs):
            raise ValueError("no room")

    with pytest.raises(TensorFuzzError, match=r"failed in mutate\(\): ValueError: no room"):
        batches_run(mutators=alone(Broken()))


def made_when_each_batch_runs(mutator_type):
    """Return how many batches' rows have been asked for, as each batch reaches the model."""
    asked, counts = [], []

    class Counting(Plugin):
        @hookimpl
        def sample(self, count):
            asked.append(count)
            return Parents(np.zeros(count, int), signals=np.full(count, -1), overlap=True)

    def model(x):
        counts.extend([len(asked)] * (len(x) == 1024))
        return x.mean(axis=(1, 2))

    settings = {"sampler": Counting(), "mutators": alone(mutator_type()), "objectives": NO_RERUNS}
    fuzz(model, SEEDS, inputs={"x": {"range": (0, 1)}}, **LONG, **settings)
    return counts


def test_the_next_batch_is_begun_before_the_model_runs_this_one():
    counts = made_when_each_batch_runs(type(shaker(set(), True)))
    assert counts == [1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 12, 14, 15, 16, 16]


@pytest.mark.parametrize(("slope", "overlaps"), [(1, False), (0, True)])
def test_the_default_sampler_overlaps_only_once_a_climb_has_stalled(slope, overlaps):
    threads, made, ahead = set(), [], []

    class Upwards(type(shaker(threads, True))):
        @hookimpl
        def mutate(self, inputs, rng):
            made.append(len(inputs["x"]))
            return {"x": inputs["x"] + rng.random((len(inputs["x"]), 1, 1), np.float32)}

    def model(x):
        if len(x) == 1024:
            time.sleep(0.05)  # Any thread has its turn.
            ahead.append(sum(made) > 1024 * (len(ahead) + 1))
        return 1 + slope * x.mean(axis=(1, 2))

    settings = {"mutators": alone(Upwards()), "objectives": NO_RERUNS}
    fuzz(model, SEEDS, inputs={"x": {"range": (0, 100)}}, **LONG, **settings)
    assert (len(ahead), any(ahead)) == (16, overlaps)


def test_a_mutator_that_learns_sees_each_outcome_before_the_next_batch():
    class Learner(type(shaker(set(), True))):
        @hookimpl
        def observe(self):
            pass

    assert made_when_each_batch_runs(Learner) == list(range(1, 17))


def test_objectives_may_call_the_model_while_the_next_batch_is_made():
    busy = []

    class Asking(Plugin):
        @hookimpl
        def judge(self, rerun):
            busy.append(rerun.is_busy)
            return np.zeros(rerun.count, bool)

    batches_run(**LONG, objectives={"asking": Asking()})
    assert len(busy) > 16
    assert not any(busy)
