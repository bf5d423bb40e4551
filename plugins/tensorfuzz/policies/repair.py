"""The policy behind `repair`."""

from tensorfuzz import Plugin, Repair, Workshop, hookimpl
from tensorfuzz.repairing import loop


class RepairLoop(Plugin):
    """Keeps layers in float32, or refits their ranges, until a new search is clean."""

    @hookimpl
    def repair(self, workshop: Workshop) -> Repair:
        return loop.repair(workshop)
