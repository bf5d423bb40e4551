"""The `tensorfuzz` command. The engine is imported only by the commands that need it."""

import click

from tensorfuzz_core.cli import demo, plugins, running, stored


@click.group(
    commands=[
        *(running.run, running.compare, demo.demo, plugins.plugins),
        *(stored.resume, stored.replay, stored.shrink, stored.report, stored.export),
        stored.repair,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="tensorfuzz")
def main() -> None:
    """Find the rare input that makes a neural network fail.

    Exit status: 0 nothing found, 1 findings, 2 error or incomplete, 130 interrupted.
    """
