"""Recovery takes the rounding out of a stored tensor, and leaves every defect in it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorfuzz import Weight
from tensorfuzz.language.weights import Recovery

ROWS, WIDTH, BLOCK = 48, 256, 32
seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32)


def draw_source(seed):
    rng = np.random.default_rng(seed)
    columns = rng.lognormal(0, 0.3, WIDTH)
    source = {
        name: (0.02 * columns * rng.standard_t(8, (ROWS, WIDTH))).astype(np.float32)
        for name in ("q", "k", "v", "embedding")
    }
    for name in "norm", "q_bias", "k_bias":
        source[name] = rng.normal(0, 0.5, ROWS).astype(np.float32)
    source["experts"] = rng.normal(0, 0.02, (3, 2 * ROWS, WIDTH)).astype(np.float32)
    source["head"] = source["embedding"]
    return source


def in_blocks(bits, clip=1.0):
    def rounded(values):
        blocks = values.reshape(*values.shape[:-1], -1, BLOCK)
        low, high = (clip * end(blocks, axis=-1, keepdims=True) for end in (np.min, np.max))
        step = np.maximum(high - low, 1e-12) / (2**bits - 1)
        levels = np.clip(np.round((blocks - low) / step), 0, 2**bits - 1)
        spacing = np.broadcast_to(step, blocks.shape).reshape(values.shape)
        return Weight(values=(low + levels * step).reshape(values.shape), spacing=spacing)

    return rounded


def int8(values):
    step = np.abs(values).max() / 127
    return Weight(values=np.round(values / step) * step, spacing=np.array(step))


def float16(values):
    return Weight(values=values.astype(np.float16).astype(np.float32), format="float16")


FINE = [in_blocks(4), in_blocks(4, clip=0.97), in_blocks(8), int8, float16]
quantisers = st.sampled_from([*FINE, in_blocks(2)])
ROPE_ORDER = np.arange(ROWS).reshape(-1, 2, 8).transpose(0, 2, 1).ravel()
LAYOUTS = {
    "plain": lambda s: s["k"],
    "permuted": lambda s: s["q"][ROPE_ORDER],
    "fused": lambda s: np.concatenate([s["q"][ROPE_ORDER], s["k"][ROPE_ORDER], s["v"]]),
    "split": lambda s: s["v"][16:32],
    "padded": lambda s: np.pad(s["embedding"], [(0, 16), (0, 0)]),
    "half of each expert": lambda s: s["experts"][:, ROWS:],
    "stacked": lambda s: np.stack([s["v"], s["q"], s["k"]]),
}


def transposed(weight):
    spacing = weight.spacing
    if spacing is not None and spacing.ndim:
        spacing = spacing.swapaxes(-1, -2)
    return Weight(values=weight.values.swapaxes(-1, -2), spacing=spacing, format=weight.format)


@seeded
@given(seeds, quantisers, st.sampled_from(list(LAYOUTS)), st.booleans(), st.booleans())
def test_a_sound_tensor_gets_the_sources_values_back(seed, quantise, layout, flips, source_flips):
    source = draw_source(seed)
    wanted = LAYOUTS[layout](source)
    weight = quantise(wanted)
    if flips:
        weight, wanted = transposed(weight), wanted.swapaxes(-1, -2)
    if source_flips:
        source = {name: t.swapaxes(-1, -2) if t.ndim > 1 else t for name, t in source.items()}
    recovery = Recovery(source)
    np.testing.assert_array_equal(recovery.recover("w", weight), wanted)
    assert recovery.tensors["w"].damage is None


def zeroed_block(values, row):
    values[row, 64:96] = 0


def scrambled_block(values, row):
    values[row, 32:64] = values[row, 32:64][::-1].copy()


def planted_element(values, row):
    values[row, 7] = 3 * np.abs(values[row]).max()


def lost_element(values, row):
    values[row, np.abs(values[row]).argmax()] = 0


def scaled_row(values, row):
    values[row] *= 1.1


def scaled_tensor(values, row):
    values *= 1.03


def swapped_rows(values, row):
    values[[row, row - 1]] = values[[row - 1, row]]


DEFECTS = [
    zeroed_block,
    scrambled_block,
    planted_element,
    lost_element,
    scaled_row,
    scaled_tensor,
    swapped_rows,
]


@settings(seeded, max_examples=150)
@given(seeds, st.sampled_from(FINE), st.sampled_from(DEFECTS), st.integers(1, ROWS - 1))
def test_a_defect_stays(seed, quantise, defect, row):
    source = draw_source(seed)
    broken = source["k"].copy()
    defect(broken, row)
    recovery = Recovery(source)
    recovered, found = recovery.recover("w", quantise(broken)), recovery.tensors["w"]
    assert found.sources == ("k",)
    if defect is swapped_rows:
        np.testing.assert_array_equal(recovered, broken)
        assert found.origins[row] == row - 1
    elif defect is scaled_tensor:
        np.testing.assert_array_equal(recovered, quantise(broken).values)
        assert found.damage in ("is 1.02 times the source's", "is 1.03 times the source's")
    else:
        hurt = np.flatnonzero((broken != source["k"]).any(axis=1))
        assert found.damaged.tolist() == hurt.tolist()
        kept = quantise(broken).values
        wanted = np.where(np.isin(np.arange(ROWS), hurt)[:, None], kept, source["k"])
        np.testing.assert_array_equal(recovered, wanted.astype(np.float32))


def with_rows(rows, value):
    return lambda values: np.where(np.isin(np.arange(ROWS), rows)[:, None], value, values)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (with_rows(range(10, 14), 0), "rows 10 to 13 are zero"),
        (with_rows([0, 9], np.nan), "rows 0 and 9 are not finite"),
        (lambda values: 1.05 * values, "is 1.05 times the source's"),
        (lambda values: -values, "is -1 times the source's"),
        (lambda values: 0 * values, "is zero"),
        (lambda values: np.roll(values, 1).reshape(WIDTH, ROWS).T, "is unlike the source's"),
    ],
)
@pytest.mark.parametrize("quantise", [float16, lambda values: Weight(values=values)])
def test_damage_is_put_into_words(edit, words, quantise):
    source = draw_source(0)
    recovery = Recovery(source)
    recovery.recover("w", quantise(edit(source["v"])))
    assert recovery.tensors["w"].damage == words


@pytest.mark.parametrize("blocks", [slice(None), slice(32, 64)])
def test_wrong_zero_points_stay(blocks):
    source = draw_source(0)
    weight = in_blocks(4)(source["v"])
    weight.values[:, blocks] += weight.spacing[:, blocks]
    recovery = Recovery(source)
    np.testing.assert_array_equal(recovery.recover("w", weight), weight.values)
    assert recovery.tensors["w"].damage == "is offset by whole steps"


@pytest.mark.parametrize(
    "layout",
    [
        lambda s: s["norm"],
        lambda s: s["norm"].reshape(1, 1, -1),
        lambda s: s["norm"] + 1,
        lambda s: np.concatenate([s["q_bias"], s["k_bias"]]),
        lambda s: s["k_bias"][16:32],
        lambda s: s["q_bias"][ROPE_ORDER],
    ],
)
def test_rounded_vectors_are_recovered(layout):
    source = draw_source(0)
    wanted = layout(source)
    np.testing.assert_array_equal(Recovery(source).recover("w", float16(wanted)), wanted)


def test_a_damaged_vector_stays():
    source = draw_source(0)
    recovery, bias = Recovery(source), source["q_bias"].copy()
    bias[5] = 0
    np.testing.assert_array_equal(recovery.recover("one", float16(bias)), bias)
    assert recovery.recover("all", Weight(values=2 * source["norm"])) is None
    assert recovery.tensors["one"].damage == "element 5 is zero"
    assert recovery.tensors["all"].damage == "is 2 times the source's"


@pytest.mark.parametrize("table", [np.float32(0.125), np.tri(20), np.cos(np.arange(70))])
def test_what_the_source_lacks_is_no_damage(table):
    recovery, weight = Recovery(draw_source(0)), float16(np.asarray(table))
    np.testing.assert_array_equal(recovery.recover("w", weight), weight.values)
    assert (recovery.tensors["w"].sources, recovery.tensors["w"].damage) == ((), None)


def test_a_tensor_that_another_has_replaced_is_missing():
    source = draw_source(0)
    recovery = Recovery(source)
    for name in source.keys() - {"head"}:
        recovery.recover(name, float16(source["q" if name == "k" else name]))
    assert recovery.tensors["k"].sources == ("q",)
    assert recovery.missing() == ["k"]
