"""Where an operation stands in the model, and in the user's source."""

import linecache
import re
import sysconfig
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import dropwhile, islice, pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

_OURS = str(Path(__file__).parents[1])
# These stand between a model and its framework, as a library would.
_GO_BETWEEN = (str(Path(_OURS, "torch", "keeping.py")), str(Path(_OURS, "numerics", "probe.py")))
_FRAMEWORKS = {"tensorflow", "keras", "tf_keras", "torch", "numpy", "optree", "jax", "flax"}
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
# The parts of the frameworks that hold formulas of their own. The rest only passes calls along.
_FORMULAS = re.compile(
    r"/torch/(distributions/|signal/|masked/|(nn/)?functional\.py|nn/modules/(?!module|container))"
    r"|/keras/src/(losses|metrics|activations|layers/\w+|backend/\w+/(nn|image|linalg)\.py)"
    r"|/tensorflow/python/ops/(nn_impl\.py|losses/|image_ops_impl\.py|signal/)"
    r"|/jax/_src/(scipy/|nn/|third_party/|image/|numpy/linalg\.py)"
    r"|/flax/(linen|nnx/nn)/(?!module|transforms)"
)


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.number}"

    @property
    def code(self) -> str:
        linecache.checkcache(self.file)
        return linecache.getline(self.file, self.number).strip()


@dataclass(frozen=True, kw_only=True)
class Site:
    operation: str
    node: str | None = None
    """Its path in a graph."""
    layer: str | None = None
    line: Line | None = None
    column: int | None = None
    within: str | None = None
    """The path of the innermost layer, whoever wrote it."""
    caller: Line | None = None
    """The user's own line, if `line` is in an installed package."""
    framework_line: Line | None = None
    """The line of a formula in the framework itself, such as a loss or a distribution."""
    backward: bool = False
    path_tells: bool = False
    """The path ends in the operation's name, which then need not be repeated."""

    @property
    def title(self) -> str:
        """What to call it, without the line."""
        if not self.within or self.layer:
            return self._label
        if self.node:
            return f"{self.operation} in the layer {self.within} ({self.node})"
        return f"{self._label} in the layer {self.within}"

    @property
    def _label(self) -> str:
        if self.node:
            return self.node if self.path_tells else f"{self.node} ({self.operation})"
        layer = f" in the layer {self.layer}" if self.layer else ""
        return ("the gradient of " if self.backward else "") + self.operation + layer

    @property
    def place(self) -> str:
        """Findings are grouped by this, so it is the same on every run and in every release."""
        is_named = self.node or self.layer or self.line is None
        return self._label if is_named else f"{self._label} at {self.line}:{self.column}"


def _is_ours(file: str) -> bool:
    return file.startswith(_OURS) and file not in _GO_BETWEEN


def users_line(stack: Iterable[Line]) -> Line | None:
    """Return the innermost line that lies between our call of the model and the framework."""
    for line in stack:
        if _is_ours(line.file):
            break
        if not _is_library(line.file):
            return line
    return None


def own_line(stack: Iterable[Line]) -> Line | None:
    """Likewise, but in no installed package at all."""
    return users_line(n for n in stack if _is_ours(n.file) or not _is_installed(n.file))


def framework_line(stack: Iterable[Line]) -> Line | None:
    """Return the innermost line of a framework's own formulas that the user's line has led to."""
    inner = takewhile(lambda line: _is_library(line.file), stack)
    return next((line for line in inner if _has_formulas(line.file)), None)


@cache
def _has_formulas(file: str) -> bool:
    return bool(_FORMULAS.search(Path(file).as_posix()))


@cache
def _is_installed(file: str) -> bool:
    return bool(set(Path(file).parts) & set(_PACKAGE_FOLDERS))


@cache
def _is_library(file: str) -> bool:
    parts = Path(file).parts
    for folder, package in pairwise(parts):
        if folder in _PACKAGE_FOLDERS:
            return package in _FRAMEWORKS
    generated = file.startswith(("<frozen", "<eval_with_key")) or "__autograph_generated" in file
    return generated or file in _GO_BETWEEN or file.startswith(sysconfig.get_path("stdlib"))


def running_site(
    operation: str, layer: str | None = None, paths: Mapping[int, str] | None = None
) -> Site:
    """Return the site of an operation that eager code is running. `paths` names layers by id."""
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    frames = list(dropwhile(lambda frame: _is_ours(frame.f_code.co_filename), frames))
    lines = [Line(frame.f_code.co_filename, frame.f_lineno or 0) for frame in frames]
    layers = (id(each.f_locals.get("self")) for each in frames if each.f_code.co_name == "forward")
    within = next(filter(None, map(paths.get, layers)), None) if paths else None
    site = Site(
        operation=operation, layer=layer, within=within, framework_line=framework_line(lines)
    )
    if (line := users_line(lines)) is None:
        return site
    caller = own_line(lines) if _is_installed(line.file) else None
    frame = frames[lines.index(line)]
    # The end of the call, since those of a chain such as x.log().log() all start together.
    column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))[3]
    return replace(site, line=line, column=column, caller=caller)
