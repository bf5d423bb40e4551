"""What a line of the sweep is made of. Nothing here, or in the lines, uses TensorFuzz."""

import importlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

LIBRARIES = ("torch", "distributions", "torchmetrics", "kornia", "monai", "keras", "jax")
LABEL = "target"
"""Neither tool checks the gradient of the argument that has this name."""
Row = dict[str, np.ndarray]


@dataclass(frozen=True)
class Space:
    """An argument's valid values: a range, or one of the domains."""

    range: tuple[float, float] | None = None
    domain: str | None = None
    shape: tuple[int, ...] = (2,)
    is_binary: bool = False

    def __call__(self, *shape: int) -> "Space":
        return replace(self, shape=shape)


REAL, SMALL = Space((-100, 100)), Space((-10, 10))
POSITIVE, NONNEGATIVE = Space((0.01, 100)), Space((0, 100))
PROBABILITY, COSINE, ANGLE = Space((0, 1)), Space((-1, 1)), Space((-3.1415927, 3.1415927))
BINARY = Space((0, 1), is_binary=True)
SIMPLEX, ONE_HOT = Space(domain="simplex", shape=(2, 3)), Space(domain="one_hot", shape=(2, 3))
QUATERNION, ROTATION = Space(domain="unit", shape=(1, 4)), Space(domain="rotation", shape=(1, 3, 3))
COVARIANCE = Space(domain="positive_definite", shape=(3, 3))
BOXES = Space((0, 100), domain="boxes", shape=(2, 4))
RGB, GREY = PROBABILITY(1, 3, 2, 2), PROBABILITY(1, 1, 5, 5)


@dataclass(frozen=True)
class Line:
    function: Callable[..., Any]
    spaces: dict[str, Space]
    has_gradient: bool
    name: str = ""

    @property
    def takes_batches(self) -> bool:
        """Every distribution takes any leading axes, and keeps their elements apart."""
        return self.name.startswith("distributions")

    @property
    def is_jax(self) -> bool:
        return self.name.startswith("jax")


def line(function: Callable[..., Any], **spaces: Space) -> Line:
    """A function whose value and gradient are checked. It is given its arguments in this order."""
    return Line(function, spaces, has_gradient=True)


def value(function: Callable[..., Any], **spaces: Space) -> Line:
    """Likewise, for one that is not meant to be differentiated."""
    return Line(function, spaces, has_gradient=False)


def lines(libraries: tuple[str, ...] = LIBRARIES) -> Iterator[Line]:
    os.environ["KERAS_BACKEND"] = "torch"
    for library in libraries:
        for name, each in importlib.import_module(f"sweep_cases.in_{library}").LINES.items():
            yield replace(each, name=f"{library}: {name}")
