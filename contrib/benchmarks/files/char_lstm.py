"""A two-layer character LSTM trained on Tiny Shakespeare, as a plain function to fuzz."""

from collections.abc import Sequence
from pathlib import Path
from string import ascii_letters

import numpy as np

LENGTH = 40

_weights = dict(np.load(Path(__file__).with_suffix(".npz")))
ALPHABET = "".join(_weights["alphabet"])
_ids = {char: index for index, char in enumerate(ALPHABET)}
# One draw of Gumbel noise for every call, so that sampling is a function of the prompt alone.
_noise = np.random.default_rng(0).gumbel(size=(LENGTH, len(ALPHABET))).astype(np.float32)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def _advance(ids: np.ndarray, state: np.ndarray) -> np.ndarray:
    x, parts = _weights["embedding"][ids], []
    for layer, (hidden, cell) in enumerate((state[:2], state[2:]), start=1):
        gates = x @ _weights[f"kernel{layer}"] + hidden @ _weights[f"recurrent{layer}"]
        write, keep, value, show = np.split(gates + _weights[f"bias{layer}"], 4, axis=1)
        cell = _sigmoid(keep) * cell + _sigmoid(write) * np.tanh(value)
        x = _sigmoid(show) * np.tanh(cell)
        parts += [x, cell]
    return np.stack(parts)


def generate(prompt: Sequence[str]) -> dict[str, np.ndarray]:
    """Return each prompt's continuation and the top layer's hidden state after the prompt."""
    encoded = [[_ids[char] for char in str(row)] for row in prompt]
    width = max(map(len, encoded))
    padded = np.array([[-1] * (width - len(row)) + row for row in encoded], dtype=np.int64)
    state = np.zeros((4, len(encoded), 128), np.float32)
    for ids in padded.T:
        state = np.where((ids >= 0)[:, None], _advance(ids, state), state)
    primed, columns = state[2], []
    for noise in _noise:
        logits = state[2] @ _weights["output"] + _weights["output_bias"]
        columns.append(np.argmax(logits / 0.8 + noise, axis=1))
        state = _advance(columns[-1], state)
    text = ["".join(row) for row in _weights["alphabet"][np.stack(columns, axis=1)]]
    # Letters at either end may be part of a longer word, so they are dropped.
    return {"text": np.array([row.strip(ascii_letters) for row in text]), "state": primed}
