"""The hooks that every kind of plugin has. hookspecs.py gives the rules for all hooks."""

# mypy: disable-error-code="empty-body"

import pluggy

from tensorfuzz_core.spec.arrays import Arrays
from tensorfuzz_core.spec.descriptions import Context
from tensorfuzz_core.spec.exchange import Outcome

PROJECT = "tensorfuzz"
hookspec = pluggy.HookspecMarker(PROJECT)(firstresult=True)


class CommonSpec:
    """Optional hooks for a plugin of any kind."""

    @hookspec
    def setup(self, context: Context) -> None:
        """Check the options against the run and reset all state. Raise ConfigError to refuse."""

    @hookspec
    def observe(self, outcome: Outcome) -> None:
        """Learn from a batch. A mutator is told about its own rows, others about all of them."""

    @hookspec
    def save_state(self) -> Arrays:
        """Return what the plugin has learnt, as arrays. Called at every checkpoint."""

    @hookspec
    def load_state(self, state: Arrays) -> None:
        """Take back what `save_state` returned, after `setup`, and go on as if never stopped.

        An objective gets it for a replay too, so that what it chose from the seeds still holds.
        """

    @hookspec
    def close(self) -> None:
        """Release resources. Called once `setup` has been, however the run ends."""
