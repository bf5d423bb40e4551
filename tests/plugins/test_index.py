"""The `hnsw` index and the coverage functions, loaded as a third party would load them."""

from importlib.metadata import entry_points

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import SEEDS, fuzz
from tensorfuzz import Context


def hnsw(**options):
    index = entry_points(group="tensorfuzz.indexes")["hnsw"].load()(**options)
    index.setup(Context(note=print, rng=np.random.default_rng(0)))
    return index


def admit_in_batches(index, vectors, start=0):
    ids = start + np.arange(len(vectors))
    batches = np.array_split(np.arange(len(vectors)), max(1, len(vectors) // 100))
    return np.concatenate([index.admit(vectors[rows], ids[rows]) for rows in batches])


def by_brute_force(vectors, radius):
    new = np.zeros(len(vectors), bool)
    for row, vector in enumerate(vectors):
        new[row] = (np.linalg.norm(vectors[new] - vector, axis=1) > radius).all()
    return new


def test_the_radius_is_a_true_distance_and_holds_within_a_batch():
    new = hnsw(radius=2).admit(np.float32([[0], [1.9], [2.1], [2.2]]), np.arange(4))
    assert new.tolist() == [True, False, True, False]


@given(seed=st.integers(0, 999), width=st.integers(1, 12), offset=st.sampled_from([0, 1e4]))
def test_a_small_index_agrees_with_brute_force(seed, width, offset):
    vectors = (np.random.default_rng(seed).normal(size=(300, width)) + offset).astype(np.float32)
    radius = 0.7 * width**0.5
    np.testing.assert_array_equal(
        admit_in_batches(hnsw(radius=radius), vectors), by_brute_force(vectors, radius)
    )


def test_a_large_wide_index_fakes_no_new_coverage():
    vectors, index = np.random.default_rng(0).normal(size=(3000, 128)), hnsw(radius=1)
    assert admit_in_batches(index, vectors).all()
    assert admit_in_batches(index, vectors + 0.01, 3000).mean() < 0.005


def test_nan_and_huge_vectors_do_not_poison_it():
    vectors, index = np.random.default_rng(0).normal(size=(1500, 128)), hnsw(radius=1)
    vectors[::20, 3], vectors[1::20, 5] = np.nan, 1e300
    assert not admit_in_batches(index, vectors)[::20].any()
    assert admit_in_batches(index, vectors, 1500).mean() < 0.01


@pytest.mark.parametrize("scale", [1e-12, 1, 1e20])
@pytest.mark.parametrize("width", [1, 10, 3000])
def test_a_calibrated_index_neither_stalls_nor_admits_everything(scale, width):
    new = admit_in_batches(hnsw(), scale * np.random.default_rng(0).normal(size=(3000, width)))
    assert 0.005 < new[1000:].mean() < 0.15


@pytest.mark.parametrize("options", [{}, {"radius": 13}])
def test_restored_state_goes_on_exactly(options):
    vectors = np.random.default_rng(0).normal(size=(3000, 128))
    first, second = hnsw(**options), hnsw(**options)
    admit_in_batches(first, vectors[:2000])
    second.load_state(first.save_state())
    rest = [admit_in_batches(index, vectors[2000:], 2000) for index in (first, second)]
    np.testing.assert_array_equal(*rest)


def test_a_forgotten_row_is_new_again():
    vectors, index = np.float32([[0], [5], [10]]), hnsw(radius=1)
    index.admit(vectors, np.array([7, 8, 9]))
    index.forget(np.array([8]))
    assert index.admit(vectors, np.array([10, 11, 12])).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("coverage", "expected"),
    [
        ("outputs", np.hstack([-SEEDS, SEEDS[:, :1]])),
        ({"use": "outputs", "output": "first"}, SEEDS[:, :1]),
        ({"use": "magnitude", "output": "negated"}, SEEDS.sum(axis=1, keepdims=True)),
    ],
)
def test_what_coverage_measures(coverage, expected):
    seen = []

    def index(vectors):
        seen.append(vectors)
        return np.zeros(len(vectors), bool)

    fuzz(lambda x: {"negated": -x, "first": x[:, 0]}, coverage=coverage, index=index, executions=4)
    np.testing.assert_allclose(seen[0], expected, rtol=1e-6)


def test_shortcuts_through_parents_and_popular_points_change_nothing_under_a_fixed_radius():
    rng, index = np.random.default_rng(0), hnsw(radius=0.7)
    vectors, ids = rng.normal(size=(6000, 4)).astype(np.float32), np.arange(6000)
    batches = np.split(ids, 12)
    new = [index.admit(vectors[rows], rows, rng.integers(rows + 1)) for rows in batches]
    np.testing.assert_array_equal(np.concatenate(new), by_brute_force(vectors, 0.7))


def test_an_outlier_gets_into_a_large_calibrated_index():
    rng, index = np.random.default_rng(0), hnsw()
    for step in range(50):
        vectors = rng.normal(size=(4096, 6))
        vectors[step] = 50 * rng.normal(size=6)
        new = index.admit(vectors, 4096 * step + np.arange(4096), np.zeros(4096, int))
    assert new[step]
    assert new.sum() < 100
