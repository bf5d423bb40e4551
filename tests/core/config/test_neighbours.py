"""A user's file imports the modules that lie beside it, and never those of another folder."""

import importlib
import os
import pickle
import statistics
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorfuzz
from support import OFF, SEEDS, fuzz, seeds_of
from tensorfuzz import ConfigError

HEAD = """
def head(x): return x * {factor}
class Head:
    def __call__(self, x): return x * {factor}
"""
# An instance of parts.Head, as any program that imports `parts` would pickle it.
PICKLED = b"cparts\nHead\n)\x81."
HERE = "import os, sys\nhere = os.path.dirname(__file__)\n"
LAYOUTS = {
    "plain": {"model.py": "from parts import head as f"},
    "lazy": {"model.py": "def f(x):\n import parts\n return parts.head(x)"},
    "by name": {
        "model.py": "from importlib import import_module\n"
        "def f(x): return import_module('parts').head(x)"
    },
    "dunder": {"model.py": "def f(x): return __import__('parts').head(x)"},
    "if it is there": {
        "model.py": "import importlib.util\n"
        "if importlib.util.find_spec('parts'):\n from parts import head as f"
    },
    "through another": {
        "model.py": "from middle import f",
        "middle.py": "def f(x):\n from parts import head\n return head(x)",
    },
    "package": {
        "model.py": "import nets.deep\ndef f(x): return nets.deep.f(x)",
        "nets/__init__.py": "",
        "nets/deep.py": "def f(x):\n from .last import head\n return head(x)",
        "nets/last.py": HEAD,
    },
    "relative name": {
        "model.py": "import importlib\n"
        "def f(x): return importlib.import_module('.last', 'nets').head(x)",
        "nets/__init__.py": "",
        "nets/last.py": HEAD,
    },
    "bare folder": {
        "model.py": "def f(x):\n from nets.deep import last\n return last.head(x)",
        "nets/deep/last.py": HEAD,
    },
    "own path": {
        "model.py": HERE + "sys.path.insert(0, here + '/src')\nfrom inner import head as f",
        "src/inner.py": HEAD,
    },
    "own path, last": {
        "model.py": HERE + "sys.path.append(here + '/src')\n"
        "def f(x):\n import inner\n return inner.head(x)",
        "src/inner.py": HEAD,
    },
    "pickle": {"model.py": f"import pickle\nf = pickle.loads({PICKLED!r})"},
    "lazy pickle": {
        "model.py": f"import io, joblib\ndef f(x): return joblib.load(io.BytesIO({PICKLED!r}))(x)"
    },
    "like a library": {"model.py": "from statistics import head as f", "statistics.py": HEAD},
}


def write(folder, files, factor=1):
    for name, source in ({"parts.py": HEAD} | files).items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(source.replace("{factor}", str(factor)))
    return f"{folder}/model.py:f"


def factors(model, **settings):
    """What the model, and then the reference, multiply the seeds by."""
    context, _ = seeds_of(SEEDS, model, **settings)
    outputs = filter(None, (context.seed_outputs, context.seed_reference))
    return [round(float((each["output"] / SEEDS).mean())) for each in outputs]


@pytest.fixture
def callers_parts(monkeypatch):
    write(".", {}, 7)
    os.utime("parts.py", (0, 0))
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("parts")
    del sys.modules["parts"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_models_each_get_their_own(layout):
    new, old = write("new", LAYOUTS[layout], 2), write("old", LAYOUTS[layout], 3)
    path = list(sys.path)
    assert factors(new, reference=old) == [2, 3]
    assert sys.path == path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_is_seen_by_the_next_run(layout):
    assert [factors(write("code", LAYOUTS[layout], n)) for n in (2, 3)] == [[2], [3]]


@pytest.mark.parametrize("layout", ["plain", "lazy", "by name", "pickle", "lazy pickle"])
def test_the_callers_module_of_that_name_is_neither_used_nor_displaced(layout, callers_parts):
    assert factors(write("code", LAYOUTS[layout], 2)) == [2]
    assert importlib.import_module("parts") is callers_parts
    assert pickle.loads(PICKLED)(1) == 7


def test_the_callers_own_import_is_shared_until_it_is_edited(callers_parts):
    Path("model.py").write_text("from parts import head as f")
    callers_parts.head = lambda x: x * 5
    assert factors("model.py:f") == [5]
    write(".", {}, 2)
    assert factors("model.py:f") == [2]


def test_a_missing_neighbour_is_not_taken_from_the_other_model():
    new, old = write("new", LAYOUTS["plain"]), write("old", LAYOUTS["plain"])
    Path("old/parts.py").unlink()
    with pytest.raises(ConfigError, match="No module named 'parts'"):
        fuzz(new, reference=old)


def test_libraries_keep_the_module_that_a_neighbour_is_named_like(monkeypatch):
    Path("elsewhere").mkdir()
    Path("elsewhere/averaging.py").write_text("from statistics import mean")
    monkeypatch.syspath_prepend("elsewhere")
    source = "import averaging\ndef head(x): return x * averaging.mean([1, 3])"
    assert factors(write("code", LAYOUTS["like a library"] | {"statistics.py": source})) == [2]
    assert sys.modules["statistics"] is statistics


def test_a_library_is_meant_by_its_namesake_by_a_package_and_beside_a_folder_of_data():
    source = "import numpy\ndef f(x): return numpy.multiply(x, 2)"
    write("a", {"numpy.py": source})
    assert factors("a/numpy.py:f") == [2]
    assert factors(write("b", {"model.py": source, "numpy.py": "", "__init__.py": ""})) == [2]
    assert factors(write("c", {"model.py": source, "numpy/notes.py": ""})) == [2]


def test_two_files_in_a_folder_share_their_neighbours():
    files = {
        "model.py": "import state\nstate.factor = 4\ndef f(x): return x * 2",
        "other.py": "import state\ndef f(x): return x * state.factor",
        "state.py": "factor = 1",
    }
    assert factors(write("code", files), reference="code/other.py:f") == [2, 4]


def test_a_pickled_model_finds_its_class_beside_the_runs_own_files_unless_two_have_it():
    source = """
from sklearn.base import BaseEstimator, RegressorMixin
class Head(RegressorMixin, BaseEstimator):
    def __sklearn_is_fitted__(self): return True
    def fit(self, x, y): return self
    def predict(self, x): return x * {factor}
"""
    models = []
    for folder, factor in (("new", 2), ("old", 3)):
        write(folder, {"parts.py": source, "steps.py": "def same(x): return x"}, factor)
        Path(folder, "m.pkl").write_bytes(PICKLED)
        steps = f"{folder}/steps.py:same"
        models.append({"path": f"{folder}/m.pkl", "allow_code": True, "preprocess": steps})
    assert [factors(each) for each in models] == [[2], [3]]
    with pytest.raises(ConfigError, match="each have a module 'parts'"):
        fuzz(models[0], reference=models[1])


FRAMEWORKS = {
    "torch.compile": {
        "model.py": "import torch, parts\n@torch.compile(backend='eager', fullgraph=True)\n"
        "def g(x): return parts.head(x)\ndef f(x): return g(torch.as_tensor(x)).numpy()"
    },
    "torch.compile, lazy": {
        "model.py": "import torch\n@torch.compile(backend='eager', fullgraph=True)\n"
        "def g(x):\n from parts import head\n return head(x)\n"
        "def f(x): return g(torch.as_tensor(x)).numpy()"
    },
    "tf.function": {
        "model.py": "import importlib, tensorflow as tf\n@tf.function\n"
        "def f(x):\n import parts\n"
        " return parts.head(x) + importlib.import_module('parts').head(0.0)"
    },
    "keras": {
        "parts.py": "import keras\n@keras.saving.register_keras_serializable('neighbours')\n"
        "class Head(keras.Layer):\n def call(self, x): return x * {factor}",
        "model.py": HERE + "import keras, parts\n"
        "keras.Sequential([keras.Input([6]), parts.Head(name='output')]).save(here + '/m.keras')\n"
        "f = keras.saving.load_model(here + '/m.keras')",
    },
    "torch": {
        "parts.py": "import torch\n"
        "class Head(torch.nn.Module):\n def forward(self, x): return x * {factor}",
        "model.py": "import io, torch, parts\n"
        f"import pickle\nsaved = pickle.loads({PICKLED!r})\nsaved.__init__()\n"
        "torch.save(saved, file := io.BytesIO())\nfile.seek(0)\n"
        "f = torch.load(file, weights_only=False)\nassert type(f) is parts.Head",
    },
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_frameworks_load_and_trace_the_right_neighbour(framework):
    new, old = write("new", FRAMEWORKS[framework], 2), write("old", FRAMEWORKS[framework], 3)
    assert factors(new, reference=old) == [2, 3]


def test_a_neighbours_rare_branch_is_found_and_its_fix_is_replayed():
    source = """
import numpy as np
def head(x):
    return np.where(abs(x[:, 0] - 0.8125) < 1e-5, {factor}, x[:, 0])
"""
    files = {"model.py": "import parts\ndef f(x): return parts.head(x)", "parts.py": source}
    result = fuzz(write("code", files, "np.nan"), executions=3000, max_findings=1, run_dir="run")
    assert np.isclose(result.findings[0].inputs["x"][0], 0.8125, atol=1e-5)
    assert any("parts.py:4" in str(each) for each in result.decisions)
    write("code", files, "0.8125")
    assert not tensorfuzz.replay("run", reporters={"console": OFF}).findings
