"""The run directory. docs/run-directory.md describes the format."""

import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields, is_dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensorfuzz_core.arrays import Array, Arrays, as_column, frozen
from tensorfuzz_core.errors import ConfigError, TensorFuzzError, summarize
from tensorfuzz_core.results import Approach, Finding, Plan, Result

FORMAT_VERSION = 1
_PARTS = ("inputs", "seed", "outputs", "reference")


def check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(
            f"{folder} already exists, and a run is never overwritten. Choose another run_dir."
        )


class RunStore:
    def __init__(self, folder: Path, plan: Plan) -> None:
        self.folder = folder
        check_unused(folder)
        header = {"format_version": FORMAT_VERSION, "tensorfuzz": version("tensorfuzz")}
        with self._disk_errors():
            folder.mkdir(parents=True, exist_ok=True)
            # Exclusive creation settles which of two runs started together gets the folder.
            with (folder / "run.json").open("x", encoding="utf-8") as file:
                file.write(_to_json(header | {"plan": plan}))

    def save_finding(self, finding: Finding, confirmed: bool = True) -> Finding:
        path = self.folder / ("findings" if confirmed else "flaky") / f"{finding.id}.npz"
        finding = replace(finding, path=path)
        arrays = {
            f"{part}/{name}": row
            for part in _PARTS
            for name, row in (getattr(finding, part) or {}).items()
        }
        self.save_arrays(path.relative_to(self.folder), arrays)
        return finding

    def save_arrays(self, name: str | Path, arrays: Arrays) -> None:
        savable: dict[str, Any] = {key: _without_pickle(array) for key, array in arrays.items()}
        self._write(name, lambda file: np.savez(file, allow_pickle=False, **savable))

    def save_summary(self, result: Result) -> None:
        self._write("summary.json", lambda file: file.write(summary_json(result).encode()))

    def _write(self, name: str | Path, write: Callable[[IO[bytes]], object]) -> None:
        """Write a file whole or not at all."""
        path = self.folder / name
        partial = path.with_name(f"{path.name}.part")
        with self._disk_errors():
            path.parent.mkdir(exist_ok=True)
            try:
                with partial.open("wb") as file:
                    write(file)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TensorFuzzError(f"Cannot write to {self.folder}: {error.strerror}.") from error


def _without_pickle(array: Array) -> Array:
    # NumPy's variable-width strings would need pickle to open.
    return np.array(array.tolist(), str) if array.dtype.kind == "T" else array


def summary_json(result: Result) -> str:
    return _to_json({"format_version": FORMAT_VERSION} | _plain(result))


def _to_json(value: object) -> str:
    return json.dumps(_plain(value), indent=2, allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    """Return a value as strict JSON can hold it. A finding's arrays stay in their own file."""
    if isinstance(value, Finding | Result):
        value = {f.name: getattr(value, f.name) for f in fields(value) if f.name not in _PARTS}
    elif is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    elif isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "Infinity", "-Infinity" or "NaN"
    return str(value) if isinstance(value, Path | np.dtype) else value


def load_run(run_dir: str | os.PathLike[str]) -> Result:
    """Return the result of a run from its directory. No code that the run names is run."""
    folder = Path(run_dir)
    if not (folder / "run.json").is_file():
        raise ConfigError(f"{folder} is not a run directory: it has no run.json.")
    try:
        found = json.loads((folder / "run.json").read_bytes())["format_version"]
        if found != FORMAT_VERSION:
            raise ConfigError(f"{folder} has format {found}, which needs a newer TensorFuzz.")
        if not (folder / "summary.json").is_file():
            raise ConfigError(
                f"The run in {folder} is still going or was killed: it has no summary.json. "
                f"What it has found so far is in {folder / 'findings'}."
            )
        return _read_result(folder, json.loads((folder / "summary.json").read_bytes()))
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise TensorFuzzError(f"The run in {folder} is damaged: {summarize(error)}") from error


def _read_result(folder: Path, summary: dict[str, Any]) -> Result:
    del summary["format_version"]
    for kind in ("findings", "flaky"):
        summary[kind] = tuple(_read_finding(folder / kind, each) for each in summary[kind])
    approaches = tuple(
        Approach(**each | {key: float(each[key]) for key in ("headroom", "seed_headroom")})
        for each in summary["approaches"]
    )
    summary.update(run_dir=folder, approaches=approaches, notes=tuple(summary["notes"]))
    return Result(**summary)


def _read_finding(folder: Path, scalars: dict[str, Any]) -> Finding:
    # Not the recorded path: the directory may have been moved since.
    path = folder / Path(f"{scalars['id']}.npz").name
    parts: dict[str, dict[str, Array]] = {part: {} for part in _PARTS}
    with path.open("rb") as file, np.load(file) as archive:
        for key in archive.files:
            part, _, name = key.partition("/")
            parts[part][name] = as_column(archive[key])
    severity = None if scalars["severity"] is None else float(scalars["severity"])
    scalars.update(path=path, severity=severity, lineage=tuple(scalars["lineage"]))
    scalars.update({part: frozen(rows) for part, rows in parts.items()})
    scalars["reference"] = scalars["reference"] or None
    return Finding(**scalars)
