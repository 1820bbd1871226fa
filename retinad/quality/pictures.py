"""Pictures of the measures, for people to check them by. Each is a PNG file."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from retinad.errors import InputError
from retinad.quality._checks import as_plane
from retinad.quality._maps import resize, shrunk
from retinad.quality.cones import Cones, PixelSize, pixel_sides
from retinad.quality.spectrum import power_spectrum
from retinad.quality.voronoi import cell_outlines, measure_cells
from retinad.quality.zones import Zone

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_OVERLAY_SIDE = 1400  # smaller images are enlarged to about this, so that the marks hide little
_TINTS = {Zone.LESION: (255, 170, 0), Zone.VESSEL: (200, 0, 160), Zone.UNRESOLVED: (40, 90, 255)}
_SIDE_COLOURS = ((255, 0, 255), (0, 220, 255), (0, 200, 0), (255, 230, 0), (255, 40, 40))  # up to 4, 5, 6, 7, and more
_SUBPIXEL_BITS = 4


def _canvas(image: ArrayLike, cones: Cones) -> tuple[NDArray[np.uint8], int]:
    """The image in RGB with its zones tinted, and the factor by which it was enlarged."""
    plane = as_plane(image, finite=False)
    if plane.shape != cones.zones.shape:
        raise InputError(f"the image has shape {plane.shape}, but the cones are from one of {cones.zones.shape}")
    known = np.isfinite(plane)
    low, high = np.percentile(plane[known], [0, 99.9]) if known.any() else (0, 1)
    grey = np.clip((np.where(known, plane, low) - low) / (high - low or 1) * 255, 0, 255).astype(np.uint8)
    picture = np.dstack([grey] * 3)
    for zone, tint in _TINTS.items():
        picture[cones.zones == zone] = 0.7 * picture[cones.zones == zone] + 0.3 * np.array(tint)
    zoom = max(2, _OVERLAY_SIDE // max(plane.shape))
    return np.asarray(cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)), zoom


def _on_canvas(points: NDArray[np.float64], zoom: int) -> NDArray[np.int32]:
    """Rows and columns as OpenCV's fixed-point x and y."""
    return np.asarray(np.rint(((points[:, ::-1] + 0.5) * zoom - 0.5) * 2**_SUBPIXEL_BITS), np.int32)


def _write(path: str | Path, picture: NDArray[np.uint8]) -> None:
    Path(path).write_bytes(cv2.imencode(".png", picture[:, :, ::-1])[1].tobytes())


def save_overlay(path: str | Path, image: ArrayLike, cones: Cones) -> None:
    """Save the image with a red dot on each cone. Lesions are amber, vessels purple and unresolved parts blue."""
    picture, zoom = _canvas(image, cones)
    radius = round(max(1.5, 0.6 * zoom) * 2**_SUBPIXEL_BITS)
    for centre in _on_canvas(cones.positions, zoom).tolist():
        cv2.circle(picture, centre, radius, (255, 40, 40), cv2.FILLED, shift=_SUBPIXEL_BITS)
    _write(path, picture)


def save_voronoi(path: str | Path, image: ArrayLike, cones: Cones, pixel_um: PixelSize | None = None) -> None:
    """Save the image under its bound Voronoi cells, coloured by their sides. `pixel_um` matters if it is not square.

    Four or fewer sides are magenta, five cyan, six green, seven yellow, and more red.
    """
    (picture, zoom), pixel = _canvas(image, cones), pixel_sides(pixel_um)
    bound, outlines = measure_cells(cones.positions, cones.area, pixel).bound, cell_outlines(cones.positions, pixel)
    polygons, painted = [_on_canvas(outlines[cone], zoom) for cone in np.flatnonzero(bound)], picture.copy()
    for polygon in polygons:
        cv2.fillConvexPoly(painted, polygon, _SIDE_COLOURS[min(max(len(polygon), 4), 8) - 4], shift=_SUBPIXEL_BITS)
    cv2.addWeighted(picture, 0.7, painted, 0.3, 0, picture)
    cv2.polylines(picture, polygons, True, (0, 0, 0), 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    _write(path, picture)


def _figure(height: float) -> tuple["Figure", "Axes"]:
    from matplotlib.figure import Figure  # slow to load

    figure = Figure(figsize=(7, height), layout="constrained")
    return figure, figure.subplots()


def save_density_map(path: str | Path, cones: Cones, pixel_um: PixelSize | None = None, title: str = "") -> None:
    """Plot `cones.density_map`. What is not in the area is grey."""
    density, (height, width) = cones.density_map(pixel_um), pixel_sides(pixel_um) * cones.zones.shape
    unit, field = ("pixels", "square pixel") if pixel_um is None else ("µm", "mm²")
    figure, axes = _figure(5.8)
    density = resize(density, shrunk(density.shape, max(1, max(density.shape) / 1000)))
    shown = axes.imshow(density, vmin=0, vmax=None if cones.count else 1, extent=(0, width, height, 0))
    axes.set(xlabel=f"x, {unit}", ylabel=f"y, {unit}", facecolor="0.8")
    axes.set_title(title, parse_math=False, usetex=False)
    figure.colorbar(shown, label=f"Cones per {field}")
    figure.savefig(path, dpi=130, format="png")


def save_spectra(path: str | Path, images: Mapping[str, ArrayLike], pixel_um: float | None = None) -> None:
    """Plot the radial power spectrum of each named image."""
    figure, axes = _figure(4.5)
    for image in images.values():
        frequency, power = power_spectrum(image)
        decibels = 10 * np.log10(np.where(power > 0, power, np.nan))
        axes.plot(frequency * (1000 / pixel_um if pixel_um else 1), decibels)
    axes.set(xlabel=f"Spatial frequency, cycles per {'mm' if pixel_um else 'pixel'}", ylabel="Power, dB")
    axes.grid(alpha=0.3)
    # The names are set afterwards, because matplotlib reads dollars as mathematics and hides a leading underscore.
    for text, name in zip(axes.legend(axes.lines, ["name"] * len(images)).get_texts(), images, strict=True):
        text.set(text=name, parse_math=False, usetex=False)
    figure.savefig(path, dpi=130)
