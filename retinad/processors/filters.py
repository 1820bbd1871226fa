"""Single-threaded filters for float32 images, and the working memory that they write to."""

import threading
import weakref
from functools import cache

import numpy as np

from retinad.processors.base import Image
from retinad.processors.vectors import add_pairs, fma, kernel, load, store, zeros

_LANES = 64
_MOST_SPARE_BYTES = 2**25  # of one thread's arrays
_memory = threading.local()
_spare: list[dict[str, Image]] = []


class _Lease:
    """A thread's scratch arrays. The next thread inherits them, since each call of `restore` starts new threads."""

    def __init__(self) -> None:
        try:
            self.arrays = _spare.pop()
        except IndexError:
            self.arrays = {}
        weakref.finalize(self, _hand_on, self.arrays)


def _hand_on(arrays: dict[str, Image]) -> None:
    if sum(array.nbytes for array in arrays.values()) <= _MOST_SPARE_BYTES:
        _spare.append(arrays)


def scratch(name: str, shape: tuple[int, ...], fill: float | None = None) -> Image:
    """This thread's array of that name, which holds what its last user left unless `fill` is given.

    Fresh memory costs a page fault every thousand pixels, which is more than most passes over them cost.
    """
    if not hasattr(_memory, "lease"):
        _memory.lease = _Lease()
    arrays: dict[str, Image] = _memory.lease.arrays
    if name not in arrays or arrays[name].shape != shape:
        arrays[name] = np.empty(shape, np.float32)
    if fill is not None:
        arrays[name].fill(fill)
    return arrays[name]


@cache
def gaussian(sigma: float) -> Image:
    """The taps of a Gaussian, out to 2.5 standard deviations."""
    reach = round(2.5 * sigma)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / max(sigma, 0.1)) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


def blur(image: Image, sigmas: tuple[float, float], out: Image) -> Image:
    """Gaussian blur, with the standard deviations down and across. `out` must not be `image`."""
    convolve(image, gaussian(sigmas[0]), gaussian(sigmas[1]), out)
    return out


@cache
def blurred_variance(sigmas: tuple[float, float]) -> float:
    """The share of the variance of white noise that `blur` leaves."""
    return float(np.square(gaussian(sigmas[0])).sum() * np.square(gaussian(sigmas[1])).sum())


@kernel
def convolve(image: Image, down: Image, across: Image, out: Image) -> None:
    """Apply a separable filter, repeating the pixels at the edges."""
    rows, columns = image.shape
    reach = len(across) // 2
    line = np.empty((1, columns + 2 * reach), np.float32)
    for row in range(rows):
        _weigh(image, row - len(down) // 2, 1, down, line, 0, reach, columns)
        for column in range(reach):
            line[0, column] = line[0, reach]
            line[0, reach + columns + column] = line[0, reach + columns - 1]
        _weigh(line, 0, 0, across, out, row, 0, columns)


@kernel
def _weigh(source: Image, top: int, down: int, taps: Image, out: Image, row: int, left: int, columns: int) -> None:
    """Write one row of weighted sums, whose taps run down from `top` if `down` is 1, and to the right if it is 0."""
    last = len(source) - 1
    if columns < _LANES:
        for column in range(columns):
            value = np.float32(0)
            for tap in range(len(taps)):
                value += taps[tap] * source[min(max(top + tap * down, 0), last), column + tap * (1 - down)]
            out[row, left + column] = value
        return
    for start in range(0, columns, _LANES):
        column = min(start, columns - _LANES)
        values = zeros(_LANES)
        for tap in range(len(taps)):
            shifted = load(source, min(max(top + tap * down, 0), last), column + tap * (1 - down), _LANES)
            values = fma(shifted, taps[tap], values)
        store(out, row, left + column, values)


def halve(image: Image, name: str) -> Image:
    """The means of 2x2 cells, in the scratch array of that name. The image is at least 16 pixels wide."""
    cells = scratch(name, (image.shape[0] // 2, image.shape[1] // 2))
    _average_cells(image, cells)
    return cells


@kernel
def _average_cells(image: Image, cells: Image) -> None:
    rows, columns = cells.shape
    for row in range(rows):
        for start in range(0, columns, 8):
            column = min(start, columns - 8)
            both = load(image, 2 * row, 2 * column, 16) + load(image, 2 * row + 1, 2 * column, 16)
            store(cells, row, column, add_pairs(both) * 0.25)


def enlarge(image: Image, inside: tuple[slice, slice], factors: tuple[int, int]) -> Image:
    """Interpolate a part of an image with Keys's cubic. Output sample `factor * i` lies on input sample `i`."""
    if factors == (1, 1):
        return image[inside]
    rows, columns = image[inside].shape
    out = np.empty((rows, factors[0], columns, factors[1]), np.float32)
    shifted = scratch("shifted", image.shape)
    for down, across in np.ndindex(factors):
        convolve(image, _cubic(down / factors[0]), _cubic(across / factors[1]), shifted)
        out[:, down, :, across] = shifted[inside]
    return out.reshape(rows * factors[0], columns * factors[1])


@cache
def _cubic(fraction: float) -> Image:
    far = np.abs(np.arange(-2, 3) - fraction)
    taps = np.where(far < 1, (1.5 * far - 2.5) * far**2 + 1, ((2.5 - 0.5 * far) * far - 4) * far + 2) * (far < 2)
    return np.asarray(taps, np.float32)
