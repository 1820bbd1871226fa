"""What the processors that despeckle a B-scan with its neighbours have in common."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from retinad.imaging.oct.b_scan import BScan
from retinad.imaging.oct.grid import cell_means
from retinad.imaging.oct.intensity import Intensity
from retinad.settings import Device, Settings

Factor = Annotated[int, Field(ge=1, le=8)]
Neighbours = Annotated[int, Field(ge=0, le=8, description="B-scans used on each side")]
Prepared = TypeVar("Prepared")

_LEAST_CONTRAST = 0.85  # of a repeat, as a share of the better ones'


class DespecklingSettings(Settings):
    neighbours: Neighbours = 2
    intensity: Intensity = Field("auto", description="the scale of the input, and so of the output")
    noise_level: float | None = Field(None, gt=0, description="the noise's standard deviation, in the input's units")
    upsample: tuple[Factor, Factor] = Field((1, 1), description="for rows and columns; one number is for columns")
    device: Device = "auto"

    @field_validator("upsample", mode="before")
    @classmethod
    def _one_factor_is_for_columns(cls, value: Any) -> Any:
        return (1, value) if isinstance(value, int) else value


def split_window(window: Sequence[Prepared | None]) -> tuple[Prepared, list[Prepared]]:
    """The middle frame, and the neighbours that are there."""
    middle = len(window) // 2
    target = window[middle]
    assert target is not None
    return target, [other for place, other in enumerate(window) if other is not None and place != middle]


def split_repeats(repeats: Sequence[Prepared], b_scans: Sequence[BScan]) -> tuple[Prepared, list[Prepared]]:
    """The repeat that the others are registered to, and those. It is the one nearest the middle that is no blink."""
    contrasts = np.array([cell_means(b_scan.pixels).std() * b_scan.unit for b_scan in b_scans])
    clear = np.flatnonzero(contrasts >= _LEAST_CONTRAST * np.quantile(contrasts, 0.75))
    chosen = min(map(int, clear), key=lambda place: abs(place - len(repeats) // 2), default=0)
    return repeats[chosen], [other for place, other in enumerate(repeats) if place != chosen]


def trial_frames() -> NDArray[np.float64]:
    """Two neighbouring B-scans of noisy layers, which reach every kernel."""
    rows, columns = np.indices((64, 128))
    return np.asarray(np.sin((rows + 0.2 * columns) / 3) + np.random.default_rng(0).random((2, *rows.shape)))
