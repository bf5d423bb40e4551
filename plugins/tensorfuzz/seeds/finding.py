"""Finds the files that a folder or a glob stands for."""

import glob
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path


def find(path: Path, suffixes: Collection[str]) -> tuple[Path, list[Path], list[Path]]:
    """Return the top folder, its files with these suffixes, and the rest."""
    if path.is_file():
        return path.parent, [path], []
    # The folders above a glob may have brackets in their own names.
    root = next(each for each in (path, *path.parents) if each.is_dir())
    pattern = path.relative_to(root).parts
    literal = list(takewhile(lambda part: not glob.has_magic(part), pattern))
    found: list[Path] = []
    if not literal:
        for match in glob.glob(str(Path(*pattern or "*")), root_dir=root, recursive=True):
            inside = glob.glob("**", root_dir=root / match, recursive=True)
            found += [root / match, *(root / match / name for name in inside)]
    # glob leaves out hidden files, among them the "._" twins that macOS makes.
    files = sorted({each for each in found if not each.is_dir()})
    wanted = [each for each in files if each.suffix.lower() in suffixes]
    return root, wanted, [each for each in files if each.suffix.lower() not in suffixes]
