"""The architectures."""

import warnings
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from retinad.models.network import Usage
from retinad.models.pilot_inputs import CHANNELS

warnings.filterwarnings("ignore", "Using padding='same'")  # torch copies the input, and ONNX Runtime does not


class Network(nn.Module):
    """A network, with what the processor has to know to run it."""

    usage: ClassVar[Usage]
    channels: ClassVar[int] = 1  # of its input


class Fei2017(Network):
    """Section 2.2 of Fei et al. (2017). It does not pad, so its output lacks the margin on each side."""

    usage = Usage(normalisation="minmax", margin=10, multiple=1, keep_brightness=True)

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

    usage = Usage(normalisation="local", margin=148, multiple=16, keep_brightness=True)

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


class Mixer(nn.Module):
    """A residual block that filters each channel by itself, and then mixes the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        spread = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.layers = nn.Sequential(
            spread, nn.Conv2d(channels, 2 * channels, 1), nn.ReLU(), nn.Conv2d(2 * channels, channels, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.layers(features)
        return features + change


class PilotCorrector(Network):
    """For OCT: a bank of linear filters, of which a U-Net on grids of 4, 8 and 16 pixels only turns each up or down.

    So the correction is made of what the B-scans hold, and the network has no way to draw a pattern of its own.
    """

    usage = Usage(normalisation="none", margin=36, multiple=16, tile=1280, inputs="pilot")
    channels = CHANNELS

    def __init__(self, width: int = 24, coarse: int = 48) -> None:
        super().__init__()
        self.analysis, self.synthesis = (
            nn.Conv2d(CHANNELS - 1, width, 8, 4, bias=False),
            nn.Conv2d(width, 16, 2, padding="same", bias=False),
        )
        self.strengths, self.cues = nn.Conv2d(width, width, 1), nn.Conv2d(1, width, 4, 4)
        self.down = nn.Sequential(nn.Conv2d(width, width, 2, 2), nn.ReLU())
        wide = nn.Conv2d(width, coarse, 2, 2), nn.ReLU(), nn.Conv2d(coarse, coarse, 3, padding=1), nn.ReLU()
        self.wide = nn.Sequential(*wide, nn.Conv2d(coarse, width, 1), nn.Upsample(scale_factor=2))
        self.up = nn.Sequential(Mixer(width), nn.Conv2d(width, width, 1), nn.Upsample(scale_factor=2))
        self.gates = nn.Sequential(Mixer(width), nn.Conv2d(width, width, 1), nn.Sigmoid())
        self.synthesis.weight.data *= 0.05

    def forward(self, inputs: Tensor) -> Tensor:
        images, cues = inputs.split([CHANNELS - 1, 1], 1)
        responses = self.analysis(functional.pad(images, (4, 0, 4, 0)))
        fine = functional.relu(self.strengths(responses.abs()) + self.cues(cues))
        middle = self.down(fine)
        gated = responses * self.gates(fine + self.up(middle + self.wide(middle)))
        return functional.pixel_shuffle(self.synthesis(gated), 4)
