"""Declares the command's built-in verbs.

It is a package of its own, so that `tensorfuzz --help` lists them without importing the engine.
"""

from importlib import import_module
from typing import Any

import click

from tensorfuzz_core.run.interrupts import Interrupts


class _Verb(click.Command):
    """Stands for the command of the same name in a module of `tensorfuzz.commands`."""

    def __init__(self, module: str, name: str, summary: str) -> None:
        super().__init__(name, short_help=summary)
        self._module = f"tensorfuzz.commands.{module}"

    def make_context(self, *arguments: Any, **keywords: Any) -> click.Context:
        with Interrupts().deferred():  # An import can turn one into any other error.
            command: click.Command = getattr(import_module(self._module), str(self.name))
        return command.make_context(*arguments, **keywords)


run = _Verb("running", "run", "Search for an input that makes a model fail.")
compare = _Verb("running", "compare", "Say whether an export can ship in its source's place.")
demo = _Verb("demo", "demo", "Show run, compare and repair on a small digit classifier.")
plugins = _Verb("plugins", "plugins", "List the installed plugins, or show one's options.")
resume = _Verb("stored", "resume", "Go on with a run, to its own budget or to a larger one.")
replay = _Verb("stored", "replay", "Try a run's failures again, and search briefly around them.")
shrink = _Verb("stored", "shrink", "Move a run's findings further back towards their seeds.")
report = _Verb("stored", "report", "Write a run's report.html again.")
export = _Verb("stored", "export", "Write a run's findings as one .npz file, with a row for each.")
repair = _Verb("stored", "repair", "Change a run's float16 or int8 model until it passes.")
