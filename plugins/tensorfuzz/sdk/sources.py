"""A back end is given its model in one of two ways."""

from typing import Any

from pydantic import model_validator


def path_or(other: str) -> Any:
    """Return a validator for a plugin that takes `path` or this other option."""

    def check(plugin: Any) -> Any:
        if (plugin.path is None) == (getattr(plugin, other) is None):
            raise ValueError(f"give either `path` or `{other}`")
        return plugin

    return model_validator(mode="after")(check)
