"""Restore frames that are already at hand."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from retinad.processors import load_processor
from retinad.processors.base import Image


def restore(frames: ArrayLike, processor: str = "mwnnm", *, threads: int | None = None, **settings: Any) -> Image:
    """Restore a stack of shape (frames, rows, columns)."""
    restorer = load_processor(processor, settings)
    stack = np.ascontiguousarray(frames)
    reach = restorer.neighbours
    with ThreadPoolExecutor(threads or os.cpu_count()) as pool:
        prepared = [None] * reach + list(pool.map(restorer.prepare, stack)) + [None] * reach
        windows = (prepared[index : index + 2 * reach + 1] for index in range(len(stack)))
        return np.stack(list(pool.map(restorer.restore, windows)))
