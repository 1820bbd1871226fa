"""What a file cannot say about itself."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from retinad.frames import limits
from retinad.frames.labels import as_channel_names
from retinad.frames.values import as_shape
from retinad.settings import Settings


def _has_named_groups(pattern: str) -> str:
    try:
        if not re.compile(pattern).groupindex:
            raise ValueError("it needs a named group, such as (?P<subject>S[0-9]+)")
    except (re.error, OverflowError) as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    return pattern


class ReadOptions(Settings):
    axes: str | None = None  # overrides the file's own axes
    repeats: int | None = Field(None, ge=1, le=limits.REPEATS)
    frames_per_volume: int | None = Field(None, ge=1, le=limits.SCAN_FRAMES)
    channels: Annotated[tuple[str, ...], BeforeValidator(as_channel_names)] | None = None
    pattern: Annotated[str, AfterValidator(_has_named_groups)] | None = None  # its groups label a file by its path
    shape: Annotated[tuple[int, ...], BeforeValidator(as_shape)] | None = None  # of a frame in a headerless file
    dtype: str | None = None  # of a headerless file
    offset: int = Field(0, ge=0)  # bytes to skip at the start of a headerless file
    series: int | str | None = None  # of a file or folder with several: its number from 1, or its name
    variable: str | None = None  # in a MATLAB file
