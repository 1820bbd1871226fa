"""What the networks learn to minimise."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from retinad.simulate.cones import CONE_WIDTH

_BOWL = 0.1  # the least curvature asked of a gap, as the height of the cone that would cancel it


def centre(images: Tensor, like: Tensor) -> Tensor:
    """The central pixels, for an output that lacks a border."""
    border = (images.shape[-1] - like.shape[-1]) // 2
    return functional.pad(images, [-border] * 4)


def curvature(images: Tensor) -> Tensor:
    """The Laplacian of the lightly smoothed images: negative on a peak, positive in a bowl."""
    smooth = functional.avg_pool2d(functional.avg_pool2d(images, 2, 1), 2, 1)
    around = smooth[..., 2:, 1:-1] + smooth[..., :-2, 1:-1] + smooth[..., 1:-1, 2:] + smooth[..., 1:-1, :-2]
    return around - 4 * smooth[..., 1:-1, 1:-1]


def bumps_in_gaps(restored: Tensor, gaps: Tensor) -> Tensor:
    """A penalty on any bump where a cone is lost. `gaps` holds the cone spacing in each gap, and 0 elsewhere.

    A pixel error alone hedges with a faint cone in each gap of the mosaic, which a cone counter counts in full.
    An image whose Laplacian is positive across a gap has no maximum there.
    """
    bowl = curvature(restored)
    spacing = centre(gaps, bowl)
    return (functional.relu(_BOWL - bowl * (CONE_WIDTH * spacing) ** 2 / 2) * (spacing > 0)).mean()


class Emphasis(NamedTuple):
    """The least error fades whatever is uncertain. These weights hold against that."""

    precious: float  # of the most precious pixels of an `Eye`, on top of any pixel's weight of 1
    shadows: float  # decibels of error that are as bad as losing all the contrast of shadows
    detail: float  # the same for structures a few pixels wide


def anatomy_loss(restored: Tensor, truth: Tensor, precious: Tensor, emphasis: Emphasis) -> Tensor:
    """For B-scans of shape (batch, rows, columns), in units of an error that is no longer worth lowering.

    The error is in decibels, so that weak noise counts as much as strong noise.
    """
    decibels = 10 * (((restored - truth).square() * (1 + emphasis.precious * precious)).mean((1, 2)) + 1).log10()
    both = torch.stack([truth, truth - restored], 1)
    shadows, detail = _faded(both, (16, 1), (1, 9)), _faded(both, (2, 2), (5, 5))
    return (decibels + emphasis.shadows * shadows + emphasis.detail * detail).mean()


def _faded(truth_and_lost: Tensor, block: tuple[int, int], around: tuple[int, int]) -> Tensor:
    """The share that is lost of the contrast between blocks of pixels and the blocks around them."""
    blocks, padding = functional.avg_pool2d(truth_and_lost, block), (around[0] // 2, around[1] // 2)
    contrast, lost = (blocks - functional.avg_pool2d(blocks, around, 1, padding, count_include_pad=False)).unbind(1)
    return ((contrast * lost).mean((1, 2)) / (contrast.square().mean((1, 2)) + 0.3)).abs()
