import numpy as np
import pytest

from tensorfuzz import ConfigError, ModelInfo, Plugin, fuzz, hookimpl, load_corpus
from tensorfuzz.testing import check_plugin

CRITERIA = ["neuron", "k-multisection", "boundary"]


class Mirror(Plugin):
    """Its hidden layer is its input."""

    @hookimpl
    def describe(self):
        return ModelInfo(layers=("hidden",))

    @hookimpl
    def predict(self, inputs, layers):
        return {**dict.fromkeys(layers, inputs["x"]), "output": inputs["x"]}


def admitted(coverage, seeds, rows, folder):
    """Return the positions of the rows that add coverage to that of the seeds."""
    rows = np.array(rows, float)
    fuzz(
        Mirror(),
        {"x": np.array(seeds, float)},
        inputs={"x": {"range": (-9, 9)}},
        search="paper",
        coverage=coverage,
        index="cells",
        mutators={"noise": {"enabled": False}, "given": lambda: {"x": rows}},
        executions=len(seeds) + len(rows),
        run_dir=folder,
    )
    return [rows.tolist().index(row) for row in load_corpus(folder)["x"][len(seeds) :].tolist()]


@pytest.mark.parametrize("name", CRITERIA)
def test_they_keep_the_rules(name):
    check_plugin(name, index="cells")
    check_plugin("cells", coverage=name)


def test_a_neuron_is_covered_the_first_time_that_it_is_active(tmp_path):
    rows = [[8, 5, 0], [4, 3.1, 0], [0, 1, 0], [-1, -1, 2]]
    assert admitted("neuron", [[1, 0, 0]], rows, tmp_path) == [1, 3]


def test_a_channel_is_one_neuron(tmp_path):
    rows = [[[1, 0], [1, 1.5]], [[0, 3], [2, 0]]]
    assert admitted("neuron", [[[1, 0], [1, 0]]], rows, tmp_path) == [1]


def test_each_section_of_the_seeds_range_is_covered_once(tmp_path):
    rows = [[0.9], [1.5], [1.9], [5], [-1], [2], [3.5]]
    assert admitted({"use": "k-multisection", "k": 4}, [[0], [4]], rows, tmp_path) == [1, 5]


@pytest.mark.parametrize(("upper_only", "expected"), [(False, [1, 3]), (True, [1])])
def test_each_boundary_is_covered_once(upper_only, expected, tmp_path):
    coverage = {"use": "boundary", "upper_only": upper_only}
    assert admitted(coverage, [[0], [4]], [[4], [5], [6], [-1]], tmp_path) == expected


def test_what_cannot_work_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="No hidden layer matches 'conv"):
        admitted({"use": "neuron", "layers": ["conv*"]}, [[0]], [[1]], tmp_path / "a")
    with pytest.raises(ConfigError, match="whole numbers"):
        admitted("outputs", [[0.5]], [[1]], tmp_path / "b")
