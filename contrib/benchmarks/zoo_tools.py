"""The real tools that the zoo goes through, at their default settings. To add one, add a row."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays
from zoo_networks import MOST_TOKENS, Architecture, sentences, tokeniser

SEED_COUNT = 16
_ROWS_TO_CALIBRATE = 200


@dataclass(frozen=True)
class Subject:
    """A model, sound or broken, and the folder for its files."""

    architecture: Architecture
    model: Any
    folder: Path

    @cached_property
    def example(self) -> tuple[Any, ...]:
        import torch

        return tuple(map(torch.tensor, self.architecture.rows(3, 2).values()))

    @property
    def names(self) -> list[str]:
        return list(self.architecture.rows(1, 2))

    @property
    def free_axes(self) -> tuple[Any, ...]:
        """As `torch.export` takes them."""
        from torch.export import Dim

        most = {"batch": 10_000, "tokens": MOST_TOKENS}
        free = self.architecture.free_axes.items()
        sizes = {at: Dim(name, max=most[name]) if name in most else Dim.AUTO for at, name in free}
        return (sizes,) * len(self.names)

    def seeds_and_reference(self, for_a_file: bool = True) -> tuple[Any, Any]:
        """A file is set against the source's folder and, for text, searched from sentences."""
        architecture = self.architecture
        seeds = architecture.rows(SEED_COUNT, 0)
        if not (for_a_file and architecture.family == "transformers"):
            return seeds, self.model
        if not (source := self.folder / "source").exists():
            self.model.save_pretrained(source)
            if not architecture.shape:
                tokeniser().save_pretrained(source)
        return seeds if architecture.shape else sentences(SEED_COUNT, 0), source

    def positional(self) -> Any:
        """Exporters want tensors in and tensors out."""
        import torch

        if self.architecture.family == "torch":
            return self.model
        model, (name, *_), outputs = self.model, self.names, self.architecture.outputs

        class OfTokens(torch.nn.Module):  # type: ignore[misc]
            def forward(self, input_ids: Any, attention_mask: Any) -> Any:
                result = self.model(input_ids=input_ids, attention_mask=attention_mask)
                return tuple(result[each] for each in outputs)

        class OfOneTensor(torch.nn.Module):  # type: ignore[misc]
            def forward(self, x: Any) -> Any:
                result = self.model(**{name: x})
                return tuple(result[each] for each in outputs)

        wrapper = OfTokens() if name == "input_ids" else OfOneTensor()
        wrapper.model = model
        return wrapper.eval()


def _onnx(subject: Subject, path: Path, dynamo: bool) -> None:
    import torch

    axes = dict.fromkeys(subject.names, subject.architecture.free_axes)
    torch.onnx.export(
        subject.positional(),
        subject.example,
        path,
        input_names=subject.names,
        output_names=list(subject.architecture.outputs),
        dynamo=dynamo,
        verbose=False,
        **{"dynamic_shapes": subject.free_axes} if dynamo else {"dynamic_axes": axes},
    )


def _plain(subject: Subject) -> Path:
    """Return the float32 file that ONNX Runtime's tools start from."""
    return Path(TOOLS["onnx, TorchScript"].convert(subject))


def _optimised(subject: Subject, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(_plain(subject))).save_model_to_file(str(path))


def _float16(subject: Subject, path: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = convert_float_to_float16(onnx.load(_plain(subject)), keep_io_types=True)
    OnnxModel(converted).save_model_to_file(str(path))


def _dynamic(subject: Subject, path: Path, **options: Any) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(_plain(subject), path, **options)


def _static(subject: Subject, path: Path, form: str, **options: Any) -> None:
    from onnxruntime.quantization import QuantFormat, quantize_static

    pending = iter([subject.architecture.rows(_ROWS_TO_CALIBRATE, 1)])
    reader = SimpleNamespace(get_next=lambda: next(pending, None))
    quantize_static(_plain(subject), path, reader, quant_format=QuantFormat[form], **options)


def _four_bits(subject: Subject, path: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(_plain(subject)))
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))


def _exported(subject: Subject) -> Any:
    import torch

    wrapper = subject.positional()
    return torch.export.export(wrapper, subject.example, dynamic_shapes=subject.free_axes)


def _compiled(subject: Subject) -> Any:
    import torch

    torch.compiler.reset()
    return torch.compile(copy.deepcopy(subject.model))


def _torchao(subject: Subject) -> Any:
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    quantize_(model := copy.deepcopy(subject.model), Int8WeightOnlyConfig())
    return model


def _torch_dynamic(subject: Subject) -> Any:
    from torch.ao.quantization import quantize_dynamic

    return quantize_dynamic(subject.model)


def _litert(subject: Subject, path: Path, form: str) -> None:
    import tensorflow as tf

    if not (saved := subject.folder / "saved").exists():
        subject.model.export(saved, verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved))
    if form != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if form == "int8":
        (rows,) = subject.architecture.rows(_ROWS_TO_CALIBRATE, 1).values()
        converter.representative_dataset = lambda: ([row[None]] for row in rows)
    path.write_bytes(converter.convert())


def _skl2onnx(subject: Subject, path: Path) -> None:
    from skl2onnx import to_onnx

    (row,) = subject.architecture.rows(1, 2).values()
    path.write_bytes(to_onnx(subject.model, row).SerializeToString())


@dataclass(frozen=True)
class Tool:
    families: tuple[str, ...]
    make: Callable[..., Any]
    file: str | None = None
    """The name of what it writes. Without one, it returns a live model."""
    rounds: bool = False

    def convert(self, subject: Subject) -> Any:
        if self.file is None:
            return self.make(subject)
        if not (path := subject.folder / self.file).exists():
            self.make(subject, path)
        return path


_TORCH, _KERAS = ("transformers", "torch"), ("keras",)
TOOLS = {
    "onnx, TorchScript": Tool(_TORCH, partial(_onnx, dynamo=False), "script.onnx"),
    "onnx, dynamo": Tool(_TORCH, partial(_onnx, dynamo=True), "dynamo.onnx"),
    "ORT optimiser": Tool(_TORCH, _optimised, "optimised.onnx"),
    "ORT float16": Tool(_TORCH, _float16, "float16.onnx", rounds=True),
    "ORT dynamic": Tool(_TORCH, _dynamic, "dynamic.onnx", rounds=True),
    "ORT QDQ": Tool(_TORCH, partial(_static, form="QDQ"), "qdq.onnx", rounds=True),
    "ORT QOperator": Tool(_TORCH, partial(_static, form="QOperator"), "qop.onnx", rounds=True),
    # Without this option, the integer kernels of CPUs that lack VNNI saturate.
    "ORT dynamic, reduce_range": Tool(
        _TORCH, partial(_dynamic, reduce_range=True), "dynamic7.onnx", rounds=True
    ),
    "ORT QDQ, reduce_range": Tool(
        _TORCH, partial(_static, form="QDQ", reduce_range=True), "qdq7.onnx", rounds=True
    ),
    "ORT 4 bits": Tool(_TORCH, _four_bits, "4bits.onnx", rounds=True),
    "torch.export": Tool(_TORCH, _exported),
    "torch.compile": Tool(_TORCH, _compiled),
    "torchao": Tool(_TORCH, _torchao, rounds=True),
    "torch dynamic": Tool(_TORCH, _torch_dynamic, rounds=True),
    "LiteRT": Tool(_KERAS, partial(_litert, form="float32"), "float32.tflite"),
    "LiteRT float16": Tool(_KERAS, partial(_litert, form="float16"), "float16.tflite", rounds=True),
    "LiteRT dynamic": Tool(_KERAS, partial(_litert, form="dynamic"), "dynamic.tflite", rounds=True),
    "LiteRT int8": Tool(_KERAS, partial(_litert, form="int8"), "int8.tflite", rounds=True),
    "skl2onnx": Tool(("sklearn",), _skl2onnx, "trees.onnx"),
}


def plain_outputs(model: Any, architecture: Architecture, rows: Arrays) -> list[Array]:
    """Run a source or an export on its own library, with nothing of TensorFuzz's."""
    if isinstance(model, Path):
        return of_onnx(model, rows) if model.suffix == ".onnx" else _of_litert(model, rows)
    if architecture.family == "sklearn":
        return [getattr(model, "predict_proba", model.predict)(*rows.values())]
    if architecture.family == "keras":
        return [np.array(model(*rows.values()))]
    import torch

    tensors = {name: torch.tensor(column) for name, column in rows.items()}
    with torch.no_grad():
        if isinstance(model, torch.export.ExportedProgram):
            result = model.module()(*tensors.values())
        else:
            result = model(**tensors)
    if isinstance(result, dict):
        result = tuple(result[name] for name in architecture.outputs)
    return [each.numpy() for each in (result if isinstance(result, tuple) else [result])]


def of_onnx(path: Path, rows: Arrays, saturating: bool = True) -> list[Array]:
    """Without `saturating`, the runtime takes slower integer kernels, which are exact."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not saturating and path.name.startswith("qdq"):  # Unfused, it computes in floats.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    elif not saturating:
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    feeds = dict(zip((each.name for each in session.get_inputs()), rows.values(), strict=True))
    outputs = session.run(None, feeds)
    if isinstance(outputs[-1], list):  # A classifier's maps of probabilities.
        return [np.array([[*each.values()] for each in outputs[-1]])]
    return list(outputs)


def _of_litert(path: Path, rows: Arrays) -> list[Array]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    run = interpreter.get_signature_runner()
    return list(run(**dict(zip(run.get_input_details(), rows.values(), strict=True))).values())
