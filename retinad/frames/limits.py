"""The largest input that retinad takes. Each limit lies above real use; docs/reliability.md lists them."""

from math import prod
from typing import Any

import numpy as np

from retinad.errors import InputError

MIB = 2**20

HEADER_BYTES = MIB
HEADER_DEPTH = 100
FRAME_BYTES = 256 * MIB
FRAME_SIDE = 65_536
CHANNELS = 64
MESSAGE_BYTES = 512 * MIB
MESSAGE_FRAMES = 20_000
SCAN_FRAMES = 10_000_000
REPEATS = 256  # of one position; they are in memory together
LABELS = 64
LABEL_LENGTH = 1_000
OPEN_SCANS = 1_000
SENDER_NAMES = 32  # that one connection's open scans are kept apart by
FILE_BYTES = 256 * 1024 * MIB
WHOLE_READ_BYTES = 2048 * MIB  # for the parts of a file that its library cannot decode frame by frame


def check_frame(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuse a frame that holds no real numbers, or is past the limits."""
    if dtype.kind not in "buif" or dtype.itemsize > 8:
        raise InputError(f"dtype {dtype.name} is not supported: pixels are integers or floats of up to 64 bits")
    if min(shape) < 1:
        raise InputError(f"a frame of shape {shape} has no pixels")
    if max(shape) > FRAME_SIDE or prod(shape) * dtype.itemsize > FRAME_BYTES:
        raise InputError(
            f"a frame of shape {shape} is past the limit of {FRAME_SIDE} pixels a side and {FRAME_BYTES // MIB} MiB"
        )
    if prod(shape[:-2]) > CHANNELS:
        raise InputError(f"a frame of shape {shape} is past the limit of {CHANNELS} channels")
