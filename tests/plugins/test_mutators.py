"""Each mutator makes the kind of input that it exists for."""

import numpy as np
import pytest

from support import OFF, Spy, fuzz, only


def children(mutator, seed, limits=(-1, 1), **options):
    """Return mutants that are all one step from the seed."""
    spy = Spy()
    settings = {"sampler": "uniform", "coverage": OFF, "executions": 1001}
    fuzz(
        spy,
        seed[None],
        inputs={"x": {"range": limits}},
        mutators=only(mutator, **options),
        **settings,
    )
    return np.concatenate([b for b in spy.batches if len(b) > 1])  # The seed runs alone.


MATRIX = np.random.default_rng(0).uniform(0.1, 0.6, (5, 4)).astype(np.float32)


def test_fill_makes_exact_zeros_bounds_and_constants():
    rows = children("fill", MATRIX)
    for value in (0, -1, 1):
        assert (rows == value).all(axis=(1, 2)).any()
    assert ((rows[:, :, 2] == 0).all(axis=1) & (rows[:, :, 1] == MATRIX[:, 1]).all(axis=1)).any()
    assert len(np.unique(rows[np.ptp(rows, axis=(1, 2)) == 0])) > 20


def test_copy_makes_exact_and_near_ties_along_each_axis():
    rows = children("copy", MATRIX)
    for gap in (rows[:, 0] - rows[:, 3], rows[:, :, 1] - rows[:, :, 2]):
        furthest = np.abs(gap).max(axis=1)
        assert (furthest == 0).any()
        assert ((furthest > 0) & (furthest < 1e-3)).any()


def test_copy_ties_the_halves_of_a_vector_and_separate_columns():
    rows = children("copy", MATRIX.ravel())
    assert (rows[:, :10] == rows[:, 10:]).all(axis=1).any()
    seeds = {"a": MATRIX[None], "b": MATRIX[None, ::-1]}
    result = fuzz(lambda a, b: 1 / abs(a - b).sum(axis=(1, 2)), seeds, mutators=only("copy"))
    assert len(result.findings) == 1


def test_push_moves_elements_only_to_their_bounds():
    rows = children("push", MATRIX)
    assert ((rows == MATRIX) | (abs(rows) == 1)).all()
    assert (abs(rows) == 1).all(axis=(1, 2)).any()


@pytest.mark.parametrize("mutator", ["jitter", "sparse", "rescale"])
def test_steps_come_in_many_sizes(mutator):
    rows = children(mutator, MATRIX, limits=(-1e4, 1e4))
    decades = np.log10(np.abs(rows - MATRIX).max(axis=(1, 2)) + 1e-9).round()
    assert {-1, 0, 1, 2, 3} <= set(decades)


def test_rescale_also_shrinks_by_orders_of_magnitude():
    assert np.abs(children("rescale", MATRIX)).max(axis=(1, 2)).min() < 1e-15


@pytest.mark.parametrize("mutator", ["integer", "noise", "sparse"])
def test_integers_move_even_when_a_step_is_under_one(mutator):
    rows = children(mutator, np.ones(8, np.int64), limits=(0, 2))
    assert set(rows.ravel()) == {0, 1, 2}


def test_splice_mixes_and_interpolates():
    spy = Spy()
    settings = {"sampler": "uniform", "coverage": OFF, "mutators": only("splice")}
    fuzz(spy, np.float32([[0] * 8, [1] * 8]), **settings)
    assert (np.ptp(spy.rows, axis=1) == 1).any()
    assert ((np.ptp(spy.rows, axis=1) == 0) & (spy.rows[:, 0] % 1 > 0)).any()


def test_what_the_image_mutators_do_to_a_dot():
    image = np.zeros((21, 21), np.float32)
    image[10, 16] = 1
    shifted = np.argwhere(children("warp", image, degrees=0))[:, 1:]
    assert (shifted.min(axis=0).tolist(), shifted.max(axis=0).tolist()) == ([7, 13], [13, 19])
    turned = np.argwhere(children("warp", image, shift=0, degrees=180))[:, 1:] - 10
    assert np.abs(np.hypot(*turned.T) - 6).max() < 1
    assert turned[:, 1].min() == -6
    blurred = children("blur", image)
    np.testing.assert_allclose(blurred.sum(axis=(1, 2)), 1, rtol=1e-5)
    assert (blurred[:, 9, 15] > 0).all()
