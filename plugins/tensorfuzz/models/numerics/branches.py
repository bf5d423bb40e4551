"""Swaps in probed code for the user's own functions while a model runs."""

import linecache
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorfuzz.models.numerics.decisions import Decider
from tensorfuzz.models.numerics.probe import Probe
from tensorfuzz.models.numerics.reach import own_functions
from tensorfuzz.models.numerics.rewriting import rewritten


class Branches:
    def __init__(
        self, roots: list[Any], note: Callable[[str], None], floats_only: bool = False
    ) -> None:
        self._note = note
        self._probe, self._floats_only = Probe(), floats_only
        functions = list(own_functions(roots))
        files = {each.__code__.co_filename for each in functions}
        for file in files:
            linecache.checkcache(file)
        codes = {file: rewritten(file, self._probe) for file in files}
        self._swaps = [
            (each, code, new)
            for each in functions
            if (new := codes[(code := each.__code__).co_filename].get(code))
        ]

    def __bool__(self) -> bool:
        return bool(self._swaps)

    @contextmanager
    def watched(self, decider: Decider) -> Iterator[None]:
        probe = self._probe
        probe.decider, probe.floats_only, probe.margins = decider, self._floats_only, {}
        try:
            for function, _, new in self._swaps:
                function.__code__ = new
            yield
        finally:
            for function, old, _ in self._swaps:
                function.__code__ = old
            probe.decider, probe.margins, probe.right = None, {}, None
            if probe.failure:
                self._note(f"Some decisions cannot be watched ({type(probe.failure).__name__}).")
