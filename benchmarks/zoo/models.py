"""Three small classifiers of 8 x 8 images. Each has the layers `first`, `middle` and `head`."""

from collections import OrderedDict

import torch
from torch import nn


def _chain(**layers: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(layers))


def mlp() -> nn.Module:
    return _chain(
        first=nn.Linear(64, 48),
        act1=nn.ReLU(),
        middle=nn.Linear(48, 32),
        act2=nn.ReLU(),
        head=nn.Linear(32, 10),
    )


def cnn() -> nn.Module:
    """The bias before the batch norm cancels out, so its gradient is rounding noise."""
    return _chain(
        image=nn.Unflatten(1, (1, 8, 8)),
        first=nn.Conv2d(1, 6, 3),
        norm=nn.BatchNorm2d(6),
        act1=nn.ReLU(),
        middle=nn.Conv2d(6, 8, 3),
        act2=nn.ReLU(),
        flat=nn.Flatten(),
        head=nn.Linear(128, 10),
    )


class Transformer(nn.Module):
    """One causal block over an image's rows. It has an embedding with unused rows, and a mask of -inf."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.first, self.positions = nn.Linear(8, width), nn.Embedding(256, width)
        self.norm, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.middle, self.act2, self.back = (
            nn.Linear(width, 2 * width),
            nn.ReLU(),
            nn.Linear(2 * width, width),
        )
        self.head = nn.Linear(8 * width, 10)
        nn.init.normal_(self.positions.weight, std=0.02)
        self.register_buffer("mask", torch.full((8, 8), -torch.inf).triu(1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = self.first(images.view(-1, 8, 8)) + self.positions(torch.arange(8))
        y = self.norm(x)
        x = x + (self.query(y) @ self.key(y).mT / 4 + self.mask).softmax(-1) @ self.value(y)
        return self.head((x + self.back(self.act2(self.middle(self.norm2(x))))).flatten(1))


def deep(activation: type[nn.Module], depth: int) -> nn.Module:
    blocks = [layer for _ in range(depth) for layer in (activation(), nn.Linear(24, 24))]
    return _chain(first=nn.Linear(64, 24), middle=nn.Sequential(*blocks), head=nn.Linear(24, 10))


MODELS = {"mlp": mlp, "cnn": cnn, "transformer": Transformer}
