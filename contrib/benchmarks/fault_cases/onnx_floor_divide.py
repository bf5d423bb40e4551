"""An exported float `//` is floor(x / y), whose quotient can round up to a whole number, so the
bin is one too high just under a bin's edge. The report has float16; float32 does it more rarely.

https://github.com/microsoft/onnxscript/issues/989
"""

import functools
import tempfile
from typing import Any

import numpy as np
import onnxruntime
import torch

STEP = 0.37
_FOLDER = tempfile.TemporaryDirectory()


class Binned(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Embedding(32, 4)
        self.fixed = fixed

    def forward(self, distance: Any) -> Any:
        if self.fixed:
            bins = (distance / STEP).floor()
        else:
            bins = torch.div(distance, STEP, rounding_mode="floor")
        return self.table(bins.long()).mean(1)


def _distances() -> Any:
    return np.random.default_rng(0).uniform(0, 10, (16, 8)).astype(np.float32)


@functools.cache
def _export(fixed: bool) -> Any:
    path = f"{_FOLDER.name}/binned_{fixed}.onnx"
    torch.onnx.export(
        Binned(fixed),
        (torch.tensor(_distances()),),
        path,
        input_names=["distance"],
        output_names=["output"],
        dynamic_axes={"distance": {0: "batch"}},
        dynamo=False,
    )
    return path


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": _export(fixed),
        "reference": Binned(fixed),
        "seeds": {"distance": _distances()},
        "inputs": {"distance": {"range": (0, 10)}},
    }


def witness() -> dict[str, Any]:
    distance = _distances()[0]
    edges = np.arange(1, 27, dtype=np.float32) * np.float32(STEP)
    distance[0] = next(x for x in edges if x // np.float32(STEP) != np.floor(x / np.float32(STEP)))
    return {"distance": distance}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    batch = row["distance"][None]
    exported = onnxruntime.InferenceSession(_export(fixed)).run(None, {"distance": batch})[0]
    return not np.allclose(exported, Binned(fixed)(torch.tensor(batch)).detach(), atol=1e-4)
