"""Refuses a model that is too large for this machine, before anything slow is done with it."""

from pathlib import Path

import psutil

from tensorfuzz import ConfigError

# In float32 there are the twin and the source. The stored file and one tensor's work come on top.
_BYTES_FOR_A_WEIGHT = 2 * 4 + 2
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_memory(name: str, weight_count: int) -> None:
    needed, available = _BYTES_FOR_A_WEIGHT * weight_count, psutil.virtual_memory().available
    if _CONTAINER_LIMIT.is_file() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        available = min(available, int(limit))
    if needed > available:
        raise ConfigError(
            f"{name} has {weight_count / 1e9:,.1f} billion weights. Judging it in float32 needs "
            f"about {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free."
        )
