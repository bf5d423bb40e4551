"""What a benchmark case is: a buggy function, its repair, a range and some seeds."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

Computation = Callable[[tf.Tensor, bool], list[tf.Tensor]]


@dataclass(frozen=True)
class Case:
    buggy: Any
    """A function, or a PyTorch model's table. So is `fixed`."""
    fixed: Any
    low: float
    high: float
    seeds: np.ndarray

    def settings(self, fixed: bool) -> dict[str, Any]:
        limits = {"*": {"range": (self.low, self.high)}}
        return {"model": self.fixed if fixed else self.buggy, "seeds": self.seeds, "inputs": limits}

    def as_array_function(self, fixed: bool) -> Callable[[np.ndarray], np.ndarray]:
        if not isinstance(model := self.fixed if fixed else self.buggy, dict):
            return lambda x: np.asarray(model(x))
        from porting import on_arrays  # The TensorFlow cases run without PyTorch.

        return on_arrays(model)

    def check(self, fixed: bool) -> Callable[[dict[str, np.ndarray]], bool]:
        """Return what tells whether a row fails, for the tools that are handed no model."""
        function = self.as_array_function(fixed)
        return lambda row: not np.isfinite(function(row["x"][None])).all()


@dataclass(frozen=True)
class Fault:
    """A file with `settings(fixed)`, the keywords of `fuzz()`, and `fails(row, fixed)`."""

    names: dict[str, Any]

    def settings(self, fixed: bool) -> dict[str, Any]:
        return dict(self.names["settings"](fixed))

    def check(self, fixed: bool) -> Callable[[dict[str, np.ndarray]], bool]:
        return partial(self.names["fails"], fixed=fixed)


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
def load_cases(path: Path) -> dict[str, Case | Fault]:
    """A file holds one case as its globals, several in `CASES`, or a fault."""
    if path.is_dir():
        return {n: c for file in sorted(path.glob("*.py")) for n, c in load_cases(file).items()}
    names = runpy.run_path(str(path))
    if "CASES" in names:
        return dict(names["CASES"])
    if "settings" in names:
        return {path.stem: Fault(names)}
    limits = names["LOW"], names["HIGH"]
    return {path.stem: Case(names["buggy"], names["fixed"], *limits, names["seeds"]())}
