"""Ports of the cases in which a formula cancels or gives 0 / 0. Each original describes how."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from cases import (
    ciou_identical_boxes,
    dice_both_masks_empty,
    one_pass_variance,
    pairwise_distance_negative_radicand,
    rotation_geodesic_acos,
)
from porting import Port, ports


class CompleteIoU(Port):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        centre, size = x.chunk(2, dim=2)
        start, end = centre - size / 2, centre + size / 2
        inner, outer = end.amin(1) - start.amax(1), end.amax(1) - start.amin(1)
        overlap = inner.clamp(min=0).prod(1)
        iou = overlap / ((end - start).prod(2).sum(1) - overlap)
        offset = (centre[:, 0] - centre[:, 1]).pow(2).sum(1)
        slant = torch.atan(size[..., 0] / size[..., 1])
        v = 4 / math.pi**2 * (slant[:, 0] - slant[:, 1]) ** 2
        gap = 1 - iou + v
        weight = v / (gap.clamp(min=1e-7) if self.repaired else gap)
        return 1 - iou + offset / outer.pow(2).sum(1) + weight * v, iou


class Dice(Port):
    def forward(self, x: Tensor) -> Tensor:
        masks = (x > 0.5).float()
        shared = 2 * (masks[:, 0] * masks[:, 1]).sum(dim=(1, 2))
        total = masks.sum(dim=(1, 2, 3))
        if self.repaired:
            return torch.where(total > 0, shared / total.clamp(min=1), 1.0)
        return shared / total


class Standardise(Port):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        pixels = x.flatten(1)
        mean = pixels.mean(dim=1, keepdim=True)
        if self.repaired:
            variance = (pixels - mean).square().mean(dim=1, keepdim=True)
        else:
            variance = pixels.square().mean(dim=1, keepdim=True) - mean.square()
        std = variance.sqrt()
        return std, (pixels - mean) / std.clamp(min=pixels.shape[1] ** -0.5)


class PairwiseDistance(Port):
    def forward(self, x: Tensor) -> Tensor:
        first, second = torch.triu_indices(x.shape[1], x.shape[1], offset=1)
        a, b = x[:, first], x[:, second]
        squared = (a * a).sum(2) + (b * b).sum(2) - 2 * (a * b).sum(2)
        return torch.sqrt(squared.clamp(min=0) if self.repaired else squared)


def _matrix(quaternion: Tensor) -> Tensor:
    w, i, j, k = functional.normalize(quaternion).unbind(dim=1)
    top = [1 - 2 * (j * j + k * k), 2 * (i * j - k * w), 2 * (i * k + j * w)]
    middle = [2 * (i * j + k * w), 1 - 2 * (i * i + k * k), 2 * (j * k - i * w)]
    bottom = [2 * (i * k - j * w), 2 * (j * k + i * w), 1 - 2 * (i * i + j * j)]
    return torch.stack(top + middle + bottom, dim=1)


class GeodesicLoss(Port):
    def __init__(self, repaired: bool) -> None:
        super().__init__(repaired)
        self.register_buffer("target", _matrix(torch.tensor(rotation_geodesic_acos.TARGET[None])))

    def forward(self, x: Tensor) -> Tensor:
        cos = ((_matrix(x) * self.target).sum(dim=1) - 1) / 2
        return torch.acos(cos.clamp(-1, 1) if self.repaired else cos)


CASES = ports(
    {
        ciou_identical_boxes: CompleteIoU,
        dice_both_masks_empty: Dice,
        one_pass_variance: Standardise,
        pairwise_distance_negative_radicand: PairwiseDistance,
        rotation_geodesic_acos: GeodesicLoss,
    }
)
