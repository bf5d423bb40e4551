"""The policy that settles what a model is compared with, if the user does not say."""

from collections.abc import Callable, Mapping
from typing import Any

from tensorfuzz import Plugin, hookimpl
from tensorfuzz._copies import no_source, precision_of, source_of
from tensorfuzz.engine import by_name


class References(Plugin):
    """Compares a copy with what it is a copy of, and a compiled model with its eager self."""

    @hookimpl
    def pair(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        model = settings["model"]
        if settings["reference"] is not None or not precision_of(model):
            return {}
        if precision_of(model) == "float64":  # This copy is the better of the two.
            return {"model": source_of(model), "reference": model}
        return {"reference": source_of(model)} if settings["compare"] else {}

    @hookimpl
    def find_reference(self, settings: Mapping[str, Any], ask_model: Callable[[str], Any]) -> Any:
        table = by_name("objective", settings["objectives"], {}).get("compilation")
        is_off = isinstance(table, Mapping) and table.get("enabled") is False
        if precision_of(settings["model"]) or (is_off and not settings["compare"]):
            return None
        if options := ask_model("eager_options"):
            return dict(options)
        if settings["compare"]:
            raise no_source()
        return None
