"""Pictures of the measures, for people to check them by."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from retinad.quality._checks import as_plane
from retinad.quality.cones import Cones
from retinad.quality.spectrum import power_spectrum

_OVERLAY_SIDE = 900  # smaller images are enlarged to about this, so that the marks hide little


def save_overlay(path: str | Path, image: ArrayLike, cones: Cones) -> None:
    """Save the image with a red dot on each cone."""
    plane = as_plane(image)
    low, high = np.percentile(plane, [0, 99.9])
    grey = np.clip((plane - low) / (high - low or 1) * 255, 0, 255).astype(np.uint8)
    zoom = max(2, _OVERLAY_SIDE // max(plane.shape))
    picture = Image.fromarray(grey).resize((grey.shape[1] * zoom, grey.shape[0] * zoom)).convert("RGB")
    canvas = ImageDraw.Draw(picture)
    for row, column in (cones.positions + 0.5) * zoom - 0.5:
        canvas.circle((column, row), max(1, 0.6 * zoom), fill=(255, 40, 40))
    picture.save(path)


def save_spectra(path: str | Path, images: Mapping[str, ArrayLike], pixel_um: float | None = None) -> None:
    """Plot the radial power spectrum of each named image."""
    from matplotlib.figure import Figure  # slow to load

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, image in images.items():
        frequency, power = power_spectrum(image)
        decibels = 10 * np.log10(np.where(power > 0, power, np.nan))
        axes.plot(frequency * (1000 / pixel_um if pixel_um else 1), decibels, label=name)
    axes.set(xlabel=f"Spatial frequency, cycles per {'mm' if pixel_um else 'pixel'}", ylabel="Power, dB")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=130)
