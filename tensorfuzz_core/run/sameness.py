"""Tells whether a run that is taken up again still has the model and settings that it had."""

import hashlib
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Any

import numpy as np

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.config.user_code import UserFiles, is_code_reference
from tensorfuzz_core.execution.behaviour import ROWS, behaviour, differing
from tensorfuzz_core.run.prepared import StoredObjective
from tensorfuzz_core.search.loop import Search
from tensorfuzz_core.spec.arrays import Array, Arrays, under
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.results import Finding, Plan
from tensorfuzz_core.storage.settings import recorded

BUDGETS = ("seconds", "executions", "max_findings")
_FIXED = (
    *("inputs", "axes", "objectives", "mutators", "sampler", "coverage", "index"),
    *("decisions", "scheduler", "search", "batch_size", "random_seed", "compare"),
)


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
    if set(before.objectives) != set(now.objectives):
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
        file, name = fspath(source), ""
        if is_code_reference(source):
            file, _, name = file.rpartition(":")
        path = files.of(key).resolve(file or fspath(source))
        digest = hashlib.sha256(name.encode())
        for each in sorted(path.iterdir()) if path.is_dir() else [path]:
            if each.is_file() and each.suffix != ".toml":
                with each.open("rb") as opened:
                    digest.update(hashlib.file_digest(opened, "sha256").digest())
                digests[key] = digest.hexdigest()
    return digests


def check_behaviour(before: Arrays, search: Search) -> None:
    if not (names := differing(before, now := behaviour(search.evaluator.seed_run))):
        return
    # An output that differs from one call to the next, or with its batch, says nothing.
    first = search.evaluator.seed_run.take(np.arange(min(ROWS, len(search.evaluator.seed_run))))
    again = search.evaluator.execute(first.inputs, first.seed_ids, [1] * len(first))
    for name in sorted(set(names) - set(differing(now, behaviour(again)))):
        which, _, output = name.partition("/")
        raise changed(which, f"its output {output!r} differs on the seeds")


def keeps_objective(stored: Mapping[str, Any], given: Mapping[str, Any], name: str) -> bool:
    """Tell whether the given settings leave one objective as the run had it."""

    def setting_in(objectives: Any) -> Any:
        if isinstance(objectives, Mapping) and not objectives.keys() & {"use", "$live"}:
            return objectives.get(name) or None
        listed = objectives if isinstance(objectives, list) else [objectives]
        return [each for each in listed if isinstance(each, Mapping) and name in str(each)] or None

    now = recorded(given["objectives"]) if "objectives" in given else stored.get("objectives")
    return bool(setting_in(now) == setting_in(stored.get("objectives")))


def check_comparable(
    failures: Sequence[Finding],
    checks: Mapping[str, StoredObjective],
    before: Arrays,
    search: Search,
) -> None:
    """A failure that is no longer looked for must not pass for a fixed one."""
    objectives = {each.name: each for each in search.evaluator.objectives}
    for finding in (each for each in failures if each.objective not in objectives):
        raise ConfigError(
            f"{finding.id} needs the objective {finding.objective!r}, which is not among "
            f"{list(objectives)}."
        )
    old, new = under("model", before), under("model", behaviour(search.evaluator.seed_run))
    if len(old) == len(new) == 1:  # A lone output may go by any name.
        new = dict(zip(old, new.values(), strict=True))
    for name, stored in checks.items():
        if name not in objectives or not objectives[name].component.wants("judge", "outputs"):
            continue
        for output in [each for each in stored.outputs if each in old] or old:
            if lack := _lack(old[output], new.get(output)):
                raise ConfigError(
                    f"The run's objective {name!r} checked the output {output!r}, and this model "
                    f"{lack}. So it cannot show that the failures are fixed. If the output has a "
                    "new name, set model.outputs. Otherwise start a new run."
                )


def _lack(old: Array, new: Array | None) -> str | None:
    if new is None:
        return "has no such output"
    if new.shape[1] < old.shape[1]:
        return f"gives only {new.shape[1]:,} values in it"
    sorts = [{"T": "text", "f": "floats", "c": "floats"}.get(a.dtype.kind) for a in (old, new)]
    return f"gives {new.dtype} in it, not {sorts[0]}" if sorts[0] not in (None, sorts[1]) else None
