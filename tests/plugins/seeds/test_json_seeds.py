from pathlib import Path

import numpy as np
import pytest

from support import seeds_of, taking
from tensorfuzz import ConfigError


def read(lines, model=None):
    Path("rows.jsonl").write_text("\n".join(lines))
    return {name: each.tolist() for name, each in seeds_of("rows.jsonl", model)[0].seeds.items()}


def test_true_and_false_are_one_and_zero():
    assert read(["[34.5, true, false]", "[51, false, true]"]) == {"x": [[34.5, 1, 0], [51, 0, 1]]}


def test_an_id_is_fed_only_to_a_model_that_names_it():
    lines = ['{"id": 1, "prompt": "hello"}', '{"id": 2, "prompt": "world"}']
    assert read(lines, lambda texts: np.strings.str_len(texts)) == {"prompt": ["hello", "world"]}
    assert read(lines, lambda id, prompt: id / 2)["id"] == [1, 2]
    with pytest.raises(ConfigError, match=r"'prompt' .* do not fit the model's int64"):
        read(lines, taking(None, "int64"))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["[34, True]"], "at 'True]'. JSON writes true and false in small letters"),
        (['[34, "TRUE"]'], 'On line 1 of rows.jsonl, there is "TRUE"'),
        (["[1, 2]", "[3, null]"], "On line 2 of rows.jsonl, there is nothing"),
        (['{"a": 1}', *['{"a": 2, "b": 3}'] * 2], "On line 1 .* nothing for 'b'"),
        ([], "rows.jsonl has no lines"),
    ],
)
def test_a_faulty_line_is_named(lines, message):
    with pytest.raises(ConfigError, match=message):
        read(lines)
