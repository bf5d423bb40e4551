"""Loads a PyTorch model from a file."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from tensorfuzz import ConfigError
from tensorfuzz.models.torch.archive import MayRunCodeError, without_code

_OTHER_WAYS = "Build the module in a Python file and give file.py:name, or use torch.export.save."


def load(path: Path, allow_code: bool) -> Any:
    try:
        model = _read(path, allow_code)
    except MayRunCodeError as error:
        raise ConfigError(
            f"{path} holds {error}, and loading that can run code. If you trust the file, set the "
            f"model's option allow_code = true. {_OTHER_WAYS}"
        ) from error
    except Exception as error:  # A pickle can raise anything.
        raise ConfigError(f"Cannot load {path} as a PyTorch model: {error}") from error
    if not callable(model):
        raise ConfigError(f"{path} holds weights or other data, not a model. {_OTHER_WAYS}")
    return model


def _read(path: Path, allow_code: bool) -> Any:
    entries = set()
    if zipfile.is_zipfile(path) or path.suffix.lower() == ".pt2":
        with zipfile.ZipFile(path) as archive:
            entries = {name.partition("/")[2] for name in archive.namelist()}
    if "archive_format" in entries:
        with path.open("rb") if allow_code else without_code(path) as file:
            return torch.export.load(file)
    if not allow_code:
        raise MayRunCodeError("a pickle or TorchScript")
    if "constants.pkl" in entries:
        return torch.jit.load(path, map_location="cpu")
    return torch.load(path, map_location="cpu", weights_only=False)
