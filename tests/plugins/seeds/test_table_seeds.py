from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import Spy, fuzz, seeds_of, taking
from tensorfuzz import ConfigError

CLEAN = "age,income,ratio,label\n31,1200.5,0.25,no\n45,-30,0.5,yes\n62,99000,1.75,no\n"
VECTOR = [[31, 1200.5, 0.25], [45, -30, 0.5], [62, 99000, 1.75]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
AS_SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1200", "1.200").replace("99000", "99.000"),
    "quoted thousands": CLEAN.replace("99000", '"99,000"'),
    "semicolons and points": CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", ", "),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "title": "Customers\n\n" + CLEAN,
    "padded title": "Customers, 2024;;;\n" + GERMAN,
    "title with a number": "Exported,2024\n" + CLEAN,
    "declared delimiter": "sep=;\n" + GERMAN,
    "row numbers": "".join(
        f"{n},{line}\n" for n, line in zip(["", 0, 1, 2], CLEAN.split(), strict=True)
    ),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "wide digits": CLEAN.replace("0.5", "\uff10\uff0e\uff15"),
    "capitals": CLEAN.replace("label", "Label"),
}


def write(text):
    Path("rows.csv").write_text(text, newline="")
    return "rows.csv"


def read(text, model=None, **options):
    return seeds_of({"path": write(text), **options}, model)[0].seeds


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_a_file_as_really_saved_gives_the_clean_result(text):
    seeds = read(text)
    assert {name: column.tolist() for name, column in seeds.items()} == {
        "x": VECTOR,
        "label": [0, 1, 0],
    }


@settings(max_examples=40)
@given(
    st.lists(
        st.lists(st.integers(-(10**6), 10**6), min_size=3, max_size=3), min_size=2, max_size=6
    ),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ",")]),
    st.sampled_from(["", "a{0}b{0}c\n", "Title\na{0}b{0}c\n"]),
)
def test_any_numbers_come_back(rows, style, top):
    delimiter, mark = style
    lines = [delimiter.join(f"{n / 4:.2f}".replace(".", mark) for n in row) for row in rows]
    text = top.format(delimiter) + "\n".join(lines)
    seeds = seeds_of(write(text), inputs={"x": {"range": (-1e6, 1e6)}})[0].seeds
    np.testing.assert_array_equal(seeds["x"], np.divide(rows, 4))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tb\n1,234\t5\n2,500\t6\n", "1,234 could be a fraction or a number of thousands"),
        ("a\n1,5\n2,5\n", "one column with decimal commas"),
        ("a;b\n1,5;2.5\n3,5;4.5\n", "mixes decimal marks"),
        ("a,b\n1,\n3,4\n5,6\n", "Line 2 of rows.csv has nothing in the column 'b'"),
        ("a,b\n1,2\n3,NA\n5,6\n", "Line 3 of rows.csv has 'NA'"),
        ("a,b\n1,2\n3,4x\n5,6\n", "Line 3 of rows.csv has '4x'"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 of rows.csv has more cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "not valid CSV"),
        ("a,label\n1,\n3,no\n", "Line 2 of rows.csv has nothing in the column 'label'"),
        ("a,a\n1,2\n3,4\n", "more than one column 'a'"),
        ("a,b\n", "a header and no rows"),
        ("\n", "has no rows"),
        ("a,b\n" + "1,2\n" * 100_001, "the limit, 100,000"),
    ],
    ids=lambda value: value[:24],
)
def test_a_table_that_is_faulty_or_ambiguous_is_refused_with_the_cause(text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous():
    assert read("a\tb\n1,250\t5\n2,500\t6\n", decimal=",")["x"].tolist() == [[1.25, 5], [2.5, 6]]
    assert read("a\n1,5\n2,5\n", delimiter=";")["x"].tolist() == [[1.5], [2.5]]
    assert read("2019,2020\n1,2\n3,4\n", header=True)["x"].tolist() == [[1, 2], [3, 4]]
    assert read(CLEAN, columns=["ratio", "age"])["x"][0].tolist() == [0.25, 31]


def test_each_column_keeps_to_its_range_and_a_fixed_one_to_its_seed():
    spy = Spy()
    table = {"path": write(CLEAN), "ranges": {"ratio": (0, 10)}, "fixed": ["age"]}
    fuzz(lambda x: spy(x), table, executions=2000)
    assert set(spy.rows[:, 0]) == {31, 45, 62}
    assert spy.rows.min(axis=0)[1:].tolist() == [-30, 0]
    assert spy.rows.max(axis=0)[1:].tolist() == [99000, 10]
    with pytest.raises(ConfigError, match=r"'age' runs from 31 to 62, outside its range \[0, 50\]"):
        read(CLEAN, ranges={"age": (0, 50)})


def test_too_many_columns_are_listed():
    with pytest.raises(ConfigError, match="3 numeric columns: age, income, ratio"):
        read(CLEAN, taking((2,)))


def test_a_text_column_can_feed_a_text_model():
    seeds = read('text,label\n"good, very",1\nbad,0\n', lambda text: np.strings.str_len(text) / 2)
    assert seeds["text"].tolist() == ["good, very", "bad"]
    assert seeds["label"].tolist() == [1, 0]
