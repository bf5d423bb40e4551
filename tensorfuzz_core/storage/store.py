"""Writes to a run directory, which one process at a time may hold."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.results import Finding, Plan, Result
from tensorfuzz_core.storage import records
from tensorfuzz_core.storage.database import Contents, Database, Part
from tensorfuzz_core.storage.files import read_errors, whole, write_errors, write_npz
from tensorfuzz_core.storage.reading import DATABASE, HEADER, read_header, upgrade

_LOCK, _SUMMARY, _DRAFT = "lock", "summary.json", f"{DATABASE}.part"
# What a run leaves if it is killed while it makes its directory.
_LEFTOVERS = (_DRAFT, f"{_DRAFT}-journal", f"{HEADER}.part")
_KINDS = ("findings", "flaky")


def finding_path(folder: Path, finding: Finding, confirmed: bool) -> Path:
    return folder / ("findings" if confirmed else "flaky") / f"{finding.id}.npz"


def check_unused(folder: Path) -> None:
    if folder.is_file() or any(each.name not in (_LOCK, *_LEFTOVERS) for each in folder.glob("*")):
        hint = ", or go on with `tensorfuzz resume`" if (folder / HEADER).exists() else ""
        raise ConfigError(
            f"{folder} already exists, and a run is never overwritten. "
            f"Choose another run_dir{hint}."
        )


def lock(folder: Path, cleanup: ExitStack) -> None:
    """The system lifts the lock when its holder dies, however it dies."""
    with write_errors(folder):
        try:
            cleanup.enter_context(FileLock(folder / _LOCK, timeout=0))
        except Timeout:
            raise ConfigError(f"The run in {folder} is in use: it is still going on.") from None


def create(
    folder: Path, header: dict[str, Any], result: Result, beginning: Contents, cleanup: ExitStack
) -> "RunStore":
    with write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock(folder, cleanup)
        check_unused(folder)
        for name in _LEFTOVERS:
            (folder / name).unlink(missing_ok=True)
        first = Contents({"plan": records.plain(result.plan), "search": None})
        with closing(Database(folder / _DRAFT, new=True)) as database:
            database.save(first | beginning | _contents(result))
        with whole(folder / HEADER) as file:
            file.write(records.to_json(header).encode())
            file.flush()
            (folder / _DRAFT).replace(folder / DATABASE)
    return RunStore(folder, cleanup)


def reopen(folder: Path, cleanup: ExitStack) -> "RunStore":
    read_header(folder)  # First, so that no lock is left in a folder that is not a run.
    lock(folder, cleanup)
    return RunStore(folder, cleanup)


class RunStore:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder, self.header = folder, read_header(folder)
        with read_errors(folder):
            self.database = cleanup.enter_context(closing(Database(folder / DATABASE)))
            upgrade(self.database, self.header)
        self._files: dict[Path, object] = {
            path: None for kind in _KINDS for path in folder.glob(f"{kind}/*.npz")
        }
        """The findings' files, each with the inputs that it was written from."""

    def go_on(self, plan: Plan, saved: Result) -> None:
        with write_errors(self.folder):
            unfinished = _contents(replace(saved, stop_reason="unfinished"))
            self.database.save(Contents({"plan": records.plain(plan)}) | unfinished)
            if self.header["format_version"] < records.FORMAT_VERSION:
                with whole(self.folder / HEADER) as file:
                    header = self.header | {"format_version": records.FORMAT_VERSION}
                    file.write(records.to_json(records.plain(header)).encode())
            (self.folder / _SUMMARY).unlink(missing_ok=True)

    def save(self, result: Result, state: Contents) -> None:
        files = {each.path: each for each in (*result.findings, *result.flaky) if each.path}
        with write_errors(self.folder):
            for path, finding in files.items():
                if self._files.get(path) is not finding.inputs:
                    write_npz(path, records.finding_arrays(finding))
                    self._files[path] = finding.inputs
            self.database.save(state | _contents(result))
            for path in self._files.keys() - files.keys():
                if path.parent.name == "flaky":  # It has been confirmed since.
                    path.unlink(missing_ok=True)
                del self._files[path]

    def save_summary(self, result: Result) -> None:
        with write_errors(self.folder), whole(self.folder / _SUMMARY) as file:
            file.write(records.summary_json(result).encode())


def _contents(result: Result) -> Contents:
    parts = {
        f"{kind}/{finding.id}": Part(partial(records.finding_arrays, finding), finding.inputs)
        for kind in _KINDS
        for finding in getattr(result, kind)
    }
    record = records.plain(result, without=("plan", "run_dir"))
    return Contents({"result": record}, parts, tuple(f"{kind}/" for kind in _KINDS))
