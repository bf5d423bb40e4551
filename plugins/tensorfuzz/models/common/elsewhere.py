"""Kinds of file whose back ends are distributions of their own.

Each has a claim of low rank. So it is met only while that distribution is not installed.
"""

from pathlib import Path
from typing import ClassVar

from pydantic import ConfigDict

from tensorfuzz import Arrays, ConfigError, Plugin, hookimpl


class _Elsewhere(Plugin):
    # The real back end's options are no reason for another message.
    model_config = ConfigDict(extra="ignore")
    distribution: ClassVar[str]

    path: Path

    @hookimpl
    def setup(self) -> None:
        raise ConfigError(
            f"{self.path.name} needs {self.distribution}, which is not installed. "
            f"In the TensorFuzz checkout, run: pip install ./contrib/{self.distribution}"
        )

    @hookimpl
    def predict(self, inputs: Arrays) -> Arrays:
        raise NotImplementedError


class Gguf(_Elsewhere):
    """Says how to install tensorfuzz-gguf."""

    distribution = "tensorfuzz-gguf"
