"""A table's rows of totals are no seeds, and no other row is lost."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import seeds_of
from tensorfuzz import ConfigError

PEOPLE = "name,age,income\nAnna,34,520.5\nBob,51,610.25\nCarla,29,120.75\n"
NUMBERS = "age,income\n34,520.5\n51,610.25\n29,120.75\n"
ROWS = [[34, 520.5], [51, 610.25], [29, 120.75]]
LEFT_OUT = "Left out, as summing up other rows: line "


def read(seeds, **options):
    if isinstance(seeds, str) and "\n" in seeds:
        Path("seeds.csv").write_text(seeds)
        seeds = {"path": "seeds.csv", **options}
    context, notes = seeds_of(seeds, lambda x: x * 2, inputs={"*": {"max_change": 1e9}})
    return context.seeds["x"].tolist(), notes


@pytest.mark.parametrize(
    "foot",
    [
        *(
            f"{name},114,1251.5"
            for name in (
                *("Total", "TOTAL:", "Sum", "Grand Total", "Sub-total", "All", "Total (3 people)"),
                *(
                    "Summe",
                    "Gesamtergebnis",
                    "Total général",
                    "Итого",
                    "合計",
                    "总计",
                    "∑",
                    "",
                    "-",
                ),
            )
        ),
        "Total,114,1252",
        "Total,,1251.5",
        "Total,38,1251.5",
        "Total,3,1251.5",
        ",,1251.5",
        ",38,417.17",
        "Average,38,417.2",
        "Mittelwert,38,417",
        "Total,114,1251.5\nAverage,38,417.17\nMin,29,120.75\nMax,51,610.25\nCount,3,3",
        "Mean,38,417.17\nTotal,114,1251.5",
    ],
)
def test_a_foot_of_totals_is_left_out(foot):
    rows, notes = read(f"{PEOPLE}{foot}\n")
    assert rows == ROWS
    assert f"{LEFT_OUT}5" in notes


@pytest.mark.parametrize(
    "text",
    [
        NUMBERS + "114,1251.5\n",
        NUMBERS + "Total,1251.5\n",
        NUMBERS + "\n,1251.5\n",
        NUMBERS.partition("\n")[2] + "114,1251.5\n",
        PEOPLE.replace("Anna", "Total,114,1251.5\nAnna"),
        "name;age;income\nAnna;34;520,5\nBob;51;610,25\nCarla;29;120,75\nSumme;114;1.251,50\n",
        (PEOPLE + "Total,114,1251.5\n").replace(",", "\t"),
        "id,age,income\n1,34,520.5\n2,51,610.25\n3,29,120.75\nTotal,114,1251.5\n",
        "id,age,income\n1,34,520.5\n2,51,610.25\n3,29,120.75\n,114,1251.5\n",
        "age,income,label\n34,520.5,a\n51,610.25,b\n29,120.75,a\n114,1251.5,\n",
        PEOPLE.replace("Carla", "Subtotal,85,1130.75\nCarla")
        + "Subtotal,29,120.75\nGrand total,114,1251.5\n",
        PEOPLE.replace("Carla", "North total,85,1130.75\nCarla")
        + "South total,29,120.75\nTotal,114,1251.5\n",
        PEOPLE.replace("Carla", ",85,1130.75\nCarla") + ",29,120.75\n,114,1251.5\n",
    ],
)
def test_totals_in_other_places_and_forms(text):
    rows, notes = read(text)
    assert (rows, LEFT_OUT in notes) == (ROWS, True)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (PEOPLE + "Dora,114,1251.5\n", "5"),
        (PEOPLE + "Total,300,9000\n", r"5 \('Total'\)"),
        ("a,b\n1,2\n2,5\n4,1\n7,8\n", "5"),
    ],
)
def test_a_row_that_could_be_either_is_asked_about(text, line):
    with pytest.raises(ConfigError, match=rf"Line {line} of seeds.csv could be .* `totals`"):
        read(text)
    (kept, _), (rows, notes) = read(text, totals=False), read(text, totals=True)
    assert (len(kept), rows, LEFT_OUT in notes) == (4, kept[:3], True)


@pytest.mark.parametrize(
    "text",
    [
        PEOPLE + "Total,40,300\n",
        PEOPLE + "Total Energies,99,9000\n",
        PEOPLE + "Max,60,700\n",
        PEOPLE.replace("Bob", "Total"),
        "a,b\n10,100\n20,200\n30,300\n",
        "a,b\n1,2\n3,4\n4,6\n",
        "a,b\n0,0\n0,1\n1,0\n1,1\n",
        "a,b\n1.5,2.5\n3.5,6.5\n2.5,4.5\n",
        "rating,stars,votes\naverage,3,10\ngood,5,12\nbad,1,8\naverage,3,10\n",
    ],
)
def test_genuine_rows_stay(text):
    rows, notes = read(text)
    assert rows == pd.read_csv(io.StringIO(text)).select_dtypes("number").to_numpy().tolist()
    assert LEFT_OUT not in notes


def test_a_namesake_at_the_foot_is_mentioned():
    assert "Kept as a seed, since it does not sum" in read(PEOPLE + "Total,40,300\n")[1]


def people():
    return pd.read_csv(io.StringIO(PEOPLE))


def with_total_row():
    frame = people().set_index("name")
    frame.loc["Total"] = frame.sum()
    return frame


FRAMES = {
    "sums": lambda: people().pivot_table(index="name", aggfunc="sum", margins=True),
    "means": lambda: people().pivot_table(index="name", margins=True),
    "two levels": lambda: (
        people().assign(town="A").pivot_table(index=["town", "name"], aggfunc="sum", margins=True)
    ),
    "index": with_total_row,
    "column": lambda: with_total_row().reset_index(),
    "no name": lambda: with_total_row().reset_index(drop=True),
}


@pytest.mark.parametrize("frame", FRAMES)
def test_frames_and_parquet_files(frame):
    FRAMES[frame]().to_parquet("seeds.parquet")
    for seeds in (FRAMES[frame](), "seeds.parquet"):
        rows, notes = read(seeds)
        assert (rows, f"{LEFT_OUT}4" in notes) == (ROWS, True)


def test_a_frames_column_is_numbers_again_without_the_word():
    frame = pd.DataFrame([*ROWS, ["Total", 1251.5]], columns=["age", "income"])
    assert read(frame)[0] == ROWS
    assert len(read({"use": "frame", "data": with_total_row(), "totals": False})[0]) == 4


@settings(max_examples=60)
@given(
    count=st.integers(4, 60),
    width=st.integers(2, 5),
    places=st.integers(0, 3),
    low=st.sampled_from([-500, 0, 100]),
    name=st.sampled_from([None, "Total", ""]),
    seed=st.integers(0, 10_000),
)
def test_rounded_totals_go_and_all_else_stays(count, width, places, low, name, seed):
    exact = np.random.default_rng(seed).uniform(low, 1000, (count, width))
    frame = pd.DataFrame(exact, [f"row {n}" for n in range(count)]).add_prefix("c")
    if name is not None:
        frame.loc[name] = exact.sum(axis=0)
    rows, _ = read(frame.rename_axis("name").to_csv(float_format=f"%.{places}f"))
    np.testing.assert_allclose(rows, exact, atol=0.51 * 10.0**-places + 1e-4)
