"""Writes out all that a run would do, as a config that gives the same run."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from pydantic import BaseModel

from tensorfuzz_core.config.self_reference import is_self
from tensorfuzz_core.config.settings import EVERY_INPUT, IN_PROCESS, Config, validate
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.findings.regressions import Regressions
from tensorfuzz_core.host.assembly import Assembler
from tensorfuzz_core.run.preparation import Preparation
from tensorfuzz_core.run.prepared import Prepared
from tensorfuzz_core.spec.limits import InputConfig

_OFF = {"enabled": False}
_AS_GIVEN = (
    "search",
    "executions",
    "max_findings",
    "batch_size",
    "random_seed",
    "allow_flaky",
    "corpus_memory",
    "workers",
    "cluster",
    "worker_timeout",
)


def resolved_toml(settings: Mapping[str, Any], folder: Path, run_dir: Path | None) -> str:
    """Models are loaded and the seeds are run, since limits and mutators depend on them."""
    files = UserFiles([folder])
    config, assembler = validate(Config, settings, files), Assembler(files)
    with ExitStack() as cleanup:
        prepared = Preparation(
            config.model_copy(update=IN_PROCESS), files, cleanup, assembler=assembler, is_new=True
        ).prepare(Regressions({}, {}))
    config = config.model_copy(update={"reference": prepared.config.reference})
    return tomli_w.dumps(resolved(replace(prepared, config=config), assembler, run_dir))


def resolved(prepared: Prepared, assembler: Assembler, run_dir: Path | None) -> dict[str, Any]:
    config, files = prepared.config, assembler.files
    run_dir = run_dir or (config.run_dir and files.resolve(config.run_dir))
    tables = {key: getattr(config, key) for key in _AS_GIVEN} | {
        "seconds": config.time_limit,
        "run_dir": run_dir and str(run_dir.absolute()),
        "regressions": [str(files.resolve(path).absolute()) for path in config.regressions] or None,
        "compare": config.compare or None,
        "baseline": config.baseline and str(files.resolve(config.baseline).absolute()),
        "inputs": _inputs(prepared, files),
        "axes": _axes(prepared) or None,
        **_components(prepared, assembler.tables),
    }
    if is_self(config.reference):
        tables["reference"] = config.reference
    return _without_none(tables)


def _axes(prepared: Prepared) -> dict[str, Any]:
    """Free axes are left to be found again: a range that is written out says that all is valid."""
    axes = prepared.search.evaluator.limits.axes
    given = {name: {"range": list(a.range)} for name, a in (prepared.config.axes or {}).items()}
    return given | {
        name: {"range": [axis.low, axis.high], "step": axis.step}
        for name, axis in axes.varying.items()
        if name not in axes.by_default
    }


def _components(prepared: Prepared, written: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    active = prepared.search.scheduler.mutators
    used = {c.key: c for c in prepared.lifecycle.components if c.kind != "mutator" or c in active}
    tables: dict[str, Any] = {}
    for key in sorted(written, key=lambda each: each not in ("model", "reference", "seeds")):
        table = _OFF
        if key in used:
            table = {"use": written[key]["use"]} | _defaults(used[key].plugin) | dict(written[key])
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


def _inputs(prepared: Prepared, files: UserFiles) -> dict[str, Any]:
    given, tables = prepared.config.inputs or {}, {}
    for name in prepared.search.evaluator.limits.mutated:
        column = prepared.search.evaluator.limits.columns[name]
        own = given.get(name) or given.get(EVERY_INPUT) or InputConfig()
        # Given a range, a source that has its own may scale its seeds otherwise, or refuse.
        is_sources = own.range is None and "range" in prepared.seed_limits.get(name, {})
        tables[name] = {
            "range": None if is_sources or not column.range else np.array(column.range).tolist(),
            **{k: getattr(column, k) for k in ("max_change", "levels", "alphabet", "max_length")},
            **{k: getattr(column, k) or None for k in ("fixed", "choices", "missing", "whole")},
            "shape": own.shape,
            "project": files.absolute(own.project) if isinstance(own.project, str) else None,
        }
    return tables


def _without_none(table: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in table.items() if value is not None}
    return {k: _without_none(v) if isinstance(v, Mapping) else v for k, v in kept.items()}
