from pathlib import Path

import numpy as np
import pandas as pd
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
    **{
        f"ids named {name}": "".join(
            f"{n},{line}\n" for n, line in zip([name, 17, 4, 230], CLEAN.split(), strict=True)
        )
        for name in ("id", "ID", "index", "Row number", "Unnamed: 0")
    },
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
    # Without a header, a first row that is unlike the others makes the run ask.
    table = {"path": write(text), "header": None if top else False}
    table["columns"] = list("abc" if top else "123")
    seeds = seeds_of(table, inputs={"x": {"range": (-1e6, 1e6)}})[0].seeds
    np.testing.assert_array_equal(seeds["x"], np.divide(rows, 4))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tb\n1,234\t5\n2,500\t6\n", "1,234 could be a fraction or a number of thousands"),
        ("a\n1,5\n2,5\n", "one column with decimal commas"),
        ("a;b\n1,5;2.5\n3,5;4.5\n", "mixes decimal marks"),
        ("a,b\n1,2\n3,4x\n5,6\n", "Line 3 of rows.csv has '4x'"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 of rows.csv has more cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "not valid CSV"),
        ("a,label\n1,\n3,no\n", "Line 2 of rows.csv has nothing in the column 'label'"),
        ("a,a\n1,2\n3,4\n", "more than one column 'a'"),
        ("PassengerId,a\n892,0.5\n17,0.7\n", "'PassengerId' of rows.csv could be an id"),
        ("sample,a\n1,0.5\n2,0.7\n3,0.2\n", "could be an id or an input: it holds 1, 2, 3"),
        ("1,hello\n2,world\n3,again\n", "column '1' of rows.csv could be an id"),
        ("id,label\n1,no\n2,yes\n", "has only ids"),
        ("stars,body\n5,good\n2,bad\n", "the text in the column 'body' .* or the numbers"),
        ("a,b,body\n5,1,it was good\n2,8,it was bad\n", "the text in the column 'body'"),
        ("age,smoker\n34,yes\n51,no\n", "'smoker' of rows.csv holds yes and no"),
        ("2019,2020\n1500,2300\n1800,2600\n", "Line 1 .* names or a seed: '2019', '2020'"),
        ("land,2019,2021\nPeru,1.5,2.5\nChad,3,4\n", "Set the seeds' `header`"),
        ("400.5,412.1,431.0\n0.1,0.2,0.3\n0.3,0.4,0.6\n", "names or a seed"),
        ("400,410,420\n90,7000,415\n800,12,3000\n", "names or a seed"),
        ("450,550,680\n1200,3400,900\n2100,800,1700\n", "names or a seed"),
        ("0,1\n5,7\n9,3\n", "names or a seed"),
        ("0\n1.5\n2.5\n", "names or a seed"),
        ("31,#DIV/0!,0.25\n45,-30,0.5\n62,9,1.75\n", "names or a seed"),
        ("it was a good film\nit was not\n", "names or a seed"),
        ("Chat report\n\nprompt\nhello\n", "remove the line if it is a title"),
        ("# Exported: today\nprompt\nhello\n", "remove the line if it is a title"),
        ("a,b\n1,2\0\n", "has NUL characters"),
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
    assert read("2019,2020\n1,2\n", header=False)["x"].tolist() == [[2019, 2020], [1, 2]]
    assert read("id,a\n1,5\n2,6\n", columns=["id", "a"])["x"].tolist() == [[1, 5], [2, 6]]
    assert read("a,b\n5,Yes\n6,no\n", columns=["a", "b"])["x"].tolist() == [[5, 1], [6, 0]]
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


@pytest.mark.parametrize(
    ("text", "first_row"),
    [
        ("0,1,2\n1.5,2.5,1\n3,4,5\n", [1.5, 2.5, 1]),
        ("0,1\n1.5,2.5\n3,4\n", [1.5, 2.5]),
        (",0\n0,1.5\n1,3\n", [1.5]),
        (",0,1\n0,5,7\n1,9,3\n", [5, 7]),
        (",0,1,2\n17,5,7,1\n4,9,3,1\n", [5, 7, 1]),
        ("0,1,label\n5,7,cat\n9,3,dog\n", [5, 7]),
        ("label,0,1,2\n1,5,7,2\n0,9,3,2\n", [5, 7, 2]),
        (",0,1,2,species\n0,5,7,2,cat\n1,9,3,2,dog\n", [5, 7, 2]),
        (",2019,2020\nPeru,5,7\nChad,9,3\n", [5, 7]),
        ("id,400,410\n1,5,7\n2,9,3\n", [5, 7]),
        ("1,2,3\n4,5,6\n", [1, 2, 3]),
        ("5.1,3.5,1.4,cat\n4.9,3,1.4,cat\n", [5.1, 3.5, 1.4]),
        ("age,north,south\n34,True,False\n51,False,True\n", [34, 1, 0]),
        ("age,north,south\n34,TRUE,false\n51,FALSE,true\n", [34, 1, 0]),
        ("Alter;Nord\n34,5;WAHR\n51;FALSCH\n", [34.5, 1]),
        ("34,True\n51,False\n", [34, 1]),
        ("user_id,item_id\n7,9\n3,8\n", [7, 9]),
        ("index,density\n1.33,1\n1.5,2.5\n", [1.33, 1]),
    ],
)
def test_names_are_told_from_numbers_and_truths_are_numbers(text, first_row):
    np.testing.assert_array_equal(read(text)["x"][0], np.float32(first_row))


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(2, 99), st.booleans(), st.integers(2, 99)), min_size=2),
    st.sampled_from([None, "", "id", "Unnamed: 0"]),
    st.sampled_from(["a,b,c", "0,1,2"]),
    st.sampled_from([str, str.upper, str.lower]),
    st.booleans(),
)
def test_a_frame_comes_back_however_it_was_written(rows, index, names, spelt, has_label):
    lines = [names, *(spelt(",".join(map(str, row))) for row in rows)]
    if has_label:
        lines = [f"{line},{'cat' if n else 'label'}" for n, line in enumerate(lines)]
    if index is not None:
        lines = [f"{n - 1 if n else index},{line}" for n, line in enumerate(lines)]
    context, _ = seeds_of(write("\n".join(lines)), inputs={"x": {"range": (0, 99)}})
    np.testing.assert_array_equal(context.seeds["x"], rows)


@pytest.mark.parametrize(
    ("text", "first_row"),
    [
        ("customer_id,a,b\n17,5,7\n4,9,3\n", [5, 7]),
        ("n,a\n1,5\n2,9\n3,4\n", [1, 5]),
        ("id,a\n1,5\n2,9\n", [1, 5]),
        ("id,a,member\n1,5,False\n2,9,True\n", [5, 0]),
        ("a,smoker\n5,yes\n9,no\n", [5, 1]),
        ("a,b,churned\n5,7,True\n9,3,False\n", [5, 7]),
    ],
)
def test_the_models_width_settles_which_columns_are_inputs(text, first_row):
    assert read(text, taking((2,)))["x"][0].tolist() == first_row


@pytest.mark.parametrize(
    "text",
    [
        "id,prompt\n1,hello\n2,world\n",
        "prompt,ID\nhello,q1\nworld,q2\n",
        ",prompt\n0,hello\n1,world\n",
        ",0\n0,hello\n1,world\n",
    ],
)
def test_an_id_is_not_fed_in_place_of_the_text(text):
    seeds = read(text, lambda texts: np.strings.str_len(texts) / 2)
    assert [column.tolist() for column in seeds.values()] == [["hello", "world"]]


def test_a_truth_is_one_as_a_label_and_as_a_named_input():
    assert read("a,label\n5,TRUE\n7,true\n")["label"].tolist() == [1, 1]
    seeds = read("a,member\n5,True\n7,False\n", lambda x, member: x * member[:, None])
    assert (seeds["x"].tolist(), seeds["member"].tolist()) == ([[5], [7]], [True, False])


@pytest.mark.parametrize("top", ["", "sep=|\n"])
@pytest.mark.parametrize("odd", ["one\ttwo", "one, two", "one&nbsp;"])
def test_a_lone_column_of_text_is_not_cut_at_a_stray_mark(odd, top):
    seeds = read(f"{top}prompt\n{odd}\nhello\nworld\n", lambda prompt: np.strings.str_len(prompt))
    assert seeds["prompt"].tolist() == [odd, "hello", "world"]


@pytest.mark.parametrize("cell", ["", "NA", "nan"])
def test_a_column_with_an_empty_cell_may_be_missing(cell):
    Path("rows.csv").write_text(f"a,b\n1.5,2\n3,{cell}\n5,6\n")
    context, notes = seeds_of("rows.csv", lambda x: np.nan_to_num(x))
    np.testing.assert_array_equal(context.seeds["x"], [[1.5, 2], [3, np.nan], [5, 6]])
    assert context.columns["x"].missing == (1,)
    assert "may be missing: 'b'" in notes


def test_a_frame_keeps_a_missing_number_that_is_alone_in_its_row():
    frame = pd.DataFrame({"town": ["a", "b", "c"], "age": pd.array([31, None, 62], "Int64")})
    seeds = seeds_of({"use": "frame", "data": frame, "columns": ["age"]}, taking((1,)))[0].seeds
    np.testing.assert_array_equal(seeds["x"], [[31], [np.nan], [62]])
    with pytest.raises(ConfigError, match="Line 2 of the DataFrame has 'inf' in the column 'age'"):
        seeds_of({"use": "frame", "data": frame.assign(age=[1, np.inf, 2])}, taking((1,)))
