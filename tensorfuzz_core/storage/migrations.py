"""Reads the search state of format 1, which kept some figures by their position."""

from collections.abc import Mapping

from tensorfuzz_core.spec.arrays import Array

# An array's rows, each with the name that it has now.
_ROWS = {
    "counts": ("hits", "next_check", "misses", "spent"),
    "recent": ("recent/rows", "recent/executions", "recent/reward"),
    "totals": ("executions", "novel", "closer", "failed"),
    "samples": ("executions", "seconds", "corpus_size", "coverage"),
}


def from_format_1(part: Mapping[str, Array]) -> dict[str, Array]:
    named = dict(part)
    if (samples := part.get("samples")) is not None:
        samples = samples if len(samples) else samples.reshape(0, 4)
        named |= {"samples": samples.T, "closeness": samples[:, 4:]}
    for name in _ROWS.keys() & part.keys():
        named |= zip(_ROWS[name], named.pop(name), strict=False)
    return named
