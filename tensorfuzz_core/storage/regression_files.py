"""Reads regression inputs: from a run, one of its findings, or a file that `export` wrote."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.spec.arrays import as_column, ragged, under
from tensorfuzz_core.spec.errors import ConfigError, summarize
from tensorfuzz_core.storage.files import SHAPES
from tensorfuzz_core.storage.reading import load_run


def read_regressions(paths: Sequence[Path]) -> Regressions:
    if not (found := [each for each in map(_read, paths) if len(each)]):
        return Regressions({}, {})
    first = found[0].inputs  # Their sizes are checked against the seeds' later.
    return Regressions.joined([each.fitted(first, varying=first) for each in found])


def _read(path: Path) -> Regressions:
    if path.is_dir():
        return Regressions.of(load_run(path).findings)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name: as_column(archive[name]) for name in archive.files}
    except (OSError, EOFError, ValueError, TypeError, zipfile.BadZipFile) as error:
        raise ConfigError(
            f"Cannot read the regressions in {path}: {summarize(error)}. They must be a run "
            "directory, one of its findings, or a file from `tensorfuzz export`."
        ) from error
    if inputs := under("inputs", arrays):  # One finding's own file.
        return Regressions.one(inputs, under("seed", arrays), under("mates", arrays))
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) > 1 or () in lengths:
        raise ConfigError(
            f"The arrays in {path} must have one row each for every regression input."
        )
    for name, shapes in under(SHAPES.rstrip("/"), arrays).items():
        pairs = zip(arrays.get(name, ()), shapes, strict=False)
        arrays[name] = ragged(row[tuple(map(slice, shape))] for row, shape in pairs)
    return Regressions.from_arrays(arrays)
