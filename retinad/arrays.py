"""The array types that every package uses. A frame is (rows, columns) or (channels, rows, columns)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]  # as recorded, of any real dtype
Image = NDArray[np.float32]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Points = NDArray[np.float64]  # (count, 2), as row and column; the first pixel's centre is (0, 0)
Table = dict[str, NDArray[Any]]  # columns by name


def native(pixels: Pixels) -> Pixels:
    """The same values, C-contiguous and in this machine's byte order."""
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))


def converted(pixels: Pixels, dtype: np.dtype[Any]) -> Pixels:
    """Floats in another dtype: rounded and clipped to its range. In integers, NaN becomes 0."""
    if pixels.dtype == dtype:
        return pixels
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.asarray(np.clip(pixels.astype(dtype), np.finfo(dtype).min, np.finfo(dtype).max))
    lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    exact = pixels.astype(np.float32 if dtype.itemsize <= 2 and pixels.itemsize <= 4 else np.float64)
    np.clip(
        np.rint(exact, out=exact), lowest, highest if float(highest) == highest else np.nextafter(highest, 0.0), exact
    )
    return np.asarray(np.nan_to_num(exact, copy=False), dtype)


def same_pixels(first: Pixels, second: Pixels) -> bool:
    """Compare bit for bit, so that NaN equals NaN."""
    first, second = native(first), native(second)
    return (first.shape, first.dtype) == (second.shape, second.dtype) and first.tobytes() == second.tobytes()
