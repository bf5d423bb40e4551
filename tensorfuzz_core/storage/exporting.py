"""Findings as one .npz file: for retraining, as seeds, or as regression inputs."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorfuzz_core.findings.regressions import METADATA, Regressions, stacked
from tensorfuzz_core.spec.arrays import TEXT, as_column, prefixed, ragged, under
from tensorfuzz_core.spec.errors import ConfigError, summarize
from tensorfuzz_core.spec.results import Finding
from tensorfuzz_core.storage.files import SHAPES, write_errors, write_npz
from tensorfuzz_core.storage.reading import load_run


def export(findings: Sequence[Finding], path: Path) -> None:
    facts = {
        name: np.array([getattr(finding, name) for finding in findings], TEXT)
        for name in ("id", "objective", "group")
    }
    for part in ("outputs", "reference"):
        facts |= prefixed(part, stacked([getattr(finding, part) or {} for finding in findings]))
    with write_errors(path):
        write_npz(path, Regressions.of(findings).arrays() | prefixed(METADATA, facts))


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
