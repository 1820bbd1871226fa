"""Single-threaded filters for float32 images."""

import inspect
from functools import cache, lru_cache

import numpy as np

from retinad.arrays import Image
from retinad.kernels.backend import CPU, Backend, Span, places
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import Integer, add_pairs, fma, load, store, zeros

_LANES = 64


@lru_cache(maxsize=64)
def gaussian(sigma: float, reach: int | None = None) -> Image:
    """The taps of a Gaussian, by default out to 2.5 standard deviations."""
    reach = round(2.5 * sigma) if reach is None else reach
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / max(sigma, 1e-3)) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


def blur(image: Image, sigmas: tuple[float, float], name: str, backend: Backend = CPU) -> Image:
    """Gaussian blur, with the standard deviations down and across, into the scratch array of that name."""
    return convolve(image, gaussian(sigmas[0]), gaussian(sigmas[1]), backend.scratch(name, image.shape), backend)


@cache
def blurred_variance(sigmas: tuple[float, float]) -> float:
    """The share of the variance of white noise that `blur` leaves."""
    return float(np.square(gaussian(sigmas[0])).sum() * np.square(gaussian(sigmas[1])).sum())


def convolve(image: Image, down: Image, across: Image, out: Image, backend: Backend = CPU) -> Image:
    """Apply a separable filter, repeating the pixels at the edges. `out` must not be `image`."""
    if backend.device == "cpu":
        backend.call(convolve_rows, image, down, across, out)
    else:
        between = backend.scratch("convolved down", image.shape)
        backend.run(_weigh_pixels, *places(image, 1), image, 1, down, between)
        backend.run(_weigh_pixels, *places(image, 1), between, 0, across, out)
    return out


@kernel
def convolve_rows(image: Image, down: Image, across: Image, out: Image) -> None:
    """Both passes for one row after another, so that what lies between them stays in the cache."""
    rows, columns = image.shape
    if columns < _LANES:
        between = np.empty_like(image)
        _weigh_pixels((0, rows, 1), (0, columns, 1), image, np.int64(1), down, between)
        _weigh_pixels((0, rows, 1), (0, columns, 1), between, np.int64(0), across, out)
        return
    reach = len(across) // 2
    line = np.empty((1, columns + 2 * reach), np.float32)
    for row in range(rows):
        _weigh_row(image, row - len(down) // 2, 1, down, line, 0, reach, columns)
        for column in range(reach):
            line[0, column] = line[0, reach]
            line[0, reach + columns + column] = line[0, reach + columns - 1]
        _weigh_row(line, 0, 0, across, out, row, 0, columns)


@kernel
def _weigh_row(source: Image, top: int, down: int, taps: Image, out: Image, row: int, left: int, columns: int) -> None:
    """Write one row of weighted sums, whose taps run down from `top` if `down` is 1, and to the right if it is 0."""
    last = len(source) - 1
    for start in range(0, columns, _LANES):
        column = min(start, columns - _LANES)
        values = zeros(_LANES)
        for tap in range(len(taps)):
            shifted = load(source, min(max(top + tap * down, 0), last), column + tap * (1 - down), _LANES)
            values = fma(shifted, taps[tap], values)
        store(out, row, left + column, values)


@kernel
def _weigh_pixels(rows: Span, columns: Span, source: Image, down: Integer, taps: Image, out: Image) -> None:
    """The same sums one by one: for a GPU, and for images that are narrower than a vector."""
    for row in range(*rows):
        for column in range(*columns):
            value = zeros(1)
            for tap in range(len(taps)):
                offset = tap - len(taps) // 2
                line = min(max(row + offset * down, 0), source.shape[0] - 1)
                place = min(max(column + offset * (1 - down), 0), source.shape[1] - 1)
                value = fma(load(source, line, place, 1), taps[tap], value)
            store(out, row, column, value)


def halve(image: Image, name: str, backend: Backend) -> Image:
    """The means of 2x2 cells, in the scratch array of that name. The image is at least 16 pixels wide."""
    cells = backend.scratch(name, (image.shape[0] // 2, image.shape[1] // 2))
    backend.run(average_cells, *places(cells, 8), image, cells)
    return cells


@kernel
def average_cells(rows: Span, columns: Span, image: Image, cells: Image) -> None:
    for row in range(*rows):
        for start in range(*columns):
            column = min(start, cells.shape[1] - 8)
            both = load(image, 2 * row, 2 * column, 16) + load(image, 2 * row + 1, 2 * column, 16)
            store(cells, row, column, add_pairs(both) * 0.25)


def enlarge(image: Image, inside: tuple[slice, slice], factors: tuple[int, int]) -> Image:
    """Interpolate a part of an image with Keys's cubic. Output sample `factor * i` lies on input sample `i`."""
    if factors == (1, 1):
        return image[inside]
    rows, columns = image[inside].shape
    out = np.empty((rows, factors[0], columns, factors[1]), np.float32)
    shifted = CPU.scratch("shifted", image.shape)
    for down, across in np.ndindex(factors):
        convolve(image, _cubic(down / factors[0]), _cubic(across / factors[1]), shifted)
        out[:, down, :, across] = shifted[inside]
    return out.reshape(rows * factors[0], columns * factors[1])


@kernel
def cubic_weights(fraction: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Keys's weights for the four samples around a place."""
    half, rest = np.float32(0.5), np.float32(1) - fraction
    before, after = -half * fraction * rest * rest, -half * fraction * fraction * rest
    return before, rest - before - before + after, fraction - after - after + before, after


@cache
def _cubic(fraction: float) -> Image:
    return np.array([0, *inspect.unwrap(cubic_weights)(np.float32(fraction))], np.float32)  # not worth compiling
