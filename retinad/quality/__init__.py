"""Measures of image quality. Each takes 2-D arrays of any real dtype; docs/quality.md and cones.md define them."""

from retinad.quality.cones import Cones, pixel_size_um
from retinad.quality.detection import find_cones
from retinad.quality.fidelity import psnr, ssim, xcor
from retinad.quality.pictures import save_density_map, save_overlay, save_spectra, save_voronoi
from retinad.quality.regions import cnr, msr
from retinad.quality.spectrum import Spectrum, power_spectrum, sharpness
from retinad.quality.zones import Zone

__all__ = [
    "Cones",
    "Spectrum",
    "Zone",
    "cnr",
    "find_cones",
    "msr",
    "pixel_size_um",
    "power_spectrum",
    "psnr",
    "save_density_map",
    "save_overlay",
    "save_spectra",
    "save_voronoi",
    "sharpness",
    "ssim",
    "xcor",
]
