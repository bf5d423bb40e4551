"""Tells whether a run that is taken up again still has the model and settings that it had."""

import hashlib
from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

import numpy as np

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.config.user_code import UserFiles, is_code_reference
from tensorfuzz_core.execution.executor import Execution
from tensorfuzz_core.spec.arrays import Array, Arrays, flat, prefixed
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.results import Plan
from tensorfuzz_core.storage.settings import recorded

BUDGETS = ("seconds", "executions", "max_findings")
_FIXED = (
    *("inputs", "objectives", "mutators", "sampler", "coverage", "index"),
    *("search", "batch_size", "random_seed"),
)
_ROWS, _ELEMENTS = 32, 2048


def changed(what: str, how: str) -> ConfigError:
    return ConfigError(
        f"The {what} has changed since the run began: {how}. Start a new run, or check a fix "
        "with `tensorfuzz replay`."
    )


def check_settings(stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    for key in (each for each in _FIXED if each in given):
        if recorded(given[key]) != (before := stored.get(key, Config.model_fields[key].default)):
            raise changed(f"setting `{key}`", f"it was {str(before)[:200]}")


def check_plan(before: Plan, now: Plan) -> None:
    if bool(before.reference) != bool(now.reference):
        raise changed("reference", f"it was {before.reference or 'not there'}")
    if list(before.objectives) != list(now.objectives):
        raise changed("set of objectives", f"it was {list(before.objectives)}")


def source_digests(settings: Mapping[str, Any], files: UserFiles) -> dict[str, str]:
    """Return a digest of the model's files and of the reference's, where they have any."""
    digests = {}
    for key in ("model", "reference"):
        source = settings.get(key)
        if isinstance(source, Mapping):
            source = source.get("path") or source.get("function") or source.get("use")
        if not isinstance(source, str | PathLike):
            continue
        file, _, name = (
            str(source).rpartition(":") if is_code_reference(source) else (source, "", "")
        )
        path = files.of(key).resolve(fspath(file or source))
        digest = hashlib.sha256(name.encode())
        for each in sorted(path.iterdir()) if path.is_dir() else [path]:
            if each.is_file() and each.suffix != ".toml":
                with each.open("rb") as opened:
                    digest.update(hashlib.file_digest(opened, "sha256").digest())
                digests[key] = digest.hexdigest()
    return digests


def behaviour(seed_run: Execution) -> dict[str, Array]:
    """Return a sample of what the seeds give. It shows changes to live models and to weights."""
    outputs = prefixed("model", seed_run.model.outputs)
    outputs |= prefixed("reference", seed_run.reference or {})
    return {name: flat(column[:_ROWS])[:, :_ELEMENTS] for name, column in outputs.items()}


def differing(before: Arrays, now: Arrays) -> list[str]:
    """A later release may read more of a model's outputs, so a new one is no change."""
    names = [name for name in before if "/" in name]
    return [name for name in names if name not in now or not _agree(before[name], now[name])]


def _agree(before: Array, now: Array) -> bool:
    before, now = before[: len(now)], now[: len(before)]
    if before.shape != now.shape or before.dtype.kind not in "fc" or now.dtype.kind not in "fc":
        return np.array_equal(before, now)
    # Room for the rounding of another processor.
    slack = max(1e-4, 8 * float(np.finfo(before.dtype).eps))
    scale = np.abs(before[np.isfinite(before)]).max(initial=0)
    with np.errstate(all="ignore"):
        return np.allclose(now, before, rtol=0, atol=slack * float(scale), equal_nan=True)
