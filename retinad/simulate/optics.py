"""Point spread functions (PSFs) of an eye behind adaptive optics."""

from dataclasses import dataclass
from functools import cache
from math import comb

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft

from retinad.arrays import Image, Mask
from retinad.errors import UsageError

PSF_RADIUS = 24  # pixels
_PUPIL_SAMPLES = 48
_EYE_FOCAL_LENGTH_MM = 16.67

# Zernike modes 3 to 44 in the order of the OSA standard, as (radial order, angular frequency).
MODES = [(order, frequency) for order in range(2, 9) for frequency in range(-order, order + 1, 2)]
_ORDERS = np.array([order for order, _ in MODES])
_DEFOCUS, _SPHERICAL = MODES.index((2, 0)), MODES.index((4, 0))
# Thibos, Bradley and Hong (2002): 200 eyes, 6 mm pupil. They end at order 7; order 8 continues the decay.
_EYE_DEVIATION_UM = np.array([0.287, 0.124, 0.057, 0.022, 0.013, 0.007, 0.004])[_ORDERS - 2]
_EYE_SPHERICAL_UM = 0.094


@dataclass(frozen=True)
class Rig:
    """The optics of an instrument. The pixel size is measured on the retina."""

    wavelength_nm: float = 790.0
    pupil_mm: float = 6.0
    pixel_um: float = 0.75

    def __post_init__(self) -> None:
        if not all(0 < value < np.inf for value in (self.wavelength_nm, self.pupil_mm, self.pixel_um)):
            raise UsageError("the wavelength, the pupil and the pixel size must be positive")
        if not (0.3 <= self.pixel_um <= 3 and 1 <= self.core_width <= 8):
            raise UsageError(
                f"the simulator covers pixels of 0.3 to 3 um and Airy cores of 1 to 8 pixels, but this rig has "
                f"{self.pixel_um:g} um and {self.core_width:.3g}; check the units: nm, mm, and um on the retina"
            )

    @property
    def core_width(self) -> float:
        """Wavelength times f-number, in pixels: very nearly the full width at half maximum of the Airy core."""
        return self.wavelength_nm / 1000 * _EYE_FOCAL_LENGTH_MM / self.pupil_mm / self.pixel_um


def _pupil_axis() -> NDArray[np.float64]:
    return (np.arange(_PUPIL_SAMPLES) + 0.5) * 2 / _PUPIL_SAMPLES - 1


@cache
def zernike_basis() -> tuple[Mask, Image]:
    """The round pupil on a square grid, and each of `MODES` at its points, with unit RMS."""
    down, across = np.meshgrid(_pupil_axis(), _pupil_axis(), indexing="ij")
    pupil = np.hypot(down, across) <= 1
    radius, angle = np.hypot(down, across)[pupil], np.arctan2(down, across)[pupil]
    basis = []
    for order, frequency in MODES:
        last = (order - abs(frequency)) // 2
        radial = sum(
            (-1) ** term * comb(order - term, term) * comb(order - 2 * term, last - term) * radius ** (order - 2 * term)
            for term in range(last + 1)
        )
        angular = np.cos(frequency * angle) if frequency >= 0 else np.sin(-frequency * angle)
        basis.append(np.sqrt((order + 1) * (2 if frequency else 1)) * radial * angular)
    return pupil, np.array(basis, np.float32)


def paper_residual(rng: np.random.Generator, rig: Rig) -> NDArray[np.float64]:
    """A healthy eye's coefficients in waves, corrected as Fei et al. (2017) do: modes 3-5 to 0, 6-20 to a tenth."""
    eye_um = rng.normal(0, _EYE_DEVIATION_UM)
    eye_um[_SPHERICAL] += _EYE_SPHERICAL_UM
    left = np.select([_ORDERS == 2, _ORDERS <= 5], [0.0, 0.1], 1.0)
    return np.asarray(eye_um * left / (rig.wavelength_nm / 1000))


def loop_residual(rng: np.random.Generator, rms_waves: float) -> NDArray[np.float64]:
    """What a real correction loop leaves, in waves: the eye's spectrum, flattened, at times with a focus error."""
    waves = rng.normal(0, _EYE_DEVIATION_UM ** rng.uniform(0.3, 1.0))
    if rng.random() < 0.2:
        waves[_DEFOCUS] *= 3
    return np.asarray(waves * rms_waves / np.linalg.norm(waves))


def defocus(rms_waves: float) -> NDArray[np.float64]:
    """The coefficients of a pure focus error."""
    return np.where(np.arange(len(MODES)) == _DEFOCUS, rms_waves, 0.0)


def point_spread(waves: NDArray[np.float64], core_width: float) -> Image:
    """Equation 9 of Fei et al., with unit sum, centred on its bright core so that it blurs and does not shift."""
    pupil, basis = zernike_basis()
    phase = np.float32(2 * np.pi) * (waves.astype(np.float32) @ basis)
    field = np.zeros(pupil.shape, np.complex64)
    field[pupil] = np.cos(phase) + 1j * np.sin(phase)
    pixels = np.arange(-PSF_RADIUS, PSF_RADIUS + 1)
    turns = -1j * np.pi * _pupil_axis() / core_width
    angles = np.outer(pixels, turns.imag).astype(np.float32)
    transform = np.cos(angles) + 1j * np.sin(angles)
    # The samples of the pupil repeat the pattern; a narrow core would bring the next copy into view.
    transform[np.abs(pixels) > _PUPIL_SAMPLES * core_width / 2] = 0

    def intensity(row: float, column: float) -> Image:
        down, across = (transform * np.exp(offset * turns).astype(np.complex64) for offset in (row, column))
        return np.asarray(np.abs(down @ field @ across.T) ** 2)

    core = smooth(intensity(0, 0), 0.6 * core_width)
    weight = np.square(np.square(core / core.max()))
    psf = intensity(weight.sum(1) @ pixels / weight.sum(), weight.sum(0) @ pixels / weight.sum())
    return np.asarray(psf / psf.sum())


def smooth(image: Image, sigma: float, sigma_rows: float | None = None) -> Image:
    """A Gaussian blur; `sigma_rows` is for one that differs down the image."""
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma, sigmaY=sigma_rows or sigma), np.float32)


def inside(image: Image) -> Image:
    """The part of an image that `blur` returns."""
    return image[PSF_RADIUS:-PSF_RADIUS, PSF_RADIUS:-PSF_RADIUS]


def blur(image: Image, psf: Image) -> Image:
    """Convolve, and drop the `PSF_RADIUS` pixels on each side that would need light from outside the image."""
    rows, columns = image.shape
    shape = [fft.next_fast_len(size, real=True) for size in image.shape]
    blurred = fft.irfft2(fft.rfft2(image, shape) * fft.rfft2(psf, shape), shape)
    return np.asarray(blurred[2 * PSF_RADIUS : rows, 2 * PSF_RADIUS : columns], np.float32)
