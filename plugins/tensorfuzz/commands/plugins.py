"""The command that describes what is installed."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import click

from tensorfuzz import ConfigError, TensorFuzzError
from tensorfuzz.commands.catalogue import look_up
from tensorfuzz.commands.exiting import ERROR, exit_on_errors
from tensorfuzz.commands.schema import config_schema
from tensorfuzz.engine import GROUPS, Registry, distribution_of, printable, suggest

_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}


@click.command()
@click.argument("kind", required=False)
@click.argument("name", required=False)
@click.option("--check", is_flag=True, help="Load each plugin, and exit 2 if any is broken.")
@click.option("--schema", is_flag=True, help="Print a JSON Schema of the config, for editors.")
def plugins(kind: str | None, name: str | None, check: bool, schema: bool) -> None:
    """List the installed plugins, without importing any; or show the options of one."""
    with exit_on_errors():
        # "objectives", as in the config and the entry-point group, is as good as "objective".
        spellings = {k: k for k in GROUPS} | {g.rpartition(".")[2]: k for k, g in GROUPS.items()}
        if kind and kind not in spellings:
            raise ConfigError(
                f"There is no kind of plugin called {kind!r}. {suggest(kind, GROUPS)}"
            )
        kinds = [spellings[kind]] if kind else list(GROUPS)
        if schema:
            _print_schema()
        elif check:
            _check(Registry(), kinds, name)
        elif name:
            _show(Registry(), kinds[0], name)
        else:
            _list(Registry(), kinds if kind else [*kinds, "preset"])


def _list(registry: Registry, kinds: list[str]) -> None:

    rows = []
    for kind in kinds:
        for point in sorted(registry.points[kind], key=lambda point: point.name):
            if registry.name_for(kind, point.name) == point.name != "*":
                claims = " ".join(each.pattern for each in registry.claims(kind, point.name))
                version = point.dist.version if point.dist else ""
                rows.append((kind, point.name, claims, distribution_of(point), version))
    _print_table(("kind", "name", "claims", "distribution", "version"), rows)


def _show(registry: Registry, kind: str, name: str) -> None:

    entry = look_up(registry, kind, name)
    heading = f"{kind} {name}, from {entry.distribution}"
    lines = [heading, "", *entry.description.splitlines(), "", f"Hooks: {', '.join(entry.hooks)}"]
    for option, schema in entry.schema.get("properties", {}).items():
        facts = [_type_of(schema, entry.schema["$defs"])]
        if option in entry.schema.get("required", ()):
            facts.append("required")
        elif "default" in schema:
            facts.append(f"default {json.dumps(schema['default'])}")
        described = [f"    {line}" for line in schema.get("description", "").splitlines()]
        lines += ["", f"{option}: {'; '.join(facts)}", *described]
    if not entry.schema.get("properties"):
        lines.append("It has no options.")
    click.echo("\n".join(map(printable, lines)))


def _type_of(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    schema = definitions.get(schema.get("$ref", "").removeprefix("#/$defs/"), schema)
    if "anyOf" in schema:
        return " or ".join(_type_of(each, definitions) for each in schema["anyOf"])
    if values := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return " or ".join(map(json.dumps, values))
    kind = schema.get("format") or {"object": "table"}.get(
        schema.get("type", ""), schema.get("type")
    )
    bounds = [f" {sign} {schema[key]:g}" for key, sign in _BOUNDS.items() if key in schema]
    return f"{kind or 'any'}{' and'.join(bounds)}"


def _check(registry: Registry, kinds: list[str], only: str | None) -> None:

    chosen = [
        (kind, name)
        for kind in kinds
        for name in ([only] if only else sorted({point.name for point in registry.points[kind]}))
    ]
    broken = 0
    for kind, name in chosen:
        try:
            look_up(registry, kind, name)
        except TensorFuzzError as error:
            broken += 1
            click.echo(printable(str(error)))
    click.echo(f"Checked {len(chosen)} entry points. Broken: {broken}.")
    if broken:
        sys.exit(ERROR)


def _print_schema() -> None:

    with redirect_stdout(sys.stderr):  # A plugin may print as it is imported.
        schema = config_schema(lambda text: click.echo(f"Left out: {printable(text)}", err=True))
    click.echo(json.dumps(schema, indent=2))


def _print_table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> None:
    # Not fitted to the terminal, which would cut long names short.
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        click.echo(printable("  ".join(map(str.ljust, row, widths)).rstrip()))
