"""Find and count cones, after Li and Roorda, JOSA A 24(5), 2007."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from retinad.errors import InputError, UsageError
from retinad.quality._checks import Plane, as_plane

_FILTER_RADIUS = 7
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], np.uint8)


@dataclass(frozen=True)
class Cones:
    """The cones found in an image."""

    positions: NDArray[np.float64]  # (count, 2), as row and column from 0
    shape: tuple[int, ...]  # of the image

    @property
    def count(self) -> int:
        return len(self.positions)

    def density(self, pixel_um: float | tuple[float, float]) -> float:
        """Cones per square millimetre, without the image's outermost pixels. A pair is a pixel's height and width."""
        return self.count / float(np.prod(np.subtract(self.shape, 2) * pixel_um / 1000))

    def spacing(self, pixel_um: float | tuple[float, float] = 1.0) -> float:
        """The median distance to the nearest cone, in micrometres or by default in pixels. NaN below 2 cones."""
        from scipy.spatial import KDTree  # slow to load, and the daemon imports this package for its gauge

        if self.count < 2:
            return float("nan")
        places = self.positions * pixel_um
        return float(np.median(KDTree(places).query(places, 2)[0][:, 1]))

    def error_rate(self, true_count: int) -> float:
        """|found - true| / true in percent: equation 11 of Fei et al. (2017)."""
        if true_count < 1:
            raise InputError(f"the true number of cones must be at least 1, not {true_count}")
        return 100 * abs(self.count - true_count) / true_count


def _low_pass(plane: Plane, cutoff: float) -> Plane:
    """A round finite-impulse-response filter: the ideal one, under a Hamming window."""
    frequency = np.fft.fftfreq(256)
    ideal = np.fft.ifft2(np.hypot(frequency[:, None], frequency) <= cutoff / 2).real
    offsets = np.arange(-_FILTER_RADIUS, _FILTER_RADIUS + 1)
    radius = np.hypot(offsets[:, None], offsets) / _FILTER_RADIUS
    kernel = ideal[np.ix_(offsets, offsets)] * (0.54 + 0.46 * np.cos(np.pi * radius)) * (radius <= 1)
    return np.asarray(cv2.filter2D(plane, -1, kernel / kernel.sum()))


def find_cones(image: ArrayLike, cutoff: float = 0.6, least_rise: float = 0.01) -> Cones:
    """Low-pass the image, find its maxima, merge those that touch after a one-pixel dilation, take centroids.

    `cutoff` is a share of the Nyquist frequency; about 4.5 over the cone spacing in pixels suits most images.
    A maximum must stand `least_rise` of the image's range above its 5x5 surroundings, so that the ripples of a
    flat lesion are not counted. The published method counts them, as 0 does.
    """
    if not (0 < cutoff <= 1 and 0 <= least_rise < 1):
        raise UsageError(f"cutoff must be in (0, 1] and least_rise in [0, 1), not {cutoff} and {least_rise}")
    plane = as_plane(image, smallest=3)
    smooth = _low_pass(plane - plane.min(), cutoff)
    rise = smooth - cv2.erode(smooth, _NEIGHBOURS, iterations=2)
    maxima = (smooth == cv2.dilate(smooth, _NEIGHBOURS)) & (rise > max(least_rise, 1e-9) * np.ptp(smooth))
    maxima[[0, -1]] = maxima[:, [0, -1]] = False  # a slope that runs off the image is no peak
    centroids = cv2.connectedComponentsWithStats(cv2.dilate(maxima.view(np.uint8), _CROSS), connectivity=4)[3]
    return Cones(np.array(centroids[1:, ::-1], np.float64), plane.shape)
