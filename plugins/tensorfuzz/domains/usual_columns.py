"""Guesses which columns the user means to mutate."""

from collections.abc import Mapping
from typing import Any

from tensorfuzz import Arrays, InputConfig, Plugin, hookimpl
from tensorfuzz.domains.keys import unsuited_keys


class UsualColumns(Plugin):
    """Takes `"*"` to mean the floats and texts, since integers are most often labels or masks."""

    @hookimpl
    def select(
        self,
        chosen: Mapping[str, InputConfig],
        seeds: Arrays,
        inputs: Mapping[str, InputConfig],
        suggested: Mapping[str, Mapping[str, Any]],
    ) -> dict[str, InputConfig] | None:
        if chosen and "*" not in inputs:
            return None
        # A source that calls a column whole, or gives its choices, knows it for an input.
        discrete = [name for name, each in suggested.items() if each.keys() & {"whole", "choices"}]
        usual = [name for name in seeds if seeds[name].dtype.kind in "fcT" or name in discrete]
        shared = dict.fromkeys(usual or seeds, inputs.get("*", InputConfig()))
        if len({seeds[name].dtype.kind == "T" for name in shared}) > 1:
            for name, limits in shared.items():  # Each takes the limits that suit its kind.
                shared[name] = limits.model_copy(update=dict.fromkeys(unsuited_keys(seeds[name])))
        return {**shared, **chosen}
