"""The back end for TensorFlow SavedModels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import PrivateAttr

from tensorfuzz import ConfigError, ModelInfo, hookimpl
from tensorfuzz.models.tensorflow.back_end import TensorFlowBackEnd
from tensorfuzz.sdk import name_outputs

_MUST_COMPILE = b"_XlaMustCompile\x12\x02\x28\x01"
"""That attribute, set to true, as protobuf writes it. So asking does not load TensorFlow."""


class SavedModel(TensorFlowBackEnd):
    """One signature of a SavedModel folder."""

    path: Path
    optimize: bool | Literal["both"] = "both"
    """Other runtimes and converters lack the rewrites that hide a fault in TensorFlow's own."""
    signature: str = "serving_default"
    """The one to call."""
    allow_code: bool = False
    """Run a graph that can touch files or run code. Only for models that you trust."""

    _loaded: Any = PrivateAttr()
    """The signature's variables live only as long as this does."""

    @hookimpl
    def describe(self) -> ModelInfo:
        return self._described("SavedModel")

    def _is_compiled(self) -> bool:
        graph = self.path / "saved_model.pb"
        return graph.is_file() and _MUST_COMPILE in graph.read_bytes()

    def _load(self) -> None:
        import tensorflow as tf

        from tensorfuzz.models.tensorflow.saved_graph import refuse_file_access

        try:
            if not self.allow_code:  # Loading runs parts of the graph already.
                refuse_file_access(self.path, self.signature)
            self._loaded = tf.saved_model.load(str(self.path))
        except ConfigError:
            raise
        except Exception as error:
            reason = " ".join(str(error).split())[:400]
            raise ConfigError(f"Cannot load {self.path}: {reason}") from error
        signatures = self._loaded.signatures
        if self.signature not in signatures:
            raise ConfigError(
                f"{self.path} has no signature {self.signature!r}. It has {list(signatures)}."
            )
        self._declared = dict(signatures[self.signature].structured_input_signature[1])

    def _call(self, tensors: Mapping[str, Any], layers: tuple[str, ...]) -> Mapping[str, Any]:
        return name_outputs(self._loaded.signatures[self.signature](**tensors))
