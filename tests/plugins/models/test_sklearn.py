"""Tables, scikit-learn pipelines and their exports."""

import json
from pathlib import Path

import joblib
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC

from exports import compare
from support import SEEDS, command, fuzz, seeds_of
from tensorfuzz import ConfigError

_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "age": _rng.integers(18, 90, 200),
        "body mass": np.where(_rng.random(200) < 0.1, np.nan, _rng.normal(27, 4, 200).round(1)),
        "region": _rng.choice(["north", "south", "west"], 200),
    }
)
TARGET = TABLE["age"] / 20 + TABLE["body mass"].fillna(27) / 4 + _rng.normal(size=200) > 9.5
NUMBERS = ["age", "body mass"]


def exported(classifier, **options):
    steps = [
        ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS),
        ("category", OneHotEncoder(), ["region"]),
    ]
    pipeline = make_pipeline(ColumnTransformer(steps), classifier).fit(TABLE, TARGET.astype(int))
    example = TABLE[:1].astype(dict.fromkeys(NUMBERS, np.float32)).astype({"region": object})
    graph = to_onnx(pipeline, example, target_opset=17, options=options or None)
    Path("model.onnx").write_bytes(graph.SerializeToString())
    TABLE.assign(ill=TARGET).to_csv("table.csv", index=False)
    return pipeline


@pytest.mark.quick
@pytest.mark.parametrize("options", [{}, {"zipmap": False}])
def test_a_sound_export_agrees_with_its_pipeline(options):
    pipeline = exported(LogisticRegression(), **options)
    result = fuzz("model.onnx", "table.csv", reference=pipeline)
    assert result.clean
    assert "label" in result.plan.objectives["disagreement"]
    assert fuzz(pipeline, "table.csv", reference="model.onnx").clean


@pytest.mark.parametrize(
    ("kind", "classes"), [(LinearSVC, 2), (LinearSVC, 3), (SVC, 3), (SGDClassifier, 3)]
)
def test_a_classifier_with_only_scores_is_matched_with_its_export(kind, classes):
    rows = np.float32(np.random.default_rng(0).random((60, 4)))
    source = kind(random_state=0).fit(rows, labels := (rows[:, 0] * classes).astype(int))
    Path("model.onnx").write_bytes(to_onnx(source, rows[:1]).SerializeToString())
    assert compare("model.onnx", rows[:20], reference=source, executions=60).clean
    source.fit(rows[:40], labels[:40])
    assert compare("model.onnx", rows[:20], reference=source, executions=60).findings


def test_a_label_that_flips_beside_a_trees_threshold_is_found_from_the_command_line():
    joblib.dump(pipeline := exported(GradientBoostingClassifier(random_state=0)), "model.joblib")
    words = ["run", "model.onnx", "--reference", "model.joblib", "--seeds", "table.csv"]
    assert "allow_code = true" in command(*words).stderr
    done = command(
        *words,
        "--set",
        "reference.allow_code=true",
        "--executions",
        5000,
        "--max-findings",
        12,
        "--json",
    )
    flips = [each for each in json.loads(done.stdout)["findings"] if "label" in each["detail"]]
    found = np.load(flips[0]["path"])
    row = pd.DataFrame({name: found[f"inputs/{name}"][None] for name in TABLE})
    fed = {name.replace(" ", "_"): row[[name]].to_numpy() for name in TABLE}
    row.to_csv("found.csv", index=False)
    row = pd.read_csv("found.csv")
    assert onnxruntime.InferenceSession("model.onnx").run(None, fed)[0] != pipeline.predict(row)


@pytest.mark.parametrize("source", ["table.csv", "table.parquet", TABLE], ids=type)
def test_a_table_says_what_is_valid_in_each_column(source):
    pipeline = exported(LogisticRegression())
    TABLE.to_parquet("table.parquet")
    context, _ = seeds_of(source, pipeline, executions=200)
    age, mass, region = (context.columns[name] for name in TABLE)
    assert (age.dtype, age.mutated, age.missing) == (np.int64, True, False)
    assert (mass.missing, mass.whole) == (True, False)
    assert region.choices == ("north", "south", "west")
    np.testing.assert_array_equal(
        context.seed_outputs["probabilities"][1:], pipeline.predict_proba(TABLE[1:])
    )


def test_a_function_that_names_the_columns_gets_them_by_name():
    def risk(age, body_mass, region):
        assert age.dtype.kind == "i"
        return age + body_mass * (region == "west")

    (finding,) = fuzz(
        risk, TABLE.dropna().iloc[:9], inputs={"*": {}, "body mass": {"missing": True}}
    ).findings
    assert np.isnan(finding.inputs["body mass"])


def test_an_export_that_takes_one_vector_is_fed_from_the_same_columns():
    table = TABLE[NUMBERS].dropna().astype(np.float32)
    model = LinearRegression().fit(table, table.sum(axis=1))
    Path("model.onnx").write_bytes(to_onnx(model, table.to_numpy()[:1]).SerializeToString())
    assert fuzz("model.onnx", table[NUMBERS[::-1]], reference=model).clean
    assert fuzz("model.onnx", table.to_numpy(), reference=model).clean


def test_a_frame_of_numbers_is_the_array_that_it_holds():
    context, _ = seeds_of(pd.DataFrame(SEEDS))
    np.testing.assert_array_equal(context.seeds["x"], SEEDS)


def test_mistakes_are_named():
    with pytest.raises(ConfigError, match="not a fitted"):
        fuzz(LinearRegression())
    with pytest.raises(ConfigError, match="fitted on the column 'region', which the seeds lack"):
        fuzz(exported(LogisticRegression()), TABLE[NUMBERS])
    Path("bad.parquet").write_text("age\n1\n")
    with pytest.raises(ConfigError, match="as a Parquet file"):
        fuzz(abs, "bad.parquet")
