import asyncio
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from support import SEEDS, command, fuzz
from tensorfuzz import ConfigError


class UnprintableError(Exception):
    def __str__(self):
        raise TypeError


@pytest.mark.parametrize("error", [asyncio.CancelledError, GeneratorExit, UnprintableError])
def test_any_exception_is_a_crash(error):
    def model(x):
        if (x > 0.9).any():
            raise error
        return x

    (finding,) = fuzz(model).findings
    assert (finding.objective, finding.cause) == ("crash", error.__name__)


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (lambda x: x @ np.ones((5, 2)), "shape is the likely cause"),
        (lambda x: x << 1, "type is the likely cause"),
        ({"use": "python", "function": lambda x: torch.relu(x)}, "expect a framework's tensors"),
        (lambda x: np.load("weights.npy"), "its own code or its surroundings"),
        (lambda x: np.ones(3)[(x * 100).astype(int)], "too large to be an index"),
        (lambda x: 1 / 0, "Call it yourself on one seed"),
    ],
)
def test_an_error_on_every_seed_gives_what_was_seen_and_what_to_change(model, advice):
    with pytest.raises(ConfigError, match=advice) as caught:
        fuzz(model)
    assert "It was given 'x' as float32 rows of shape (6,)" in str(caught.value)


def test_the_reference_is_named_when_it_is_the_one_that_raises():
    with pytest.raises(ConfigError, match=r"The reference .* set reference\.channels"):
        fuzz(lambda x: x, reference=lambda x: x.reshape(5))


NOISY = """
import atexit, ctypes, os
os.write(1, b"loading")
atexit.register(os.write, 1, b"leaving")

def model(x):
    ctypes.CDLL(None).printf(b"buffered until the exit")
    os.system("echo from a child")
    return x
"""


def test_json_stays_valid_whatever_native_code_prints():
    np.save("seeds.npy", SEEDS)
    Path("model.py").write_text(NOISY)
    done = command("run", "model.py:model", "--seeds", "seeds.npy", "--executions", 50, "--json")
    assert json.loads(done.stdout)["executions"] == 50
    assert all(text in done.stderr for text in ("loading", "leaving", "buffered", "from a child"))
