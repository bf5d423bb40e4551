"""Reads as much of the source as its back end shows."""

from tensorfuzz import Arrays, Bench
from tensorfuzz.comparing.twin.intervention import Intervention


def source_values(bench: Bench, row: Arrays) -> Arrays:
    return walk_source(bench, row).values


def walk_source(bench: Bench, row: Arrays) -> Intervention:
    """Return the record of a walk. A source that has none gives its layers, and no steps."""
    try:
        bench.reference.walk(row, {}, record := Intervention(keeps_values=True))
    except NotImplementedError:
        return Intervention(values=dict(bench.reference.layers(row)))
    return record


def source_weights(bench: Bench) -> Arrays:
    try:
        return {name: each.values for name, each in bench.reference.weights().items()}
    except NotImplementedError:
        return {}
