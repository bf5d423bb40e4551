"""The limits on how many seeds there are and how large, checked before the slow part of a read."""

from pathlib import Path

from tensorfuzz import ConfigError

MAX_SEEDS = 100_000
MAX_BYTES = 2**30
MAX_TEXT_FILE_BYTES = 2**26
_FEWER = "A few hundred varied seeds are plenty."


def check_size(source: object, count: int = 0, size: int = 0, remedy: str = _FEWER) -> None:
    """Refuse `count` seeds of `size` bytes in all, if either is too much."""
    if count > MAX_SEEDS:
        raise ConfigError(f"{source}: there are more seeds than the limit, {MAX_SEEDS:,}. {remedy}")
    if size > MAX_BYTES:
        raise ConfigError(
            f"{source}: the seeds take {size / 2**30:.2f} GiB, and the limit is 1 GiB. {remedy}"
        )


def check_text_file(path: Path) -> None:
    if path.is_file() and path.stat().st_size > MAX_TEXT_FILE_BYTES:
        raise ConfigError(
            f"{path} is larger than the limit for a text file of seeds, 64 MiB. {_FEWER}"
        )
