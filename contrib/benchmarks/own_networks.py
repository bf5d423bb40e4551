"""Small networks of different families, for own_exports.py. Each takes a 28x28 image."""

from typing import Any

import torch
from torch import nn


def _block(taken: int, given: int, size: int, stride: int = 1, groups: int = 1) -> list[Any]:
    return [
        nn.Conv2d(taken, given, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(given),
    ]


def mobile() -> Any:
    """Depthwise convolutions and ReLU6, which a quantiser folds away."""
    layers = [*_block(1, 12, 3, 2), nn.ReLU6()]
    for taken, given in ((12, 24), (24, 48)):
        layers += [
            *_block(taken, taken, 3, 2, taken),
            nn.ReLU6(),
            *_block(taken, given, 1),
            nn.ReLU6(),
        ]
    return nn.Sequential(*layers, nn.AvgPool2d(3, 2, 1), nn.Flatten(), nn.Linear(192, 10))


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(*_block(1, 16, 3, 2), nn.LeakyReLU(0.2), nn.MaxPool2d(2))
        self.body = nn.Sequential(*_block(16, 16, 3), nn.SiLU(), *_block(16, 16, 3))
        self.head = nn.Sequential(
            nn.Flatten(), nn.Linear(784, 32), nn.Hardtanh(), nn.Linear(32, 10)
        )

    def forward(self, image: Any) -> Any:
        hidden = self.stem(image)
        return self.head((hidden + self.body(hidden)).relu())


class Attending(nn.Module):  # type: ignore[misc]
    """The image's rows are its tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.places = nn.Linear(28, 32), nn.Parameter(torch.randn(28, 32) / 4)
        self.query, self.key, self.value, self.up, self.down = (nn.Linear(32, 32) for _ in range(5))
        self.norm, self.softmax, self.head = nn.LayerNorm(32), nn.Softmax(-1), nn.Linear(32, 10)

    def forward(self, image: Any) -> Any:
        x = self.embed(image[:, 0]) + self.places
        x = self.norm(
            x + self.softmax(self.query(x) @ self.key(x).transpose(1, 2) / 32**0.5) @ self.value(x)
        )
        return self.head((x + self.down(nn.functional.gelu(self.up(x)))).mean(1))


class Recurrent(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(28, 48, batch_first=True), nn.Linear(48, 10)

    def forward(self, image: Any) -> Any:
        return self.head(self.lstm(image[:, 0])[0][:, -1])


class Autoencoder(nn.Module):  # type: ignore[misc]
    gives = "values"

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(1, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, 1, 1), nn.Tanh()
        )
        self.up, self.out = nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(8, 1, 3, 1, 1)

    def forward(self, image: Any) -> Any:
        return self.out(self.up(self.down(image))).sigmoid()


class Regressor(nn.Module):  # type: ignore[misc]
    """One number: the digit's value."""

    gives = "values"

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Sequential(
            nn.Flatten(), nn.Linear(784, 64), nn.ReLU6(), nn.Linear(64, 32), nn.ReLU()
        )
        self.head = nn.Linear(32, 1)

    def forward(self, image: Any) -> Any:
        return self.head(self.hidden(image))


def trained(network: Any, images: Any, labels: Any) -> Any:
    optimiser = torch.optim.Adam(network.parameters(), 5e-3)
    for rows in torch.randint(len(images), (500, 64)):
        result = network(images[rows])
        if getattr(network, "gives", None) is None:
            loss = nn.functional.cross_entropy(result, labels[rows])
        else:
            loss = (
                (result - (images[rows] if result.dim() == 4 else labels[rows, None]))
                .square()
                .mean()
            )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return network.eval()
