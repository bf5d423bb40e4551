"""Find changes to PHOTOS, a folder, on which ResNet-18 and its bfloat16 copy disagree.

It downloads timm/resnet18.a1_in1k, and needs the extra `huggingface`.
"""

from typing import Any

import click
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

import tensorfuzz
from tensorfuzz import Array

MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
STD = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, taken: int, given: int) -> None:
        super().__init__()
        stride = given // taken
        self.conv1, self.bn1 = (
            nn.Conv2d(taken, given, 3, stride, 1, bias=False),
            nn.BatchNorm2d(given),
        )
        self.conv2, self.bn2 = nn.Conv2d(given, given, 3, 1, 1, bias=False), nn.BatchNorm2d(given)
        shortcut = [nn.Conv2d(taken, given, 1, stride, bias=False), nn.BatchNorm2d(given)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x: Any) -> Any:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):  # type: ignore[misc]
    """Its parts are named as in the published weights."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(64, width // 2), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, image: Any) -> dict[str, Any]:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(image)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return {"logits": self.fc(x.mean(dim=(2, 3)))}


def normalise(image: Array) -> Array:
    return np.asarray((image - MEAN) / STD)


@click.command(help=__doc__)
@click.argument("photos", type=click.Path(exists=True))
@click.option("--executions", default=1000, show_default=True)
@click.option("--size", default=112, show_default=True, help="Most CPUs are slow in bfloat16.")
def main(photos: str, executions: int, size: int) -> None:
    network = ResNet18()
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    reference = {"use": network, "preprocess": normalise}
    result = tensorfuzz.fuzz(
        {**reference, "precision": "bfloat16"},
        {"path": photos, "size": (size, size), "colors": "rgb"},
        reference=reference,
        objectives={"disagreement": {"mode": "labels"}},
        inputs={"image": {"range": (0, 1), "max_change": 8 / 255}},
        executions=executions,
    )
    print(f"They disagree near {len(result.findings)} of the photos.")


if __name__ == "__main__":
    main()
