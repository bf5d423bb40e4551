"""Finds the TensorFlow operations that made a NaN or infinity, in a graph or in eager code."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from tensorfuzz import Arrays
from tensorfuzz.models.numerics.operations import find
from tensorfuzz.models.numerics.origin import Origin
from tensorfuzz.models.numerics.provenance import (
    Forward,
    Marks,
    Provenance,
    Value,
    is_finite,
    spread,
)
from tensorfuzz.models.numerics.sites import (
    Line,
    Site,
    framework_line,
    own_line,
    running_site,
    users_line,
)
from tensorfuzz.models.tensorflow.derivatives import BACKWARD, differentiated
from tensorfuzz.models.tensorflow.interpreter import Held, Interpreter
from tensorfuzz.models.tensorflow.program import Program, Tensors, to_tensor
from tensorfuzz.models.tensorflow.replay import GraphCopy

_READS = ("ReadVariableOp", "_EagerConst")
# Keras numbers these as a process makes more models, and a finding's id must not follow that.
_UNNAMED_MODEL = re.compile(r"(?<![^/])(functional|sequential)(_\d+)*/")
_CALLED_FUNCTION = re.compile(r"__inference_(.*)_\d+")


def is_limited(op_type: str) -> bool:
    return find("tensorflow", op_type).limited


class GraphCauses:
    def __init__(self, program: Program, optimize: bool) -> None:
        self._program, self._optimize = program, optimize
        self._interpreter = Interpreter(program)

    def find(self, inputs: Arrays, wanted: Collection[str]) -> dict[str, str]:
        provenance, specs = Provenance(), self._program.specs
        limited: dict[Any, tuple[str, Sequence[Held]]] = {}

        def watch(op: Any, path: str, given: Sequence[Held], results: Sequence[Any]) -> list[Marks]:
            if is_limited(op.type):
                limited[op] = path, given
            source = partial(forward, op) if BACKWARD.search(path) else None
            return _marks(provenance, op.type, partial(site, op, path), given, results, source)

        def site(op: Any, path: str) -> Site:
            return site_of(op, path, differentiated(op, limited))

        def forward(op: Any) -> Forward | None:
            if (source := differentiated(op, limited)) is None:
                return None
            arguments = [_value(each).array for each in limited[source][1]]
            return Forward(source.type, find("tensorflow", source.type), arguments)

        tensors = {name: to_tensor(inputs[name], spec.dtype) for name, spec in specs.items()}
        outputs = self._interpreter.run(tensors, watch)
        causes = provenance.causes({name: _value(each) for name, each in outputs.items()}, wanted)
        if causes or not (self._optimize and limited):
            return causes
        return self._made_by_optimiser(inputs, limited)

    def _made_by_optimiser(
        self, inputs: Arrays, limited: dict[Any, tuple[str, Sequence[Held]]]
    ) -> dict[str, str]:
        """Find the first operation that fails only once the graph has been rewritten."""
        program, originals = self._fetching_limited
        written = program(inputs) if originals else {}
        for key, result in program(inputs, optimize=True).items() if originals else ():
            if not is_finite(result) and is_finite(written[key]):
                path, given = limited[op := originals[int(key)]]
                at = np.unravel_index(np.isfinite(result).argmin(), result.shape)
                shown = [np.broadcast_to(_value(each).array, result.shape)[at] for each in given]
                site = site_of(op, path)
                return {site.place: str(Origin(site, result[at], shown, "rewritten"))}
        return {}

    @cached_property
    def _fetching_limited(self) -> tuple[Program, list[Any]]:
        originals: list[Any] = []

        def fetch(inputs: Tensors) -> Tensors:
            operations = GraphCopy(self._program, inputs, side_effects=False).operations
            pairs = [pair for pair in operations if is_limited(pair[0].type)]
            originals[:] = [original for original, _ in pairs]
            return {str(number): copy.outputs[0] for number, (_, copy) in enumerate(pairs)}

        return Program(fetch, self._program.specs), originals


class EagerWatcher:
    def __init__(self, provenance: Provenance) -> None:
        self._provenance = provenance
        self._held: dict[int, Held] = {}
        self.saw_any = False

    def __enter__(self) -> None:
        op_callbacks.add_op_callback(self._watch)

    def __exit__(self, *error: object) -> None:
        op_callbacks.remove_op_callback(self._watch)

    def _watch(
        self, kind: Any, inputs: Any, attrs: Any, outputs: Any, *_: Any, **rest: Any
    ) -> None:
        if rest.get("graph") is not None:
            return
        self.saw_any, kind = True, _CALLED_FUNCTION.sub(r"\1()", tf.compat.as_str(kind))
        given = [self._held.get(id(each), Held(each)) for each in tf.nest.flatten(inputs)]
        marks = _marks(self._provenance, kind, partial(running_site, kind), given, outputs)
        self._held.update((id(o), Held(o, m)) for o, m in zip(outputs, marks, strict=True) if m)


def _marks(
    provenance: Provenance,
    kind: str,
    site: Callable[[], Site],
    given: Sequence[Held],
    results: Sequence[Any],
    forward: Callable[[], Forward | None] | None = None,
) -> list[Marks]:
    def of(result: Any) -> Marks:
        if result.dtype == tf.variant:  # A loop's list of tensors.
            return spread(each.label for each in given if each.label)
        array = _value(Held(result)).array
        if kind in _READS or is_finite(array):
            return {}
        if lists := [g.label for g in given if g.label and g.tensor.dtype == tf.variant]:
            return spread(lists)
        arguments = list(map(_value, given))
        return provenance.step(find("tensorflow", kind), site(), arguments, array, forward)

    return list(map(of, results))


def _value(held: Held) -> Value:
    tensor = held.tensor
    if tf.is_tensor(tensor) and not (tensor.dtype.is_floating or tensor.dtype.is_complex):
        return Value(np.zeros((), int))
    array = np.asarray(tensor)
    upcast = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    return Value(upcast, held.label or {})


def short_path(path: str) -> str:
    return _UNNAMED_MODEL.sub("", path)


def site_of(op: Any, path: str, forward: Any = None) -> Site:
    """A gradient takes the lines of its `forward` operation, since nobody wrote its own."""
    path = short_path(path)
    backward, tells = bool(BACKWARD.search(path)), op.type in path.rpartition("/")[2]
    stack = reversed((forward or op).traceback or ())
    lines = [Line(frame.filename, frame.lineno) for frame in stack]
    line, own = users_line(lines), own_line(lines)
    return Site(
        operation=op.type,
        node=path,
        line=line,
        caller=None if own == line else own,
        framework_line=framework_line(lines),
        backward=backward,
        path_tells=tells,
    )
