"""Models as a user hands them to TensorFuzz, and the same on their bare runtimes."""

import runpy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

BERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_FILES = Path(__file__).parent / "files"
_DIGITS = Path(__file__).parents[2] / "plugins/tensorfuzz/demo/digits.npz"
_TOKENS = 32
_Batch = dict[str, Any]


@dataclass(frozen=True)
class Pretrained:
    """Paths are in the folder that pretrained_exports.py writes."""

    model: str
    seeds: str
    """What the seeds are: "tokens", "text" or "photos"."""
    reference: str | None = None
    executions: int = 2_000
    """Those of a short call."""

    @property
    def models(self) -> list[str]:
        return [self.model, *filter(None, [self.reference])]

    def import_libraries(self) -> None:
        """Any program that runs these models pays for this, so neither side is timed on it."""
        for name in self.models:
            import_module("onnxruntime" if name.endswith(".onnx") else "torch")
        if self.seeds == "text":
            _tokeniser()

    def settings(self, folder: Path) -> dict[str, Any]:
        given = [_for_the_fuzzer(name, folder) for name in self.models]
        settings = dict(zip(("model", "reference"), given, strict=False))
        if self.seeds == "text":
            return settings | {"seeds": folder / "distilbert/sentences.txt"}
        if self.seeds == "photos":
            limits = {"image": {"max_change": 0.016}}
            return settings | {"seeds": _FILES / "photos", "inputs": limits}
        return settings | {"seeds": _token_ids(10), "inputs": {"input_ids": {"range": (0, 30_521)}}}

    def batches(self, size: int, texts: Sequence[str]) -> list[_Batch]:
        """Return one batch, or all the texts. Those of one length go together, unpadded."""
        if self.seeds == "text":
            return list(_by_length(texts, size))
        return [_token_ids(size) if self.seeds == "tokens" else _pixels(size)]

    def runtimes(self, folder: Path) -> list[Callable[[_Batch], object]]:
        return [_bare(name, folder) for name in self.models]


@dataclass(frozen=True)
class Digits:
    """A small Keras classifier of MNIST images, as it is or as a plain function."""

    file: str
    black: float
    """The value of a black pixel. White is 1."""
    executions: int
    as_function: Callable[[Any], Callable[[Any], Any]] | None = None
    seeds, reference = "digits", None

    def import_libraries(self) -> None:
        import_module("keras")

    def settings(self, folder: Path) -> dict[str, Any]:
        net = self._load()
        model = self.as_function(net) if self.as_function else net
        return {
            "model": model,
            "seeds": self._images(),
            "inputs": {"*": {"range": (self.black, 1)}},
        }

    def batches(self, size: int, texts: Sequence[str]) -> list[_Batch]:
        return [{"image": np.resize(images := self._images(), (size, *images.shape[1:]))}]

    def runtimes(self, folder: Path) -> list[Callable[[_Batch], object]]:
        function = (self.as_function or _traced)(self._load())
        return [lambda batch: function(batch["image"])]

    def _load(self) -> Any:
        return import_module("keras").saving.load_model(_FILES / self.file)

    def _images(self) -> Any:
        with np.load(_DIGITS) as digits:
            return self.black + (digits["image"] + 1) / 2 * (1 - self.black)


def _traced(net: Any) -> Callable[[Any], Any]:
    """From NumPy and back, with TensorFlow's graph optimiser."""
    tf = import_module("tensorflow")
    traced = tf.function(net, input_signature=[tf.TensorSpec((None, 28, 28, 1))])
    return lambda image: traced(np.asarray(image)).numpy()


def _in_numpy(net: Any) -> Callable[[Any], Any]:
    weights = net.get_weights()
    *hidden, (last_kernel, last_bias) = zip(weights[::2], weights[1::2], strict=True)

    def perceptron(image: Any) -> Any:
        values = image.reshape(len(image), -1)
        for kernel, bias in hidden:
            values = np.maximum(values @ kernel + bias, 0)
        return values @ last_kernel + last_bias

    return perceptron


Workload = Pretrained | Digits
WORKLOADS: dict[str, Workload] = {
    "perceptron, Keras": Digits("mnist_mlp.keras", -1, 500_000),
    "perceptron, function": Digits("mnist_mlp.keras", -1, 500_000, _traced),
    "perceptron, NumPy": Digits("mnist_mlp.keras", -1, 500_000, _in_numpy),
    "convolutional, Keras": Digits("mnist_cnn.keras", 0, 100_000),
    "convolutional, function": Digits("mnist_cnn.keras", 0, 100_000, _traced),
    "DistilBERT, ONNX, token ids": Pretrained("distilbert/ok_float32.onnx", "tokens"),
    "DistilBERT, ONNX, text": Pretrained("distilbert/ok_float32.onnx", "text"),
    "DistilBERT, PyTorch, text": Pretrained(f"hf://{BERT}", "text"),
    "DistilBERT, ONNX against PyTorch": Pretrained(
        "distilbert/ok_float32.onnx", "text", f"hf://{BERT}"
    ),
    "ResNet-18, ONNX": Pretrained("resnet18/source.onnx", "photos"),
    "ResNet-18, PyTorch": Pretrained("resnet18", "photos"),
    "ResNet-18, int8 against float32": Pretrained(
        "resnet18/ok_int8.onnx", "photos", "resnet18/source.onnx"
    ),
}


def _for_the_fuzzer(name: str, folder: Path) -> Any:
    return folder / name if name.endswith(".onnx") else _resnet() if name == "resnet18" else name


def _bare(name: str, folder: Path) -> Callable[[_Batch], object]:
    if name.endswith(".onnx"):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Wasted CPU time.
        session = onnxruntime.InferenceSession(folder / name, options)
        return lambda batch: session.run(None, batch)
    import torch

    if name == "resnet18":
        net = _resnet()
    else:
        net = import_module("transformers").AutoModelForSequenceClassification.from_pretrained(BERT)
    return torch.no_grad()(lambda batch: net(**{n: torch.from_numpy(c) for n, c in batch.items()}))  # type: ignore[no-any-return]


def _resnet() -> Any:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/bfloat16_resnet.py"))
    net = example["ResNet18"]()
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return net.eval()


def _tokeniser() -> Any:
    return import_module("transformers").AutoTokenizer.from_pretrained(BERT)


def _token_ids(count: int) -> _Batch:
    ids = np.random.default_rng(0).integers(1_000, 30_000, (count, _TOKENS))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def _pixels(count: int) -> _Batch:
    files = sorted((_FILES / "photos").iterdir())
    pictures = [np.asarray(Image.open(each).convert("RGB")) for each in files]
    rows = np.stack(pictures).transpose(0, 3, 1, 2).astype(np.float32) / 255
    return {"image": np.resize(rows, (count, *rows.shape[1:]))}


def _by_length(texts: Sequence[str], size: int) -> Iterator[_Batch]:
    rows = sorted(_tokeniser()(list(texts), truncation=True)["input_ids"], key=len)
    for _, alike in groupby(rows, len):
        every = np.array(list(alike))
        for ids in np.array_split(every, -(-len(every) // size)):
            yield {"input_ids": ids, "attention_mask": np.ones_like(ids)}
