"""Cut an image into overlapping patches, and average patches back into an image."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from retinad.arrays import Image

Size = tuple[int, int]  # rows, columns
PATCHES_AT_ONCE = 1024  # few enough for their correlations with a dictionary to stay in the cache


def _padded(image: Image, size: Size, step: Size) -> Image:
    """Mirrored so that every pixel lies in as many patches as any other. `step` divides `size`."""
    margins = [(side - by, side - by + -length % by) for length, side, by in zip(image.shape, size, step, strict=True)]
    return np.pad(image, margins, "symmetric")


def sample_patches(images: Sequence[Image], size: Size, count: int) -> Image:
    """The patches at the same seeded places in each image, as (places, images, pixels)."""
    views = [sliding_window_view(_padded(image, size, (1, 1)), size) for image in images]
    rows, columns = np.random.default_rng(0).integers(views[0].shape[:2], size=(count, 2)).T
    return np.stack([view[rows, columns].reshape(count, -1) for view in views], axis=1)


def map_patches(rebuild: Callable[[Image], Image], images: Sequence[Image], size: Size, step: Size) -> Image:
    """Average what `rebuild` makes of each place: it turns (places, images, pixels) into (places, pixels)."""
    padded = np.stack([_padded(image, size, step) for image in images])
    places = sliding_window_view(padded, size, (1, 2))[:, :: step[0], :: step[1]].transpose(1, 2, 0, 3, 4)
    rows, columns = places.shape[:2]
    down, across = size[0] // step[0], size[1] // step[1]
    cells = np.zeros((rows + down - 1, columns + across - 1, *step), np.float32)
    band = max(1, PATCHES_AT_ONCE // columns)
    for top in range(0, rows, band):
        patches = places[top : top + band].reshape(-1, len(images), size[0] * size[1])
        rebuilt = rebuild(patches).reshape(-1, columns, down, step[0], across, step[1])
        for row, column in np.ndindex(down, across):
            cells[top + row : top + row + len(rebuilt), column : column + columns] += rebuilt[:, :, row, :, column]
    total = cells.transpose(0, 2, 1, 3).reshape(padded.shape[1:])
    (height, width), top, left = images[0].shape, size[0] - step[0], size[1] - step[1]
    return np.asarray(total[top : top + height, left : left + width] / np.float32(down * across))
