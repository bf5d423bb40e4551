"""`--set`, `--dry-run` and the JSON Schema."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from jsonschema import Draft202012Validator
from PIL import Image

from support import ROOT, SEEDS, command, forked_command
from tensorfuzz import load_corpus, load_run

CODE = """
import numpy as np
def model(x): return np.log(x.reshape(len(x), -1) + 0.001)
def echo(x): return x
def halve(x): return x / 2
def high(outputs): return outputs["output"][:, 0] > -0.8
"""
CONFIGS = {
    "numbers": """
        model = {use = "code.py:model", preprocess = "code.py:halve"}
        seeds = "seeds.npy"
        objectives = ["code.py:high"]
        mutators.fill.enabled = false
        inputs.x = {max_change = 0.4, range = [0, 1], project = "code.py:echo"}
    """,
    "paper": 'model = "code.py:model"\nseeds = "seeds.npy"\nsearch = "paper"\nindex.radius = 0.1',
    "random": 'model = "code.py:model"\nseeds = [[0.1, 0.5], [0.2, 0.9]]\nsearch = "random"',
    "text": 'model = "code.py:echo"\nseeds = "seeds.txt"\nobjectives.blacklist.words = "words.txt"',
    "table": 'model = "code.py:model"\nseeds = {path = "seeds.csv", ranges.a = [0, 9]}',
    "image": 'model = "code.py:model"\nseeds = {path = "seed.png", mean = 0, std = 0.5}',
}


@pytest.fixture(autouse=True)
def _project(_work_in_a_scratch_folder):
    Path("job").mkdir()
    files = {
        "code.py": CODE,
        "seeds.txt": "a cat",
        "words.txt": "bat",
        "seeds.csv": "a,b\n1,2\n3,5",
    }
    for name, text in (files | {f"{n}.toml": text for n, text in CONFIGS.items()}).items():
        Path("job", name).write_text(text)
    np.save("job/seeds.npy", SEEDS)
    Image.new("L", (12, 12), 100).save("job/seed.png")


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(command("plugins", "--schema").stdout)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def outcome(folder):
    corpus = {name: rows.tolist() for name, rows in load_corpus(folder).items()}
    return corpus, [finding.id for finding in load_run(folder).findings]


@pytest.mark.parametrize("name", CONFIGS)
def test_a_dry_run_prints_a_config_that_gives_the_same_run(name, validator):
    done = command("run", f"job/{name}.toml", "--executions", 800, "--dry-run")
    assert done.returncode == 0, done.stderr
    assert not Path("runs").exists()
    for text in (CONFIGS[name], done.stdout):
        validator.validate(tomllib.loads(text))
    Path("resolved.toml").write_text(done.stdout)
    command("run", f"job/{name}.toml", "--executions", 800, "--run-dir", "given")
    assert command("run", "resolved.toml", "--run-dir", "resolved").returncode < 2
    assert outcome("resolved") == outcome("given")


@pytest.mark.parametrize(
    "code",
    [
        "import keras; model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])",
        "from sklearn.svm import SVR; model = SVR().fit([[0, 1], [1, 0]], [0, 1])",
    ],
)
def test_a_dry_run_holds_a_model_of_any_library_that_code_makes(code):
    Path("made.py").write_text(code)
    np.save("pairs.npy", np.float32([[0, 1], [1, 0]]))
    flags = ("--seeds", "pairs.npy", "--executions", 50, "--dry-run")
    done = forked_command("run", "made.py:model", *flags)
    Path("resolved.toml").write_text(done.stdout)
    done = command("run", "resolved.toml")
    assert done.returncode == 0, done.stderr


def test_set_overrides_any_key_and_the_dry_run_shows_every_default():
    assignments = [
        "mutators.noise.sigma=0.3",
        "search=walk",
        "model.outputs.renamed=output",
        "inputs.*.range=[0, 2]",
        "sampler.newest = 2",
    ]
    flags = [part for each in assignments for part in ("--set", each)]
    resolved = tomllib.loads(command("run", "job/random.toml", *flags, "--dry-run").stdout)
    assert resolved["mutators"] == {
        "noise": {"use": "noise", "sigma": 0.3},
        **{name: {"enabled": False} for name in ("characters", "resize", "choose", "missing")},
    }
    assert resolved["sampler"] == {"use": "recent", "newest": 2, "mutants": 100}
    assert (resolved["index"], resolved["seconds"]) == ({"use": "blind"}, 60)
    assert resolved["model"]["outputs"] == {"renamed": "output"}
    assert resolved["inputs"] == {"x": {"range": [0, 2]}}


def test_set_adds_to_a_list_of_components():
    done = command(
        "run", "job/numbers.toml", "--set", "objectives.crash.enabled=false", "--dry-run"
    )
    objectives = tomllib.loads(done.stdout)["objectives"]
    assert [name for name, table in objectives.items() if "use" in table] == [
        "nonfinite",
        "batch_dependence",
        "high",
    ]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("seconds", "takes key=value"),
        ("a b=1", "takes key=value"),
        ("search.x=1", "'search' is not a table"),
        ("index.radious=1", "Did you mean 'radius'"),
    ],
)
def test_a_bad_assignment_is_refused(assignment, message):
    done = command("run", "job/paper.toml", "--set", assignment)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    "mistake",
    [
        "secnods = 1",
        'search = "clever"',
        "mutators.noise.sigma = -1",
        "mutators.noise.sgima = 1",
        "objectives.unheard_of = {}",
        'objectives.mine = {use = "repetition", times = "often"}',
        'index = {use = "hnsw", radius = "wide"}',
        'reference = {path = "a.keras", precision = "float8"}',
        "inputs.x.range = [1]",
    ],
)
def test_the_schema_catches_a_mistake(mistake, validator):
    assert not validator.is_valid(tomllib.loads(f'model = "a.keras"\n{mistake}'))


def test_the_schema_takes_every_config_in_the_project(validator):
    files = [*ROOT.glob("contrib/examples/*.toml"), *ROOT.glob("plugins/*/demo/*.toml")]
    assert files
    for file in files:
        validator.validate(tomllib.loads(file.read_text()))
