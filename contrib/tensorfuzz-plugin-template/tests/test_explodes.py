import numpy as np
import pytest

from tensorfuzz import ConfigError, fuzz
from tensorfuzz.testing import check_plugin


def search(**options):
    return fuzz(
        lambda x: {"logits": 10 * x},
        np.zeros((1, 4)),
        inputs={"x": {"range": (0, 1)}},
        objectives={"explodes": options},
        executions=500,
    )


def test_it_keeps_the_rules():
    check_plugin({"use": "explodes", "limit": 5})


def test_it_fails_only_past_the_limit():
    (finding,) = search(limit=9).findings
    assert finding.inputs["x"].max() > 0.9
    assert search(limit=10).clean


def test_an_output_that_is_not_there_is_refused():
    with pytest.raises(ConfigError, match="no output 'scores'"):
        search(output="scores")
