"""The commands that describe what is installed."""

import click


@click.command()
def plugins() -> None:
    """List the installed plugins, without importing any."""
    from rich.console import Console
    from rich.table import Table

    from tensorfuzz_core.registry import Registry, distribution_of, is_suffix

    table = Table("kind", "name", "files", "distribution", "version", box=None, pad_edge=False)
    for kind, points in Registry().points.items():
        for point in sorted(points, key=lambda each: each.name):
            if not is_suffix(point.name):
                files = [p.name for p in points if is_suffix(p.name) and p.value == point.value]
                release = point.dist.version if point.dist else ""
                table.add_row(kind, point.name, " ".join(files), distribution_of(point), release)
    Console(markup=False, emoji=False).print(table)
