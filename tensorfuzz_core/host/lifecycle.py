"""Sets a run's components up, with what is known of the run by then, and closes them."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from tensorfuzz_core.host.component import Component
from tensorfuzz_core.host.randomness import Randomness
from tensorfuzz_core.spec.descriptions import Context


class Lifecycle:
    def __init__(
        self, note: Callable[[str], None], randomness: Randomness, cleanup: ExitStack
    ) -> None:
        self.randomness, self._cleanup = randomness, cleanup
        self.context = Context(note=note, rng=np.random.default_rng(0))
        self.components: list[Component] = []

    def learn(self, **facts: Any) -> None:
        """Add to the context of the components that are still to come."""
        self.context = replace(self.context, **facts)

    def context_for(self, component: Component, **own: Any) -> Context:
        return replace(self.context, rng=self.randomness.for_setup(component), **own)

    def set_up(self, component: Component, **own: Any) -> Component:
        """`own` are fields of the context that this component alone is given."""
        if component.has("setup"):
            component.call("setup", context=self.context_for(component, **own))
        self._cleanup.callback(component.call, "close")
        self.components.append(component)
        return component
