"""How one model is fitted to the run's columns."""

from collections.abc import Callable
from typing import Any, Literal

from tensorfuzz_core.host.plugin import Plugin


class Adaptation(Plugin):
    """The keys of a model's table that the engine handles, for every back end."""

    preprocess: Callable[..., Any] | None = None
    """A function from columns, by parameter name, to the model's inputs."""
    postprocess: Callable[..., Any] | None = None
    """A function from the mapping of outputs to new ones. It turns gradients off."""
    channels: Literal["first", "last"] | None = None
    """Where this model wants an image's channels."""
    outputs: dict[str, str] | None = None
    """Renames outputs, as {new = "old"}."""
