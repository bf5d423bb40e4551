"""A model masks its padding only under a Python `if`. Exported by tracing an unpadded clip, it
never masks. `length`, the number of real frames on axis 1 of `features`, may be from 1 to 32.

https://github.com/SeanNaren/deepspeech.pytorch/issues/600
"""

import functools
import tempfile
from typing import Any

import numpy as np
import onnxruntime
import torch

FRAMES = 32
_FOLDER = tempfile.TemporaryDirectory()


class Acoustic(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.convolution = torch.nn.Conv1d(4, 6, 3, padding=1)
        self.fixed = fixed

    def forward(self, features: Any, length: Any) -> Any:
        frames = self.convolution(features).relu()
        if self.fixed or length.min() < FRAMES:
            frames = frames * (torch.arange(FRAMES) < length[:, None, None])
        return frames.sum(-1) / length[:, None]


def _seeds() -> Any:
    features = np.random.default_rng(0).normal(size=(16, 4, FRAMES)).clip(-4, 4)
    return {"features": features.astype(np.float32), "length": np.full(16, FRAMES)}


@functools.cache
def _export(fixed: bool) -> Any:
    path, seeds = f"{_FOLDER.name}/acoustic_{fixed}.onnx", _seeds()
    torch.onnx.export(
        Acoustic(fixed),
        tuple(torch.tensor(column) for column in seeds.values()),
        path,
        input_names=list(seeds),
        output_names=["output"],
        dynamic_axes={name: {0: "batch"} for name in seeds},
        dynamo=False,
    )
    return path


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": _export(fixed),
        "reference": Acoustic(fixed),
        "seeds": _seeds(),
        "inputs": {"features": {"range": (-4, 4)}, "length": {"range": (1, FRAMES)}},
    }


def witness() -> dict[str, Any]:
    return {"features": _seeds()["features"][0], "length": np.int64(20)}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    batch = {name: np.asarray(value)[None] for name, value in row.items()}
    exported = onnxruntime.InferenceSession(_export(fixed)).run(None, batch)[0]
    source = Acoustic(fixed)(**{k: torch.tensor(v) for k, v in batch.items()}).detach().numpy()
    return not np.allclose(exported, source, rtol=1e-4, atol=1e-5)
