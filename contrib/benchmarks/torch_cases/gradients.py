"""Ports of the cases whose gradient is watched. Each original describes its fault."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from cases import arcface_sine_from_cosine as arcface
from cases import reduce_std_gradient, stft_phase_gradient, triplet_norm_gradient
from porting import Port, ports


class ArcFace(Port):
    """A cosine of exactly 1 fails too: PyTorch's root turns even a zero gradient into NaN at 0."""

    def __init__(self, repaired: bool) -> None:
        super().__init__(repaired)
        self.register_buffer("centres", torch.tensor(arcface.CENTRES))
        self.register_buffer("label", torch.tensor(arcface.LABEL))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        cos = functional.linear(functional.normalize(x), self.centres)
        sin_squared = 1 - cos**2
        if self.repaired:
            sin_squared = sin_squared.clamp(min=1e-7)
        with_margin = cos * math.cos(0.5) - sin_squared.sqrt() * math.sin(0.5)
        logits = 30 * (self.label * with_margin + (1 - self.label) * cos)
        return functional.cross_entropy(
            logits, self.label.expand_as(logits), reduction="none"
        ), logits


class StdPooling(Port):
    """The root of the variance, since `torch.std` defines its gradient at 0."""

    def forward(self, x: Tensor) -> Tensor:
        variance = (x - x.mean(dim=1, keepdim=True)).square().mean(dim=1)
        return torch.sqrt(variance + 1e-10 if self.repaired else variance)


class PhaseLoss(Port):
    """`torch.angle` defines its gradient at 0, so a bin must be below about 1e-19 and not 0."""

    def __init__(self, repaired: bool) -> None:
        super().__init__(repaired)
        self.register_buffer("window", torch.hann_window(32))
        self.register_buffer("phase", torch.tensor(stft_phase_gradient.PHASE.T))

    def forward(self, x: Tensor) -> Tensor:
        bins = torch.stft(x, 32, 16, window=self.window, center=False, return_complex=True)
        if self.repaired:
            bins = torch.where(bins.abs() > 1e-6, bins, 1)
        return (1 - torch.cos(bins.angle() - self.phase)).mean(dim=(1, 2))


class TripletLoss(Port):
    """The root of a sum of squares, since `torch.norm` defines its gradient at 0.

    Only triplets within the margin are differentiated, so the fault needs an active hinge, as the
    original's does. Behind a ReLU, PyTorch's root would turn even a zero gradient into NaN.
    """

    def _distances(self, triplets: Tensor) -> Tensor:
        squared = (triplets[:, 1:] - triplets[:, :1]).pow(2).sum(dim=2)
        return torch.sqrt(squared + 1e-12 if self.repaired else squared)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        distance = self._distances(x).detach()
        mined = distance[:, 0] - distance[:, 1] + 1 > 0
        positive, negative = self._distances(x[mined]).unbind(dim=1)
        return x.new_zeros(len(x)).masked_scatter(mined, positive - negative + 1), distance


CASES = ports(
    {
        arcface: ArcFace,
        reduce_std_gradient: StdPooling,
        stft_phase_gradient: PhaseLoss,
        triplet_norm_gradient: TripletLoss,
    },
    watch_gradients=True,
)
