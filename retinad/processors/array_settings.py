"""A setting whose value is an array, or the path of a file that holds one."""

import hashlib
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, PlainSerializer

from retinad.arrays import Pixels
from retinad.errors import InputError, UsageError, cause_of
from retinad.formats.options import ReadOptions
from retinad.settings import with_home
from retinad.store.inputs import open_input

MOST_FRAMES = 300  # of a video that are averaged


def _path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _for_recipe(value: Any) -> Any:
    return value if value is None or isinstance(value, str) else f"an array of shape {np.shape(value)}"


ArrayOrPath = Annotated[Any, BeforeValidator(_path_as_text), PlainSerializer(_for_recipe)]


def load_array(key: str, value: Any, variable: str | None = None) -> Pixels:
    """Of a video, the mean frame. A text file holds a row of numbers on each line."""
    try:
        if not isinstance(value, str):
            return np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        if (path := with_home(str(value))).suffix.lower() in (".csv", ".txt"):
            return np.loadtxt(path, delimiter="," if path.suffix.lower() == ".csv" else None, encoding="utf-8-sig")
        with open_input(path, ReadOptions(variable=variable)) as frames:
            count = min(len(frames.present), MOST_FRAMES)
            return sum((frame / count for frame in islice(frames.upright(), count)), np.zeros(frames.geometry.shape))
    except (InputError, OSError, ValueError) as error:
        raise UsageError(f"{key}: {cause_of(error)}") from None


def sha256_of(array: Pixels) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()
