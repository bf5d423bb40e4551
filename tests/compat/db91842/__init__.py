"""What the release db91842 offered and stored. Nothing in this folder is ever edited."""

import json
import shutil
from importlib.metadata import entry_points
from pathlib import Path

from click.testing import CliRunner

FOLDER = Path(__file__).parent
SURFACE = json.loads((FOLDER / "surface.json").read_text(encoding="utf-8"))


def copy_of(name, parent):
    return Path(shutil.copytree(FOLDER / name, parent / name))


def main():
    return entry_points(group="console_scripts")["tensorfuzz"].load()


def command(*arguments, status=0):
    """Return what the command prints. It runs in this process, so a framework loads only once."""
    result = CliRunner().invoke(main(), [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout
