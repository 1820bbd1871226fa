"""The two architectures."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from retinad.models.normalise import Method


class Network(nn.Module):
    """A network, with what the processor has to know to run it."""

    normalisation: ClassVar[Method]
    margin: ClassVar[int]  # how far an output pixel looks, in pixels
    multiple: ClassVar[int]  # the input's height and width must be multiples of this


class Fei2017(Network):
    """Section 2.2 of Fei et al. (2017). It does not pad, so its output lacks the margin on each side."""

    normalisation, margin, multiple = "minmax", 10, 1

    def __init__(self) -> None:
        super().__init__()
        mapping = [layer for _ in range(3) for layer in (nn.Conv2d(64, 64, 3), nn.ReLU())]
        self.layers = nn.Sequential(nn.Conv2d(1, 64, 11), nn.ReLU(), *mapping, nn.Conv2d(64, 1, 5))

    def forward(self, frames: Tensor) -> Tensor:
        restored: Tensor = self.layers(frames)
        return restored


class Survey(nn.Module):
    """Sums up a wide neighbourhood, in which blur, noise and cone spacing show, on a grid of 16 pixels."""

    def __init__(self, channels: int, pool: int, summary: int) -> None:
        super().__init__()
        self.pool = pool
        self.digest = nn.Sequential(
            nn.Conv2d(channels, summary, 1), nn.ReLU(), nn.Conv2d(summary, summary, 1), nn.ReLU()
        )

    def forward(self, features: Tensor) -> Tensor:
        strength = functional.avg_pool2d(features.abs(), self.pool)
        strength = functional.avg_pool2d(strength, 7, 1, 3, count_include_pad=False)
        summary: Tensor = self.digest(torch.log(strength + 0.02))
        return summary


class Gate(nn.Module):
    """Turns each channel up or down as a survey suggests, so that the same weights act as many filters."""

    def __init__(self, channels: int, pool: int, summary: int) -> None:
        super().__init__()
        self.pool = pool
        self.gains = nn.Conv2d(summary, channels, 1)

    def forward(self, features: Tensor, survey: Tensor) -> Tensor:
        half = torch.sigmoid(self.gains(survey))  # times 2 would take ONNX Runtime out of its fast memory layout
        return features * functional.interpolate(half + half, scale_factor=self.pool, mode="nearest")


class Block(nn.Module):
    """A residual pair of convolutions, with a gate between them."""

    def __init__(self, channels: int, pool: int, summary: int, second_size: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, size, padding=size // 2) for size in (3, second_size))
        self.gate = Gate(channels, pool, summary)

    def forward(self, features: Tensor, survey: Tensor) -> Tensor:
        change: Tensor = self.second(self.gate(functional.relu(self.first(features)), survey))
        return features + change


class GatedUNet(Network):
    """The default: a U-Net on grids of 4 and 8 pixels, steered by two surveys. No layer works at full size."""

    normalisation, margin, multiple = "local", 148, 16

    def __init__(self, fine: int = 32, coarse: int = 64, summary: int = 64) -> None:
        super().__init__()
        self.stem = nn.Conv2d(1, fine, 12, stride=4, padding=4)
        self.first_survey, self.second_survey = Survey(fine, 4, summary), Survey(coarse, 2, summary)
        self.stem_gate, self.skip_gate = Gate(fine, 4, summary), Gate(fine, 4, summary)
        self.encode, self.decode, self.refine = (Block(fine, 4, summary, 3) for _ in range(3))
        self.first_middle, self.second_middle = (Block(coarse, 2, summary, 1) for _ in range(2))
        self.down = nn.Conv2d(fine, coarse, 2, stride=2)
        self.up = nn.Sequential(nn.Conv2d(coarse, 4 * fine, 1), nn.PixelShuffle(2))
        self.head = nn.Sequential(nn.Conv2d(fine, 16, 3, padding=1), nn.PixelShuffle(4))

    def forward(self, frames: Tensor) -> Tensor:
        fine = self.stem(frames)
        survey = self.first_survey(fine)
        fine = self.encode(self.stem_gate(fine, survey), survey)
        coarse = self.first_middle(self.down(fine), survey)
        survey = survey + self.second_survey(coarse)
        coarse = self.second_middle(coarse, survey)
        fine = self.decode(self.skip_gate(fine, survey) + self.up(coarse), survey)
        restored: Tensor = self.head(self.refine(fine, survey))
        return restored
