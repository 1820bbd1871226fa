"""Measures of image quality. Each takes 2-D arrays of any real dtype; docs/quality.md has their definitions."""

from retinad.quality.cones import Cones, find_cones
from retinad.quality.fidelity import psnr, ssim, xcor
from retinad.quality.pictures import save_overlay, save_spectra
from retinad.quality.regions import cnr, msr
from retinad.quality.spectrum import Spectrum, power_spectrum, sharpness

__all__ = [
    "Cones",
    "Spectrum",
    "cnr",
    "find_cones",
    "msr",
    "power_spectrum",
    "psnr",
    "save_overlay",
    "save_spectra",
    "sharpness",
    "ssim",
    "xcor",
]
