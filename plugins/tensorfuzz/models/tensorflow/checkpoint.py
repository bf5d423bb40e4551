"""The back end for the TensorFlow 1 checkpoints that the 2018 TensorFuzz reads."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr

from tensorfuzz import ConfigError, ModelInfo, hookimpl
from tensorfuzz.models.tensorflow.back_end import TensorFlowBackEnd
from tensorfuzz.models.tensorflow.file_access import FileAccess

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


class Checkpoint(TensorFlowBackEnd):
    """A .meta graph with the collections input_tensors, coverage_tensors and metadata_tensors.

    Its outputs are named coverage_0, metadata_0 and so on, and its inputs as in the graph.
    """

    path: Path
    """The .meta file, or a folder, whose latest checkpoint is then used."""
    allow_code: bool = False
    """Run a graph that can touch files or run code. Only for files that you trust."""

    _frozen: Any = PrivateAttr()
    _fed: dict[str, str] = PrivateAttr()
    """Each input that the outputs depend on, and its placeholder in the frozen graph."""
    _fetched: dict[str, str] = PrivateAttr()

    @hookimpl
    def describe(self) -> ModelInfo:
        return self._described(f"TensorFlow 1, {self._meta_file().stem}")

    def _meta_file(self) -> Path:
        if not self.path.is_dir():
            return self.path
        # Not latest_checkpoint, which finds nothing once the folder has been moved.
        numbers = {p: re.search(r"\d*$", p.stem) for p in sorted(self.path.glob("*.meta"))}
        if not numbers:
            raise ConfigError(f"{self.path} holds no .meta file.")
        return max(numbers, key=lambda path: int(found[0] or 0) if (found := numbers[path]) else 0)

    def _load(self) -> None:
        import tensorflow as tf

        v1, meta = tf.compat.v1, self._meta_file()
        try:
            with tf.Graph().as_default() as graph, v1.Session() as session:
                saver = v1.train.import_meta_graph(str(meta), clear_devices=True)
                inputs = self._read_collections(graph)
                if not self.allow_code:
                    self._refuse_file_access(session.graph_def, saver, inputs)
                if saver is not None:
                    saver.restore(session, str(meta.with_suffix("")))
                self._freeze(session, inputs)
        except ConfigError:
            raise
        except Exception as error:
            reason = " ".join(str(error).split())[:400]
            raise ConfigError(f"Cannot load {meta}: {reason}") from error

    def _read_collections(self, graph: Any) -> list[Any]:
        inputs = graph.get_collection("input_tensors")
        self._fetched = {
            f"{kind}_{number}": tensor.name
            for kind in ("coverage", "metadata")
            for number, tensor in enumerate(graph.get_collection(f"{kind}_tensors"))
        }
        if not inputs or not self._fetched:
            raise ConfigError(
                f"{self._meta_file()} needs the collection input_tensors, and coverage_tensors "
                f"or metadata_tensors. It has {graph.get_all_collection_keys()}."
            )
        return list(inputs)

    def _refuse_file_access(self, graph: Any, saver: Any, inputs: list[Any]) -> None:
        access = FileAccess(graph, self._meta_file())
        access.check_stand_ins()
        if saver is not None:
            access.check_restoring(saver.saver_def)
        # Freezing reads each variable, by these names.
        variables = [n.name for n in graph.node if n.op in _VARIABLES]
        access.check_run([*variables, *(f"{name}/Read/ReadVariableOp" for name in variables)])
        access.check_run(self._fetched.values(), fed=[each.name for each in inputs])

    def _freeze(self, session: Any, inputs: list[Any]) -> None:
        """Keep only what lies between inputs and outputs: a data pipeline often comes before."""
        import tensorflow as tf

        v1 = tf.compat.v1
        ends = [name.partition(":")[0] for name in self._fetched.values()]
        needed = [*ends, *(tensor.op.name for tensor in inputs)]
        constant = v1.graph_util.convert_variables_to_constants(session, session.graph_def, needed)
        names = {t.name.removesuffix(":0").replace(":", "_"): t for t in inputs}
        with tf.Graph().as_default() as cut:
            holders = {n: v1.placeholder(t.dtype, t.shape, "fuzzed") for n, t in names.items()}
            mapping = {tensor.name: holders[name] for name, tensor in names.items()}
            results = tf.import_graph_def(constant, mapping, list(self._fetched.values()))
            results = [tf.identity(each) for each in results]
        self._fetched = {n: each.name for n, each in zip(self._fetched, results, strict=True)}
        self._frozen = v1.graph_util.extract_sub_graph(
            cut.as_graph_def(), [r.op.name for r in results]
        )
        kept = {node.name: node.op for node in self._frozen.node}
        self._fed = {name: each.name for name, each in holders.items() if each.op.name in kept}
        self._declared = {n: tf.TensorSpec(names[n].shape, names[n].dtype) for n in self._fed}
        for name, kind in kept.items():
            if kind == "Placeholder" and f"{name}:0" not in self._fed.values():
                missing = name.removeprefix("import/")
                raise ConfigError(f"The graph needs {missing!r}, which is not in input_tensors.")

    def _call(self, tensors: Mapping[str, Any], layers: tuple[str, ...]) -> Mapping[str, Any]:
        import tensorflow as tf

        mapping = {holder: tensors[name] for name, holder in self._fed.items()}
        results = tf.import_graph_def(self._frozen, mapping, list(self._fetched.values()), name="")
        return dict(zip(self._fetched, results, strict=True))
