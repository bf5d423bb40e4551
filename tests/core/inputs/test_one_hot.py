"""A column that is one-hot in every seed stays one-hot, unless the user names it."""

import json
import sqlite3
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorfuzz
from support import OFF, SEEDS, Spy, command, fuzz
from tensorfuzz import ConfigError, load_corpus, load_run

LABELS = np.eye(6, dtype=np.float32)[[0, 3, 3, 5]]
LETTERS = np.random.default_rng(0).integers(4, size=(5, 12))
DNA = np.eye(4, dtype=np.float32)[LETTERS]
QUIET = {"reporters": {"console": OFF}}
LOSS = "import numpy as np\ndef loss(x, y): return -np.log((np.exp(x) * y).sum(axis=1))"


def loss(x, y):
    return -np.log((np.exp(x) * y).sum(axis=1))


def seen(seeds, **settings):
    """The rows that a sound model of two columns is given, and the notes."""
    first, second = Spy(), Spy()
    result = fuzz(lambda x, y: (first(x), second(y)), seeds, **settings)
    assert result.clean
    return first.rows, second.rows, " ".join(result.notes)


def distinct(rows):
    return {row.tobytes() for row in rows}


@pytest.mark.parametrize("labels", [LABELS, LABELS * 0.88 + 0.02, LABELS[[1] * 4]])
@pytest.mark.parametrize(
    "inputs", [None, {"*": {"range": (0.3, 0.7)}}, {"*": {"range": (-5, 5), "max_change": 0.1}}]
)
def test_labels_keep_their_seeds_value(labels, inputs):
    x, y, notes = seen({"x": SEEDS, "y": labels}, inputs=inputs)
    assert distinct(y) == distinct(labels)
    assert len(distinct(x)) > 100
    assert "'y' is one-hot in every seed, so it keeps its seed's value" in notes


def test_a_sound_loss_is_not_blamed_under_the_range_flag():
    Path("model.py").write_text(LOSS)
    np.savez("seeds.npz", x=SEEDS, y=LABELS)
    flags = ("--seeds", "seeds.npz", "--range", 0, 1, "--executions", 600)
    done = command("run", "model.py:loss", *flags)
    assert (done.returncode, "'y' is one-hot" in done.stderr) == (0, True)


def test_a_column_that_is_named_is_mutated_as_asked():
    (finding,) = fuzz(loss, {"x": SEEDS, "y": LABELS}, inputs={"*": {}, "y": {}}).findings
    assert not finding.inputs["y"].any()


@settings(max_examples=20)
@given(
    shape=st.sampled_from([(), (7,), (3, 5)]),
    width=st.integers(2, 6),
    dtype=st.sampled_from(["float16", "float32", "float64", "uint8", "bool"]),
    axis=st.sampled_from([1, -1]),
    search=st.sampled_from(["guided", "paper", "random"]),
    seed=st.integers(0, 100),
)
def test_a_lone_input_is_searched_among_one_hot_rows(shape, width, dtype, axis, search, seed):
    classes = np.random.default_rng(seed).integers(width, size=(6, *shape))
    classes[0], classes[1] = 0, 1
    rows, spy = np.moveaxis(np.eye(width, dtype=dtype)[classes], -1, axis), Spy()
    result = fuzz(spy, rows, search=search, random_seed=seed, inputs={"*": {"range": (0, 1)}})
    assert result.clean
    assert np.isin(spy.rows, (0, 1)).all()
    assert (spy.rows.sum(axis=axis) == 1).all()
    assert len(distinct(spy.rows)) >= (30 if shape else width)
    assert "only which element is hot changes" in " ".join(result.notes)


def motif(x):
    return np.log(2.75 - x[:, 2, 0] - x[:, 5, 3] - x[:, 9, 1])


@pytest.mark.parametrize("beside", [{}, {"y": SEEDS[:3]}, {"y": np.arange(3)}])
def test_a_motif_in_a_sequence_is_found_and_shrunk(beside):
    seeds = {"x": np.eye(4, dtype=np.float32)[np.full((3, 12), 2) + np.eye(3, 12, 3, int) * -1]}
    model = (lambda x, y: motif(x)) if beside else motif
    result = fuzz(model, seeds | beside, inputs={"*": {"range": (0, 1)}}, executions=2000)
    (finding,) = result.findings
    expected = finding.seed["x"].copy()
    expected[[2, 5, 9]] = np.eye(4)[[0, 3, 1]]
    np.testing.assert_array_equal(finding.inputs["x"], expected)


def test_padding_stays_and_sequences_may_differ_in_length():
    spy, padded = Spy(), DNA * (np.arange(12) < 9)[:, None]
    assert fuzz(spy, padded).clean
    assert (spy.rows.sum(axis=2) == (np.arange(12) < 9)).all()
    result = fuzz(lambda x: np.sqrt(-abs(x.sum(axis=2) - 1).max(axis=1)), [DNA[0], DNA[1, :5]])
    assert result.clean


def test_token_ids_beside_labels_are_searched():
    x, y, _ = seen({"x": LETTERS[:4], "y": LABELS}, inputs={"*": {"range": (0, 99)}})
    assert x.max() == 99
    assert (y.sum(axis=1) == 1).all()


@pytest.mark.parametrize("limit", [{"max_change": 0.1}, {"range": (-5, 5)}])
def test_limits_that_can_only_mean_plain_numbers_are_asked_about(limit):
    with pytest.raises(ConfigError, match=rf"set inputs\.x\.{next(iter(limit))} to search plain"):
        fuzz(Spy(), DNA, inputs={"*": limit})


@pytest.mark.parametrize(
    "rows",
    [
        [[0.0, 1.0]],
        [np.eye(3)] * 2,
        [[1.0, 0, 0], [0, 0, 0]],
        [[1.0, 1, 0], [0, 1, 0]],
        [[0.7, 0.3], [0.4, 0.6]],
        [[0.0], [1.0]],
    ],
)
def test_rows_that_only_look_a_little_like_it_are_plain_numbers(rows):
    assert "one-hot" not in " ".join(fuzz(spy := Spy(), np.array(rows)).notes)
    assert len(np.unique(spy.rows)) > 100


def test_a_run_resumes_as_it_began():
    fuzz(Spy(), DNA, run_dir="run", executions=400)
    tensorfuzz.resume("run", spy := Spy(), executions=900, **QUIET)
    assert (spy.rows.sum(axis=2) == 1).all()
    assert len(load_corpus("run")["x"]) > len(DNA)


def test_so_does_one_that_mutated_its_labels_by_default():
    """Such a run stored no `inputs`, and nothing about its labels among the seeds' limits."""
    Path("model.py").write_text(LOSS)
    fuzz("model.py:loss", {"x": SEEDS, "y": LABELS}, inputs={"x": {}, "y": {}}, run_dir="run")
    header = json.loads(Path("run/run.json").read_text())
    del header["settings"]["inputs"]
    Path("run/run.json").write_text(json.dumps(header))
    with sqlite3.connect("run/state.sqlite") as database:
        query = "UPDATE records SET json = '{}', crc32 = ? WHERE name = 'seed_limits'"
        database.execute(query, [crc32(b"{}")])
    database.close()
    (before,) = load_run("run").findings
    assert [each.id for each in tensorfuzz.replay("run").findings] == [before.id]
    (after,) = (result := tensorfuzz.resume("run", executions=1500)).findings
    assert after.hits > before.hits
    assert "one-hot" not in " ".join(result.notes)
