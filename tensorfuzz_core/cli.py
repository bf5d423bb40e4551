"""The `tensorfuzz` command. Its verbs are plugins, and only the one that is used is imported."""

import sys
from typing import Any

import click

from tensorfuzz_core.host.registry import Registry
from tensorfuzz_core.run.interrupts import Interrupts
from tensorfuzz_core.spec.errors import ConfigError, printable


class _Verbs(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit 1, which means findings.
            sys.exit(130)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(Registry().names("command"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        try:
            with Interrupts().deferred():  # An import can turn one into any other error.
                if cmd_name not in self.list_commands(ctx):
                    return None
                command: Any = Registry().load("command", cmd_name)[0]
        except ConfigError as error:  # One broken package must not take `--help` with it.
            return _refusal(cmd_name, printable(str(error)))
        if not isinstance(command, click.Command):
            return _refusal(cmd_name, f"The command {cmd_name!r} is not a click.Command.")
        return command


def _refusal(name: str, problem: str) -> click.Command:
    def refuse() -> None:
        raise click.UsageError(problem)

    anything = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, anything, refuse, help=problem)


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tensorfuzz")
def main() -> None:
    """Find the rare input that makes a neural network fail.

    Exit status: 0 nothing found, 1 findings, 2 error or incomplete, 130 interrupted.
    """
