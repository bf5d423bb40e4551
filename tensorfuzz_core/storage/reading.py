"""Opens a run directory. Nothing here runs code that the directory names."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from tensorfuzz_core.host.presets import load_preset
from tensorfuzz_core.host.registry import Registry
from tensorfuzz_core.search.corpus import surviving_rows
from tensorfuzz_core.spec.arrays import Arrays, concatenate, frozen
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.example import Example
from tensorfuzz_core.spec.results import Finding, Result
from tensorfuzz_core.storage import records
from tensorfuzz_core.storage.database import Database
from tensorfuzz_core.storage.files import read_errors

HEADER, DATABASE = "run.json", "state.sqlite"
CORPUS, WORST = "search/corpus", "worst/"


def load_run(run_dir: str | PathLike[str]) -> Result:
    """Return the result of a run from its directory. No code that the run names is run."""
    with opened(Path(run_dir)) as database:
        return read_result(Path(run_dir), database)


def load_corpus(run_dir: str | PathLike[str]) -> Arrays:
    """Return the rows that a run has kept, oldest first. The seeds come first."""
    with opened(Path(run_dir)) as database:
        if not database.record("search"):
            return frozen(database.part("seeds"))
        return concatenate(list(corpus_rows(database)))


@contextmanager
def opened(folder: Path) -> Iterator[Database]:
    """Yield the database as it stands at one checkpoint, even if the run is going on."""
    header = read_header(folder)
    with (
        read_errors(folder),
        closing(Database(folder / DATABASE)) as database,
        database.transaction(),
    ):
        upgrade(database, header)
        yield database


def upgrade(database: Database, header: dict[str, Any]) -> None:
    """Have a run of an earlier format read as one of today's. Nothing is written."""
    if header["format_version"] < records.FORMAT_VERSION:
        policy = load_preset(Registry()).policy("upgrade")
        database.upgrade(*policy.call_unguarded("upgrade", stored=database))


def read_header(folder: Path) -> dict[str, Any]:
    if not (folder / HEADER).is_file():
        raise ConfigError(f"{folder} is not a run directory: it has no {HEADER}.")
    with read_errors(folder):
        header = dict(json.loads((folder / HEADER).read_bytes()))
        if (found := header["format_version"]) not in range(1, records.FORMAT_VERSION + 1):
            raise ConfigError(f"{folder} has format {found}, which needs a newer TensorFuzz.")
        return header | {
            "settings": dict(header["settings"]),
            "folders": [*map(Path, header["folders"])],
        }


def read_result(folder: Path, database: Database) -> Result:
    record = database.record("result")
    found = {
        kind: tuple(_read_finding(folder, database, kind, each) for each in record[kind])
        for kind in ("findings", "flaky")
    }
    plan = records.plan_from(database.record("plan"), folder)
    return records.result_from(record, **found, plan=plan, run_dir=folder)


def corpus_rows(database: Database) -> Iterator[Arrays]:
    names = sorted(database.names(f"{CORPUS}/"), key=lambda name: int(name.rpartition("/")[2]))
    return surviving_rows(database.part(CORPUS)["ids"], map(database.part, names))


def worst_rows(database: Database) -> dict[str, Example]:
    names = database.names(WORST)
    return {name.removeprefix(WORST): Example.from_state(database.part(name)) for name in names}


def _read_finding(folder: Path, database: Database, kind: str, record: dict[str, Any]) -> Finding:
    # Not the recorded path: the directory may have been moved since.
    path = folder / kind / Path(f"{record['id']}.npz").name
    return records.finding_from(record, database.part(f"{kind}/{record['id']}"), path)
