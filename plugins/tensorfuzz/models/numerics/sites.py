"""Where an operation stands in the model, and in the user's source."""

import linecache
import sysconfig
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import dropwhile, islice, pairwise
from pathlib import Path
from typing import NamedTuple

_OURS = str(Path(__file__).parents[1])
_FRAMEWORKS = {"tensorflow", "keras", "tf_keras", "torch", "numpy", "optree"}
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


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
    place: str
    """Names the operation, the same way on every run. Findings are grouped by it."""
    title: str
    """What to call it, without the line."""
    line: Line | None = None
    backward: bool = False


def _is_ours(file: str) -> bool:
    return file.startswith(_OURS)


def users_line(stack: Iterable[Line]) -> Line | None:
    """Return the innermost line that lies between our call of the model and the framework."""
    for line in stack:
        if _is_ours(line.file):
            break
        if not _is_library(line.file):
            return line
    return None


def _is_library(file: str) -> bool:
    parts = Path(file).parts
    for folder, package in pairwise(parts):
        if folder in _PACKAGE_FOLDERS:
            return package in _FRAMEWORKS
    generated = file.startswith(("<frozen", "<eval_with_key")) or "__autograph_generated" in file
    return generated or file.startswith(sysconfig.get_path("stdlib"))


def _running_line() -> tuple[Line | None, int | None]:
    """Return the user's line that is running now, and the column of the call in it."""
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    frames = list(dropwhile(lambda frame: _is_ours(frame.f_code.co_filename), frames))
    lines = [Line(frame.f_code.co_filename, frame.f_lineno or 0) for frame in frames]
    if (line := users_line(lines)) is None:
        return None, None
    frame = frames[lines.index(line)]
    # The end of the call, since those of a chain such as x.log().log() all start together.
    return line, next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))[3]


def running_site(operation: str, layer: str | None = None) -> Site:
    line, column = _running_line()
    if layer or line is None:
        title = f"{operation} in the layer {layer}" if layer else operation
        return Site(place=title, title=title, line=line)
    return Site(place=f"{operation} at {line}:{column}", title=operation, line=line)
