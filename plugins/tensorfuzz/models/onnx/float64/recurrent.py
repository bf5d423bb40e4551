"""LSTM, GRU and RNN. ONNX Runtime lists float64 kernels for the first two, which only raise."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorfuzz import Array

OPERATORS = ("LSTM", "GRU", "RNN")
_ACTIVATIONS: dict[bytes, Callable[[Array], Array]] = {
    b"sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    b"tanh": np.tanh,
    b"relu": lambda x: np.maximum(x, 0),
}


class _Direction(NamedTuple):
    number: int
    matrix: Array
    """The one that the state is multiplied by."""
    bias: Array
    activations: Sequence[Callable[[Array], Array]]


def is_plain(options: dict[str, Any]) -> bool:
    known = all(each.lower() in _ACTIVATIONS for each in options.get("activations", ()))
    return known and not any(map(options.get, ("clip", "input_forget", "layout")))


def rnn(options: dict[str, Any], *arguments: Any) -> tuple[Array, ...]:
    def cell(own: _Direction, given: Array, h: Array) -> list[Array]:
        return [own.activations[0](given + h @ own.matrix + own.bias)]

    return _unrolled(cell, options, [b"tanh"], 1, arguments)


def gru(options: dict[str, Any], *arguments: Any) -> tuple[Array, ...]:
    def cell(own: _Direction, given: Array, h: Array) -> list[Array]:
        (gate, squash), last = own.activations, 2 * h.shape[1]
        held = h @ own.matrix + own.bias
        update, reset = np.split(gate(given[:, :last] + held[:, :last]), 2, axis=1)
        if options.get("linear_before_reset"):
            kept = reset * held[:, last:]
        else:
            kept = (reset * h) @ own.matrix[:, last:] + own.bias[last:]
        return [(1 - update) * squash(given[:, last:] + kept) + update * h]

    return _unrolled(cell, options, [b"sigmoid", b"tanh"], 1, arguments)


def lstm(options: dict[str, Any], *arguments: Any) -> tuple[Array, ...]:
    peepholes = [*arguments, *[None] * 8][7]

    def cell(own: _Direction, given: Array, h: Array, c: Array) -> list[Array]:
        gate, squash, last = own.activations
        into, out, forget, new = np.split(given + h @ own.matrix + own.bias, 4, axis=1)
        peeps = [0, 0, 0] if peepholes is None else np.split(peepholes[own.number], 3)
        c = gate(forget + peeps[2] * c) * c + gate(into + peeps[0] * c) * squash(new)
        return [gate(out + peeps[1] * c) * last(c), c]

    return _unrolled(cell, options, [b"sigmoid", b"tanh", b"tanh"], 2, arguments)


def _unrolled(
    cell: Callable[..., list[Array]],
    options: dict[str, Any],
    usual: list[bytes],
    state_count: int,
    arguments: Sequence[Any],
) -> tuple[Array, ...]:
    """Return every hidden state, and the last of each kind of state."""
    x, weights, matrices, *optional = arguments
    biases, lengths, *initial = [*optional, *[None] * 4][: 2 + state_count]
    shape = len(weights), x.shape[1], matrices.shape[2]
    states = [np.zeros(shape) if each is None else each.copy() for each in initial]
    lengths = np.full(x.shape[1], len(x)) if lengths is None else lengths
    biases = np.zeros((len(weights), 2 * weights.shape[1])) if biases is None else biases
    functions = [_ACTIVATIONS[each.lower()] for each in options.get("activations", usual * 2)]
    every = np.zeros((len(x), *shape))
    for number, (weight, matrix, bias) in enumerate(zip(weights, matrices, biases, strict=True)):
        first, second = np.split(bias, 2)
        own = _Direction(number, matrix.T, second, functions[number * len(usual) :][: len(usual)])
        given, is_reversed = x @ weight.T + first, number or options.get("direction") == b"reverse"
        for time in range(len(x))[:: -1 if is_reversed else 1]:
            live = time < lengths
            made = cell(own, given[time], *(each[number] for each in states))
            for state, new in zip(states, made, strict=True):
                state[number, live] = new[live]
            every[time, number, live] = made[0][live]
    return every, *(np.where(lengths[:, None] > 0, each, 0) for each in states)
