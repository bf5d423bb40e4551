"""A detector returns early when nothing passes its threshold. Tracing drops that branch, so the
export raises on an image with no objects. As is usual for a detector, it takes one image, and its
outputs have a row for each detection and no batch axis.

https://github.com/pytorch/vision/issues/2251
"""

import functools
import tempfile
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch.nn import functional

_FOLDER = tempfile.TemporaryDirectory()


class Detector(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, fixed: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.regions = torch.nn.Conv2d(1, 8, 4, 4)
        self.box = torch.nn.Linear(8, 4)
        self.fixed = fixed

    def forward(self, image: Any) -> Any:
        scores = functional.avg_pool2d(image, 4).flatten()
        regions = self.regions(image)[0].flatten(1).T.reshape(16, 2, 4)
        kept = torch.nonzero(scores > 0.5)[:, 0]
        if self.fixed:
            return self.box(regions[kept].reshape(-1, 8)), scores[kept]
        if kept.numel() == 0:
            return image.new_zeros(0, 4), image.new_zeros(0)
        return self.box(regions[kept].reshape(kept.shape[0], -1)), scores[kept]


def _images() -> Any:
    rng = np.random.default_rng(0)
    images = rng.uniform(0, 0.3, (16, 1, 16, 16)).astype(np.float32)
    for image in images:
        for y, x in rng.integers(0, 4, (rng.integers(1, 5), 2)) * 4:
            image[0, y : y + 4, x : x + 4] = rng.uniform(0.6, 0.9, (4, 4))
    return images


@functools.cache
def _export(fixed: bool) -> Any:
    path = f"{_FOLDER.name}/detector_{fixed}.onnx"
    torch.onnx.export(
        Detector(fixed),
        (torch.tensor(_images()[:1]),),
        path,
        input_names=["image"],
        output_names=["output_0", "output_1"],
        dynamic_axes={"output_0": {0: "detections"}, "output_1": {0: "detections"}},
        dynamo=False,
    )
    return path


def settings(fixed: bool = False) -> dict[str, Any]:
    return {
        "model": _export(fixed),
        "reference": Detector(fixed),
        "seeds": {"image": _images()},
        "inputs": {"image": {"range": (0, 1)}},
    }


def witness() -> dict[str, Any]:
    return {"image": np.full((1, 16, 16), 0.1, np.float32)}


def fails(row: dict[str, Any], fixed: bool = False) -> bool:
    batch = row["image"][None]
    source = [part.detach().numpy() for part in Detector(fixed)(torch.tensor(batch))]
    session = onnxruntime.InferenceSession(_export(fixed))
    try:
        exported = session.run(None, {"image": batch})
    except Exception:
        return True
    pairs = zip(exported, source, strict=True)
    return not all(a.shape == b.shape and np.allclose(a, b, atol=1e-4) for a, b in pairs)
