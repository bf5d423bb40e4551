"""Print built-ins.md, from the descriptions and options of the built-in plugins."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_INTRODUCTION = """\
# Built-in plugins

<!-- Generated: python docs/generate_built_ins.py > docs/built-ins.md -->

Options go in [the component's table](configuration.md#components), and
`tensorfuzz plugins KIND NAME` gives their types and bounds. A plugin that reads a file also takes
`path`. [Objectives](objectives.md), [seeds](seeds.md) and [models](models.md) have pages of
their own."""
_HEADINGS = {
    "objective": "Objectives",
    "sampler": "Samplers",
    "mutator": "Mutators",
    "coverage": "Coverage",
    "index": "Indexes",
    "decisions": "Decision coverage",
    "scheduler": "Schedulers",
    "launcher": "Launchers of workers",
    "reporter": "Reporters",
    "seeds": "Seed sources",
    "model": "Back ends",
    "domain": "Domains",
    "adapter": "Adapters",
}
# The engine's own keys, which every plugin's table takes.
_SHARED = ("use", "enabled", "preprocess", "postprocess")
_SHARED_BY_MODELS = ("channels", "outputs")


def _rows(kind: str, definitions: dict[str, Any]) -> Iterator[str]:
    described: dict[str, Any] = {}
    for key, plugin in definitions.items():
        if key.startswith(f"{kind}.") and plugin.get("x-distribution") == "tensorfuzz":
            yield f"| **`{plugin['title']}`** | | | {_cell(plugin['description'])} |"
            for name, option in plugin["properties"].items():
                is_shared = name in _SHARED + _SHARED_BY_MODELS * (kind == "model")
                if not is_shared and (name != "path" or "description" in option):
                    default = f"`{json.dumps(option['default'])}`" if "default" in option else ""
                    default = "required" if name in plugin.get("required", ()) else default
                    text = option.get("description", "")
                    first = described.setdefault(f"{name} {text}", plugin["title"])
                    text = text if first == plugin["title"] or not text else f"As for `{first}`."
                    yield f"| | `{name}` | {default} | {_cell(text)} |"


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def main() -> None:
    command = [str(Path(sys.executable).with_name("tensorfuzz")), "plugins", "--schema"]
    definitions = json.loads(subprocess.check_output(command))["$defs"]
    print(_INTRODUCTION)
    for kind, heading in _HEADINGS.items():
        print(f"\n## {heading}\n\n| name | option | default | |\n| --- | --- | --- | --- |")
        print(*_rows(kind, definitions), sep="\n")


if __name__ == "__main__":
    main()
