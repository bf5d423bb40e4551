"""One ONNX Runtime session, on the device that was asked for and no other."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Protocol

import numpy as np
import onnxruntime

from tensorfuzz import Array, Arrays, ConfigError

DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class Edited(NamedTuple):
    content: bytes
    data_folder: Path
    is_rounded: bool
    weights: Arrays
    """Those that the content lacks."""
    stands_in: bool = False


class GraphRunner(Protocol):
    def run(self, inputs: Arrays) -> dict[str, Array]: ...


class OrtRunner:
    """Runs the file, or an `edited` copy of it."""

    def __init__(
        self,
        path: Path,
        device: str,
        labels: Mapping[str, Sequence[Any]],
        edited: Edited | None = None,
        optimise: bool = True,
        profile: Path | None = None,
    ) -> None:
        provider, self._labels = provider_for(device), labels
        options = quiet_options(optimise)
        if profile:
            options.enable_profiling, options.profile_file_prefix = True, str(profile)
        if edited:
            options.add_session_config_entry(DATA_FOLDER, str(edited.data_folder))
            # An arena would hold on to all the inner tensors of the largest batch, and then some.
            # It is worth that to a copy which takes the file's place, and so runs every batch.
            options.enable_cpu_mem_arena = edited.is_rounded or edited.stands_in
        if edited and edited.weights:
            self._weights = [
                *map(onnxruntime.OrtValue.ortvalue_from_numpy, edited.weights.values())
            ]
            options.add_external_initializers(list(edited.weights), self._weights)
        skipped = ["EliminateIdentity"] if edited and edited.is_rounded else []
        try:
            self._session = onnxruntime.InferenceSession(
                edited.content if edited else path, options, [provider], disabled_optimizers=skipped
            )
        except Exception as error:  # Its errors share no narrower class.
            raise ConfigError(f"ONNX Runtime cannot load {path}: {error}") from error
        if provider not in self._session.get_providers():
            raise ConfigError(f"ONNX Runtime could not start the device {device!r}.")
        self._session.disable_fallback()
        self._names = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Arrays) -> dict[str, Array]:
        results = self._session.run(self._names, dict(inputs))
        named = zip(self._names, results, strict=True)
        return {name: as_array(each, self._labels.get(name)) for name, each in named}

    def end_profile(self) -> Counter[str]:
        """Return the kernels that have run, each with the types and shapes of its arguments."""
        events = json.loads(Path(self._session.end_profiling()).read_bytes())
        return Counter(
            repr([each["name"], each["args"]["op_name"], each["args"]["input_type_shape"]])
            for each in events
            if each["name"].endswith("_kernel_time") and not _is_a_copy(each["args"])
        )


def _is_a_copy(kernel: Mapping[str, Any]) -> bool:
    """The optimiser drops such a node, unless its result is exposed."""
    if kernel["op_name"] == "ReorderOutput":  # Out of the layout that convolutions run in.
        return True
    keeps_type = kernel["input_type_shape"] == kernel["output_type_shape"]
    return kernel["op_name"] in ("Cast", "Identity") and keeps_type


def with_the_same_kernels(
    path: Path, labels: Mapping[str, Sequence[Any]], edited: Edited, rows: Arrays
) -> OrtRunner | None:
    """Return a session of the edited copy on the CPU, if it runs just what the file does.

    Exposing a tensor may undo a fusion, and a fused kernel may have faults of its own.
    """
    try:
        with TemporaryDirectory() as folder:
            plain = OrtRunner(path, "cpu", labels, profile=Path(folder, "plain"))
            outputs, kernels = plain.run(rows), plain.end_profile()
            del plain
            copy = OrtRunner(path, "cpu", labels, edited, profile=Path(folder, "edited"))
            values, own = copy.run(rows), copy.end_profile()
    except Exception:  # Then it is not known, and the caller goes on running the file itself.
        return None
    agree = all(each.tobytes() == values[name].tobytes() for name, each in outputs.items())
    return copy if kernels and kernels == own and agree else None


def quiet_options(optimise: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors still raise. A fuzzer would fill the log with them.
    # Idle threads would spin while the other model, or the engine, needs the cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def provider_for(device: str) -> str:
    available = onnxruntime.get_available_providers()
    short = {name.removesuffix("ExecutionProvider").lower(): name for name in available}
    if provider := short.get(device.removesuffix("ExecutionProvider").lower()):
        return str(provider)
    raise ConfigError(f"ONNX Runtime has no device {device!r} here. It has {list(short)}.")


def as_array(result: Any, labels: Sequence[Any] | None) -> Array:
    if isinstance(result, list) and result and isinstance(result[0], dict):
        # Converted scikit-learn classifiers give a map of probabilities for each row. ONNX Runtime
        # sorts its keys.
        return np.array([[row[key] for key in labels or row] for row in result], np.float32)
    return np.asarray(result)
