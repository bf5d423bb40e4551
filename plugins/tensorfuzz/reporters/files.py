"""Saves what a reporter has made."""

from pathlib import Path


def write_text(path: Path, text: str) -> None:
    """Replace a file whole or not at all."""
    partial = path.with_name(f"{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
