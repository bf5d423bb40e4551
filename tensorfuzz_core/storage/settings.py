"""Records a run's settings, and takes them up again with whatever the user gives anew."""

import os
from collections.abc import Collection, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from tensorfuzz_core.config.self_reference import is_self
from tensorfuzz_core.config.user_code import UserFiles, is_code_reference
from tensorfuzz_core.host.adaptation import Adaptation
from tensorfuzz_core.host.registry import Registry
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.storage.records import FORMAT_VERSION, plain

_LIVE = "$live"
_SCALARS = (str, int, float, np.bool_, np.number, type(None))


def recorded(value: Any) -> Any:
    """Return a setting as JSON. A Python object leaves only its name and its plain options."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): recorded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [recorded(item) for item in value]
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biufUT"
    if isinstance(value, _SCALARS) or is_array:
        return plain(value)
    options = dict(value) if isinstance(value, BaseModel) else {}
    name = str(getattr(value, "__name__", type(value).__name__))
    return {_LIVE: name} | {k: plain(v) for k, v in options.items() if isinstance(v, _SCALARS)}


def header_for(
    settings: Mapping[str, Any], seed_limits: Mapping[str, Any], folder: Path, run_dir: Path
) -> dict[str, Any]:
    # The database holds the seeds. Their source is needed again only for its own `project`.
    needless = ("run_dir",) if _is_live(recorded(seed_limits)) else ("run_dir", "seeds")
    kept = {key: v for key, v in settings.items() if v is not None and key not in needless}
    return {
        "format_version": FORMAT_VERSION,
        "tensorfuzz": version("tensorfuzz"),
        "settings": recorded(kept),
        # The first holds if the project moves with its runs, the second if a run moves alone.
        "folders": [os.path.relpath(folder.resolve(), run_dir.resolve()), str(folder.resolve())],
    }


def live_keys(settings: Mapping[str, Any]) -> tuple[str, ...]:
    """Reporters do not count, since a run can go on without them."""
    return tuple(key for key, value in settings.items() if key != "reporters" and _is_live(value))


def taken_up(
    header: Mapping[str, Any],
    folder: Path,
    given: Mapping[str, Any],
    optional: Collection[str] = (),
) -> tuple[dict[str, Any], UserFiles]:
    """Return the stored settings with the given ones over them. `optional` ones may be missing."""
    stored = header["settings"]
    settings = {k: v for k, v in stored.items() if k not in optional or not _is_live(v)}
    settings["reporters"] = _without_live(stored.get("reporters"))
    settings |= given
    for key in given.keys() & {"model", "reference"}:
        before = None if is_self(stored.get(key)) else stored.get(key)
        settings[key] = _with_options(given[key], before)
    if missing := live_keys(settings):
        names = " and ".join(f"`{key}`" for key in missing)
        raise ConfigError(
            f"The run in {folder} was given Python objects in {names}, and those are not stored. "
            "Pass them again, to tensorfuzz.resume() or tensorfuzz.replay()."
        )
    return settings, files_of(header, folder, given)


def files_of(header: Mapping[str, Any], folder: Path, given: Collection[str]) -> UserFiles:
    """A path that is given anew is looked for in the working directory first."""
    folders = [*((folder / each).resolve() for each in header["folders"]), Path()]
    return UserFiles(folders, {key: [Path(), *folders] for key in given})


def _is_live(value: Any) -> bool:
    if isinstance(value, Mapping):
        return _LIVE in value or any(map(_is_live, value.values()))
    return isinstance(value, list) and any(isinstance(v, Mapping) and _is_live(v) for v in value)


def _without_live(components: Any) -> Any:
    if isinstance(components, list):
        return [each for each in components if not _is_live(each)]
    if isinstance(components, Mapping) and not components.keys() & {_LIVE, "use"}:
        return {name: each for name, each in components.items() if not _is_live(each)}
    return None if _is_live(components) else components


def _with_options(model: Any, stored: Any) -> Any:
    """A fix is checked under the same precision, preprocessing and so on as the fault."""
    if isinstance(model, Mapping) or not isinstance(stored, Mapping) or _LIVE in stored:
        return model
    is_path = isinstance(model, str | os.PathLike) and not is_code_reference(model)
    if is_path and "path" in stored and Path(model).suffix == Path(stored["path"]).suffix:
        return {**stored, "path": model}
    identity = {"use", *(claim.option for claim in Registry().claims("model"))}
    kept = Adaptation.model_fields if isinstance(model, BaseModel) else stored.keys() - identity
    return {key: value for key, value in stored.items() if key in kept} | {"use": model}
