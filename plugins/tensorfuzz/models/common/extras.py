"""Tells the user how to install a runtime that is missing."""

from importlib.util import find_spec

from tensorfuzz import ConfigError


def require(extra: str, *modules: str, subject: str = "This model") -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise ConfigError(
            f"{subject} needs {missing[0]}, which is not installed. "
            f'In the TensorFuzz checkout, run: pip install ".[{extra}]"'
        )
