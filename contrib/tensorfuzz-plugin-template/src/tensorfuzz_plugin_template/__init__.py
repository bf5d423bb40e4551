"""An objective, with all that a plugin usually needs."""

import numpy as np
from pydantic import PositiveFloat

from tensorfuzz import Arrays, ConfigError, Context, Plugin, Verdict, hookimpl


class Explodes(Plugin):
    """Fails when an output grows past a limit."""

    output: str = "logits"
    """The output to watch."""
    limit: PositiveFloat = 1e4
    """The largest size that passes."""

    @hookimpl
    def setup(self, context: Context) -> None:
        if self.output not in context.seed_outputs:
            known = list(context.seed_outputs)
            raise ConfigError(f"The model has no output {self.output!r}. It has {known}.")

    @hookimpl
    def judge(self, outputs: Arrays) -> Verdict:
        values = outputs[self.output]
        peak = np.abs(values).reshape(len(values), -1).max(axis=1)
        # Closeness gives the search something to climb.
        return Verdict(failed=peak > self.limit, closeness=peak)
