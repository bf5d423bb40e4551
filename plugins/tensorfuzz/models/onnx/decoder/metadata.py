"""What a decoder's graph, and the files beside it, say about it."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorfuzz import ConfigError
from tensorfuzz.models.common.decoder_files import SavedTokeniser, settings_of
from tensorfuzz.models.common.processors import saved_tokeniser
from tensorfuzz.models.onnx.graph import Graph, with_nested
from tensorfuzz.models.onnx.weights import attributes_of
from tensorfuzz.sdk.decoders import Setting, SettingName

# It counts each row's tokens in the mask and takes them to come first, so it pads on the right.
GROUPED_ATTENTION = "GroupQueryAttention"
_COSINES = 7  # The input of that operator which has a row for each position.
# The rest of a config describes the source, and changes nothing that the graph computes.
_READ_BY_RUNTIMES = ("context_length", "start_token", "end_tokens", "stop_tokens")


class Folder:
    """Hub repositories keep exports one folder below their other files."""

    def __init__(self, file: Path) -> None:
        folder = file.absolute().parent
        self._places = [folder, folder.parent] if folder.name.lower() == "onnx" else [folder]
        self._config, self._genai = self._json("config.json"), self._json("genai_config.json")
        self.tokeniser = None
        if found := self._find("tokenizer.json"):
            loaded = saved_tokeniser(found.parent, f"beside {file.name}")
            self.tokeniser = SavedTokeniser(loaded, found)

    @property
    def head_size(self) -> int | None:
        stated = self._genai.get("model", {}).get("decoder", {}).get("head_size")
        return stated or self._config.get("head_dim")

    def settings(self) -> dict[SettingName, Setting]:
        genai = self._genai.get("model", {})
        generation = genai or self._json("generation_config.json")
        found = settings_of(self._config, generation, self.tokeniser)
        if "context_length" in genai:
            key = "context_length in genai_config.json"
            found["context_length"] = Setting(key, genai["context_length"])
        return {name: each for name, each in found.items() if name in _READ_BY_RUNTIMES}

    def _find(self, name: str) -> Path | None:
        return next((each / name for each in self._places if (each / name).is_file()), None)

    def _json(self, name: str) -> dict[str, Any]:
        if (path := self._find(name)) is None:
            return {}
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"{path} is not a JSON object: {error}") from error


def settings_of_export(folder: Folder, graph: Graph) -> dict[SettingName, Setting]:
    stated, built_in = folder.settings(), _settings_in(graph)
    settings = stated | built_in
    # A table of positions that is longer than the stated context does no harm.
    lengths = [each["context_length"] for each in (stated, built_in) if "context_length" in each]
    if lengths:
        settings["context_length"] = min(lengths, key=lambda each: each.value)
    return settings


def _settings_in(graph: Graph) -> dict[SettingName, Setting]:
    found = dict[SettingName, Setting]()
    if epsilons := Counter(_epsilons(graph)).most_common(1):
        found["norm_epsilon"] = Setting("the norms' epsilon", epsilons[0][0])
    for node in with_nested(graph.written.node):
        if node.op_type != GROUPED_ATTENTION:
            continue
        if (window := attributes_of(node).get("local_window_size", -1)) > 0:
            found["sliding_window"] = Setting(f"local_window_size of {node.name}", window)
        for table in (n for n in node.input[_COSINES : _COSINES + 1] if n in graph.constants):
            found["context_length"] = Setting(f"rows of {table}", graph.constants[table].dims[0])
    return found


def _epsilons(graph: Graph) -> Iterator[float]:
    means = {node.output[0] for node in graph.written.node if node.op_type == "ReduceMean"}
    for node in graph.written.node:
        if "Normalization" in node.op_type and "epsilon" in (attributes := attributes_of(node)):
            yield attributes["epsilon"]
        elif node.op_type == "Add" and means.intersection(node.input):
            added = [graph.constant(name) for name in node.input if name in graph.constants]
            yield from (each.item() for each in added if each.size == 1)
