import numpy as np

from tensorfuzz import Plugin, Verdict, hookimpl


class Above(Plugin):
    """The total passes a limit."""

    limit: float = 1

    @hookimpl
    def judge(self, outputs, seed_ids):
        total = outputs["total"]
        return Verdict(total > self.limit, closeness=total, severity=total, group=seed_ids)


class Creep(Plugin):
    """Takes steps that grow with the rows that it has made."""

    _made: int = 0

    @hookimpl
    def setup(self, context):
        self._made = 0

    @hookimpl
    def mutate(self, inputs, ranges, rng):
        size = 0.01 + self._made / 1000
        return {name: inputs[name] + rng.normal(0, size, inputs[name].shape) for name in ranges}

    @hookimpl
    def observe(self, outcome):
        self._made += len(outcome.failed)

    @hookimpl
    def save_state(self):
        return {"made": np.array(self._made)}

    @hookimpl
    def load_state(self, state):
        self._made = int(state["made"])
