"""The padded image that the OCT kernels work on, and its cells.

A cell is 4x4 pixels, and a patch is 2x2 cells. A tile is 8 patches side by side, which the kernels hold in the 8 lanes
of a vector. Patches start a step apart: CELL, so that four cover each pixel, or PATCH, so that one does.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image
from retinad.kernels.backend import CPU, Backend, Span, places
from retinad.kernels.compiler import inlined, kernel
from retinad.kernels.vectors import PATCH, add_pairs, fma, load, picker, store, zeros
from retinad.memory import recycled

CELL = 4
TILE = 8 * CELL  # from one tile of overlapping patches to the next
MARGIN = 8  # mirrored pixels above and to the left; there are at least as many on the other sides
_NARROWEST = 2 * TILE + 2 * MARGIN
_SHARES = ((np.arange(8) + 2) % CELL + 0.5).astype(np.float32)[None] / CELL  # of the later of two cells, in 8 pixels
_earlier, _later = picker(0, 0, 1, 1, 1, 1, 2, 2), picker(1, 1, 2, 2, 2, 2, 3, 3)


class Padded(NamedTuple):
    pixels: Image
    inside: tuple[slice, slice]  # where the frame lies in `pixels`


def pad(values: NDArray[Any], scale: float = 1) -> Padded:
    """A copy times `scale`, with mirrored margins."""
    rows, columns = values.shape
    inside = slice(MARGIN, MARGIN + rows), slice(MARGIN, MARGIN + columns)
    pixels = recycled(
        (rows + 2 * MARGIN + -rows % PATCH, max(columns + 3 * MARGIN + -(columns + MARGIN) % TILE, _NARROWEST))
    )
    pixels[inside] = values
    _mirror(pixels, rows, columns, np.float32(scale))
    return Padded(pixels, inside)


def soften_margins(pixels: Image, inside: tuple[slice, slice]) -> None:
    """Take the finest ripple out of the rows above and below the frame: seen twice, noise would pass for a comb."""
    for margin in (pixels[:MARGIN], pixels[inside[0].stop :]):
        cv2.GaussianBlur(margin, (3, 1), 0, margin)


def tiles(image: Image, step: int) -> tuple[range, range]:
    """The tops and the left edges. The last edge is to be passed through `left_edge`."""
    rows, columns = image.shape
    return range(0, rows - PATCH + 1, step), range(0, columns - (TILE if step == CELL else 0), 8 * step)


@inlined
def left_edge(left: int, step: int, image: Image) -> int:
    """A tile that would reach beyond the image is moved back. Its patches do not overlap, so some are just redone."""
    return int(min(left, image.shape[1] - 7 * step - PATCH))


def copy_image(image: Image, out: Image, backend: Backend = CPU) -> None:
    backend.run(_copy, *places(image, 16), image, out)


def sum_rows(image: Image, sums: Image, backend: Backend = CPU) -> Image:
    """Of each CELL rows."""
    backend.run(_sum_rows, *places(sums, 16), image, sums)
    return sums


def cell_means(image: Image, cells: Image | None = None, backend: Backend = CPU) -> Image:
    cells = np.empty((image.shape[0] // CELL, image.shape[1] // CELL), np.float32) if cells is None else cells
    backend.run(_average_cells, *places(cells, 4), image, cells)
    return cells


def inner_places(image: Image) -> tuple[range, range]:
    """The rows, and the first column of each 8, that have cells on all sides. They cover the frame."""
    return range(CELL, len(image) - CELL), range(MARGIN, image.shape[1] - MARGIN, 8)


def add_cells(image: Image, cells: Image, backend: Backend = CPU) -> None:
    """Add a map that has one value for each cell, interpolated linearly, at the `inner_places`."""
    backend.run(_add_interpolated, *inner_places(image), cells, image)


@kernel
def _mirror(pixels: Image, rows: int, columns: int, scale: np.float32) -> None:
    for row in range(MARGIN, MARGIN + rows):
        for margin in (range(MARGIN), range(MARGIN + columns, pixels.shape[1])):
            for column in margin:
                pixels[row, column] = pixels[row, MARGIN + _mirrored(column - MARGIN, columns)]
        for column in range(0, pixels.shape[1], 16):
            store(pixels, row, column, load(pixels, row, column, 16) * scale)
    for margin in (range(MARGIN), range(MARGIN + rows, len(pixels))):
        for row in margin:
            for column in range(0, pixels.shape[1], 16):
                store(pixels, row, column, load(pixels, MARGIN + _mirrored(row - MARGIN, rows), column, 16))


@kernel
def _mirrored(place: int, length: int) -> int:
    """The outermost pixel is not repeated, or its noise would count twice and pass for structure."""
    period = max(2 * length - 2, 1)
    if not -length < place < period:
        place %= period
    return min(abs(place), period - abs(place))


@kernel
def _copy(rows: Span, columns: Span, image: Image, out: Image) -> None:
    for row in range(*rows):
        for column in range(*columns):
            store(out, row, column, load(image, row, column, 16))


@kernel
def _sum_rows(rows: Span, columns: Span, image: Image, sums: Image) -> None:
    for row in range(*rows):
        for column in range(*columns):
            store(sums, row, column, _down_a_cell(image, row, column))


@inlined
def _down_a_cell(image: Image, row: int, column: int) -> Any:
    sums = zeros(16)
    for line in range(CELL):
        sums += load(image, CELL * row + line, column, 16)
    return sums


@kernel
def _average_cells(rows: Span, columns: Span, image: Image, cells: Image) -> None:
    for row in range(*rows):
        for column in range(*columns):
            store(cells, row, column, add_pairs(add_pairs(_down_a_cell(image, row, CELL * column))) * (1 / CELL**2))


@inlined
def interpolate(cells: Image, row: int, column: int) -> Any:
    """A map of cells at 8 pixels, from one of `inner_places` on."""
    near = load(cells, (row - 2) // CELL, column // CELL - 1, 4)
    near = fma(load(cells, (row + 2) // CELL, column // CELL - 1, 4) - near, _SHARES[0, row % CELL], near)
    return fma(_later(near) - _earlier(near), load(_SHARES, 0, 0, 8), _earlier(near))


@kernel
def _add_interpolated(rows: Span, columns: Span, cells: Image, image: Image) -> None:
    for row in range(*rows):
        for column in range(*columns):
            store(image, row, column, load(image, row, column, 8) + interpolate(cells, row, column))
