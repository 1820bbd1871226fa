"""The cones of an image, and the statistics of their mosaic."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image, Mask, Points, Table
from retinad.errors import InputError, UsageError
from retinad.quality._maps import TINY, blur, cells_of
from retinad.quality.voronoi import measure_cells, nearest_distances
from retinad.quality.zones import Zone

PixelSize = float | tuple[float, float]  # micrometres; a pair is a pixel's height and width


def pixel_size_um(pixels_per_degree: float, axial_length_mm: float = 24.0) -> float:
    """A pixel's size on the retina, in micrometres.

    A degree is 291 µm in an eye 24 mm long, and scales with the length, as in Cooper's Metricks
    (github.com/Eurybiadan/Metricks, Coordinate_Mosaic_Metrics.m).
    """
    if not (0 < pixels_per_degree < np.inf and 0 < axial_length_mm < np.inf):
        raise UsageError(
            f"pixels a degree and axial length must be positive, not {pixels_per_degree} and {axial_length_mm}"
        )
    return 291 * axial_length_mm / 24 / pixels_per_degree


def pixel_sides(pixel_um: PixelSize | None) -> NDArray[np.float64]:
    """A pixel's height and width in micrometres, or 1 and 1 without a scale."""
    sides = np.asarray(1 if pixel_um is None else pixel_um, np.float64)
    if sides.shape not in ((), (2,)) or not (np.isfinite(sides) & (sides > 0)).all():
        raise UsageError(f"the pixel size must be a positive number, or a height and a width, not {pixel_um}")
    return sides * np.ones(2)


def _ratio(top: float, bottom: float) -> float:
    return float(top / bottom) if bottom else np.nan


def _mean(values: NDArray[Any]) -> float:
    return _ratio(values.sum(), len(values))


def _regularity(values: NDArray[Any]) -> float:
    return _ratio(values.mean(), values.std(ddof=1)) if len(values) > 1 else np.nan


@dataclass(frozen=True, eq=False)
class Cones:
    """The cones found in an image. docs/cones.md defines each figure."""

    positions: Points  # (count, 2), as row and column; the first pixel's centre is (0, 0)
    zones: NDArray[np.uint8]  # the `Zone` of each pixel
    spectral_spacing: float = np.nan  # pixels between cones, from Yellott's ring
    reason: str = ""  # why there are none
    detection: str = ""  # the kind of image that they were found in

    @property
    def count(self) -> int:
        return len(self.positions)

    @property
    def area(self) -> Mask:
        """The pixels in which cones were counted: the mosaic and its lesions."""
        return np.asarray((self.zones == Zone.MOSAIC) | (self.zones == Zone.LESION))

    def density(self, pixel_um: PixelSize) -> float:
        """Cones per square millimetre of `area`: the unbound density. It is 0 if there is no area."""
        return float(self.count / (self.area.sum() or 1) / np.prod(pixel_sides(pixel_um) / 1000))

    def spacing(self, pixel_um: PixelSize = 1.0) -> float:
        """The median distance to the nearest cone, in micrometres or by default in pixels. NaN below 2 cones."""
        return float(np.median(nearest_distances(self.positions * pixel_sides(pixel_um)))) if self.count else np.nan

    def error_rate(self, true_count: int) -> float:
        """|found - true| / true in percent: equation 11 of Fei et al. (2017)."""
        if true_count < 1:
            raise InputError(f"the true number of cones must be at least 1, not {true_count}")
        return 100 * abs(self.count - true_count) / true_count

    def density_map(self, pixel_um: PixelSize | None = None) -> Image:
        """The density around each pixel of `area`, per square millimetre or square pixel, and NaN elsewhere.

        The window is a Gaussian whose sigma is 3 times `spacing`, and holds about 100 cones.
        """
        area, marks = self.area, np.zeros(self.zones.shape, np.float32)
        np.add.at(marks, cells_of(self.positions, area.shape, area.shape), 1)
        sigma = 3 * self.spacing() if self.count > 1 else max(area.shape)
        count, extent = (blur(values, sigma, cv2.BORDER_CONSTANT) for values in (marks, area))
        pixel_area = 1 if pixel_um is None else np.prod(pixel_sides(pixel_um) / 1000)
        return np.where(area, count / (extent + TINY) / pixel_area, np.nan).astype(np.float32)

    def tables(self, pixel_um: PixelSize | None = None) -> dict[str, Table]:
        """`cones`, with a line for each, and `mosaic`, with one line of statistics. What was not measured is NaN.

        A column's name ends in its unit: micrometres and square millimetres, or pixels without `pixel_um`.
        """
        pixel = pixel_sides(pixel_um)
        unit, field, field_size = ("px", "px2", 1.0) if pixel_um is None else ("um", "mm2", 1e6)
        bound, nearest, inter_cell, cell_area, sides = measure_cells(self.positions, self.area, pixel)
        extent = {zone: np.count_nonzero(self.zones == zone) * pixel.prod() / field_size for zone in Zone}
        area = extent[Zone.MOSAIC] + extent[Zone.LESION]
        cones: Table = {
            "x": self.positions[:, 1],
            "y": self.positions[:, 0],
            "bound": bound,
            f"nearest_neighbour_{unit}": nearest,
            f"inter_cell_{unit}": inter_cell,
            f"voronoi_area_{unit}2": cell_area,
            "sides": sides,
        }
        mosaic = {
            "count": self.count,
            "bound_count": int(bound.sum()),
            f"unbound_density_per_{field}": _ratio(self.count, area),
            f"bound_density_per_{field}": field_size / _mean(cell_area[bound]),
            f"nearest_neighbour_{unit}": _mean(nearest[bound]),
            f"inter_cell_{unit}": _mean(inter_cell[bound]),
            f"spectral_spacing_{unit}": self.spectral_spacing * pixel.prod() ** 0.5,
            f"voronoi_area_{unit}2": _mean(cell_area[bound]),
            "six_sided_percent": 100 * _mean(sides[bound] == 6),
            "nearest_neighbour_regularity": _regularity(nearest[bound]),
            "inter_cell_regularity": _regularity(inter_cell[bound]),
            "voronoi_area_regularity": _regularity(cell_area[bound]),
            "sides_regularity": _regularity(sides[bound]),
            f"area_{field}": area,
            f"lesion_area_{field}": extent[Zone.LESION],
            f"vessel_area_{field}": extent[Zone.VESSEL],
            f"unresolved_area_{field}": extent[Zone.UNRESOLVED],
            "detection": self.detection,
            "reason": self.reason,
        }
        return {"cones": cones, "mosaic": {name: np.array([value]) for name, value in mosaic.items()}}
