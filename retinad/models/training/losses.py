"""What the networks learn to minimise."""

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
