"""Writes out all that a run would do, as a config that gives the same run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from pydantic import BaseModel

from tensorfuzz.engine import (
    EVERY_INPUT,
    IN_PROCESS,
    Config,
    InputConfig,
    LoadedRun,
    UserFiles,
    is_self,
    load,
    validate,
)

_OFF = {"enabled": False}
_AS_GIVEN = (
    "search",
    "executions",
    "max_findings",
    "batch_size",
    "random_seed",
    "allow_flaky",
    "corpus_memory",
    "timeout",
    "workers",
    "cluster",
    "worker_timeout",
)


def resolved_toml(settings: Mapping[str, Any], folder: Path, run_dir: Path | None) -> str:
    """Models are loaded and the seeds are run, since limits and mutators depend on them."""
    files = UserFiles([folder])
    config = validate(Config, settings, files)
    with load(config.model_copy(update=IN_PROCESS), files) as run:
        run.config = run.config.model_copy(update={key: getattr(config, key) for key in IN_PROCESS})
    return tomli_w.dumps(resolved(run, files, run_dir, run.seed_limits))


def resolved(
    run: LoadedRun, files: UserFiles, run_dir: Path | None, seed_limits: Mapping[str, Any]
) -> dict[str, Any]:
    """`seed_limits` are those that the seeds' source will suggest."""
    config = run.config
    run_dir = run_dir or (config.run_dir and files.resolve(config.run_dir))
    tables = {key: getattr(config, key) for key in _AS_GIVEN} | {
        "seconds": config.time_limit,
        "run_dir": run_dir and str(run_dir.absolute()),
        "regressions": [str(files.resolve(path).absolute()) for path in config.regressions] or None,
        "compare": config.compare or None,
        "baseline": config.baseline and str(files.resolve(config.baseline).absolute()),
        "inputs": _inputs(run, files, seed_limits),
        "axes": _axes(run) or None,
        **_components(run),
    }
    if is_self(config.reference):
        tables["reference"] = config.reference
    return _without_none(tables)


def _axes(run: LoadedRun) -> dict[str, Any]:
    """Free axes are left to be found again: a range that is written out says that all is valid."""
    given = {name: {"range": list(a.range)} for name, a in (run.config.axes or {}).items()}
    return given | {
        axis.name: {"range": [axis.low, axis.high], "step": axis.step}
        for column in run.limits.columns.values()
        for axis in column.axes
        if axis and axis.name not in run.free_axes
    }


def _components(run: LoadedRun) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for key in sorted(run.tables, key=lambda each: each not in ("model", "reference", "seeds")):
        table, written = _OFF, run.tables[key]
        if key in run.plugins:
            table = {"use": written["use"]} | _defaults(run.plugins[key]) | dict(written)
        section, dot, name = key.partition(".")
        tables[section] = {**tables.get(section, {}), name: table} if dot else table
    return tables


def _defaults(plugin: object) -> dict[str, Any]:
    """Return those that TOML can hold. A default path is not relative to any config."""
    fields = type(plugin).model_fields if isinstance(plugin, BaseModel) else {}
    defaults = {field.alias or name: field.default for name, field in fields.items()}
    return {name: value for name, value in defaults.items() if _is_plain(value)}


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return type(value) in (str, int, float, bool)


def _inputs(run: LoadedRun, files: UserFiles, seed_limits: Mapping[str, Any]) -> dict[str, Any]:
    given, tables = run.config.inputs or {}, {}
    for name in run.limits.mutated:
        column = run.limits.columns[name]
        own = given.get(name) or given.get(EVERY_INPUT) or InputConfig()
        # Given a range, a source that has its own may scale its seeds otherwise, or refuse.
        is_sources = own.range is None and "range" in seed_limits.get(name, {})
        tables[name] = {
            "range": None if is_sources or not column.range else np.array(column.range).tolist(),
            **{k: getattr(column, k) for k in ("max_change", "levels", "alphabet", "max_length")},
            **{k: getattr(column, k) or None for k in ("fixed", "choices", "missing", "whole")},
            **{k: getattr(own, k) for k in ("domain", "drawn")},
            "shape": own.shape,
            "project": files.absolute(own.project) if isinstance(own.project, str) else None,
        }
    return tables


def _without_none(table: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in table.items() if value is not None}
    return {k: _without_none(v) if isinstance(v, Mapping) else v for k, v in kept.items()}
