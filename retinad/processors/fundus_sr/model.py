"""The observation model that every method shares (equation 6.1): blur, move, decimate."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.imaging.filters import cubic_weights
from retinad.imaging.rigid import RigidMap
from retinad.kernels.compiler import kernel


@dataclass(frozen=True)
class View:
    """One frame's look at the large image. The large image's sample `factor * i` lies on the reference's sample `i`."""

    pixels: Image
    trust: Image  # from 0 to 1; 0 where the frame saw something else, or looked past the large image
    motion: RigidMap
    factor: int

    @property
    def _to_large(self) -> NDArray[np.float64]:
        return np.asarray(cv2.invertAffineTransform(self.motion) * self.factor, float)

    @property
    def large_shape(self) -> tuple[int, int]:
        return self.pixels.shape[0] * self.factor, self.pixels.shape[1] * self.factor

    @cached_property
    def reach(self) -> Image:
        """`trust` on the large image's grid, and 0 where the frame did not look."""
        to_frame, flags = self.motion / [self.factor, self.factor, 1], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(self.trust, to_frame, self.large_shape[::-1], flags=flags), np.float32)

    def places(self) -> NDArray[np.float64]:
        """The (row, column) on the large image of each pixel."""
        rows, columns = np.indices(self.pixels.shape)
        return np.asarray(np.stack([columns, rows, np.ones_like(rows)], axis=-1) @ self._to_large[::-1].T)

    def observe(self, large: Image) -> Image:
        """Move and decimate a large image, which has been blurred already."""
        seen = np.empty_like(self.pixels)
        _resample(large, self._to_large, seen, False)
        return seen

    def spread(self, values: Image, large: Image) -> Image:
        """Add the transpose of `observe` to `large`."""
        _resample(large, self._to_large, values, True)
        return large

    def enlarged(self, values: Image) -> Image:
        """Interpolate values on this frame's grid at the large image's samples."""
        large = np.empty(self.large_shape, np.float32)
        _resample(values, self.motion / [self.factor, self.factor, 1], large, False)
        return large


@kernel
def _resample(image: Image, to_image: NDArray[np.float64], samples: Image, transposed: bool) -> None:
    """Read `samples` from `image` by bicubic interpolation, or if `transposed` add them to it. Edges are repeated."""
    last_row, last_column = image.shape[0] - 1, image.shape[1] - 1
    for row in range(samples.shape[0]):
        for column in range(samples.shape[1]):
            across = min(max(to_image[0, 0] * column + to_image[0, 1] * row + to_image[0, 2], 0.0), last_column)
            down = min(max(to_image[1, 0] * column + to_image[1, 1] * row + to_image[1, 2], 0.0), last_row)
            top, left = int(down), int(across)
            downs, (first, second, third, fourth) = (
                cubic_weights(np.float32(down - top)),
                cubic_weights(np.float32(across - left)),
            )
            at = np.uint32(max(left - 1, 0)), np.uint32(left)
            then = np.uint32(min(left + 1, last_column)), np.uint32(min(left + 2, last_column))
            total = np.float32(0)
            for step in range(4):
                line = image[np.uint32(min(max(top + step - 1, 0), last_row))]
                if transposed:
                    share = samples[row, column] * downs[step]
                    line[at[0]] += share * first
                    line[at[1]] += share * second
                    line[then[0]] += share * third
                    line[then[1]] += share * fourth
                else:
                    near = line[at[0]] * first + line[at[1]] * second
                    total += downs[step] * (near + line[then[0]] * third + line[then[1]] * fourth)
            if not transposed:
                samples[row, column] = total
