"""What a benchmark case is: a buggy function, its repair, a range and some seeds."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

Computation = Callable[[tf.Tensor, bool], list[tf.Tensor]]


@dataclass(frozen=True)
class Case:
    buggy: Any
    """A `tf.function`, or the options of the `torch` back end. So is `fixed`."""
    fixed: Any
    low: float
    high: float
    seeds: np.ndarray


def compile_pair(
    compute: Computation, shape: tuple[int, ...], with_gradient: bool = False
) -> tuple[Any, Any]:
    """Return the buggy and the repaired `tf.function`, each giving one flat row of values."""

    def compiled(repaired: bool) -> Any:
        def run(x: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                if with_gradient:
                    tape.watch(x)
                parts = compute(x, repaired)
            if with_gradient:
                parts.append(tape.gradient(parts[0], x))
            return tf.concat([tf.reshape(part, (tf.shape(x)[0], -1)) for part in parts], axis=1)

        signature = [tf.TensorSpec((None, *shape), tf.float32)]
        return tf.function(run, input_signature=signature, autograph=False)

    return compiled(False), compiled(True)


@cache
def load_cases(folder: Path) -> dict[str, Case]:
    """Load every file in a folder: one case as module globals, or several in `CASES`."""
    cases: dict[str, Case] = {}
    for path in sorted(folder.glob("*.py")):
        names = runpy.run_path(str(path))
        if "CASES" in names:
            cases |= names["CASES"]
        else:
            limits = names["LOW"], names["HIGH"]
            cases[path.stem] = Case(names["buggy"], names["fixed"], *limits, names["seeds"]())
    return cases
