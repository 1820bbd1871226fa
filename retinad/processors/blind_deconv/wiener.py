"""Deblur one frame with a Wiener filter, by as much as the frame shows to be blur.

One frame cannot tell a blur of free shape from its own texture and noise, so the blur has one parameter.
The spectrum gives its upper bound, and the dark floor between cones gives its size.
"""

import cv2
import numpy as np
from scipy import fft, ndimage

from retinad.arrays import Image, Mask
from retinad.imaging.blur import measure_gaussian_blur
from retinad.imaging.planes import white_noise_level

BAND = 0.025  # cycles a pixel, over which the spectrum is averaged
NOISE_MARGIN = 1.3  # the averaged power of noise scatters up to this multiple of its mean
FAINT = 0.01  # of the detail's variance; less power than this may be noise that is not white, and is not raised
SHARP = 0.9  # pixels; the spectrum of a sharp picture can show a Gaussian of this width
SPOTTED = 0.5  # the skewness above which detail is bright spots on a dark floor
STRUCTURED = 3.5  # the kurtosis above which detail is more than smoothed noise, which has 3
CONE_FREQUENCY = 0.15  # cycles a pixel, at which the bound on a Lorentzian blur meets the spectrum's Gaussian
FLOOR = (0.02, 0.3)  # the quantiles between which the floor lies
FLAT = 0.3  # of the contrast; a floor that spans less has no light of the spots left on it
BLANK_SIDE = 9  # pixels; a constant square of this size is padding or saturation
LOCAL = 1.5  # pixels; detail is what a Gaussian of this width takes away
MOST_GAIN = 5.0
BISECTIONS = 6


def _blank(image: Image) -> Mask:
    square = np.ones((BLANK_SIDE, BLANK_SIDE), np.uint8)
    constant = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, square) == 0
    return np.asarray(cv2.dilate(constant.view(np.uint8), square) > 0)


def _is_hazy(values: Image) -> bool:
    """Whether light is left to gather from the floor. Too much deblurring digs rings below zero."""
    low, high = np.quantile(values, FLOOR)
    return bool(low > 0 and high - low > FLAT * values.std())


def _quietened(image: Image, noise_gain: Image, frequency: Image) -> Image:
    """Lee's filter. Where detail is no stronger than the noise that was let through, it would pass for cones."""
    smooth = cv2.GaussianBlur(image, (0, 0), LOCAL)
    noise = np.mean(np.square(noise_gain * (1 - np.exp(-2 * (np.pi * LOCAL * frequency) ** 2))))
    power = cv2.GaussianBlur(np.square(image - smooth), (0, 0), LOCAL) + 1e-20
    return np.asarray(smooth + (image - smooth) * np.maximum(1 - noise / power, 0), np.float32)


def deblur(frame: Image) -> Image:
    """With no evidence of blur, only noise is taken out."""
    blank = _blank(frame)
    if blank.all():
        return frame
    image = frame
    if blank.any():  # its edge is sharp whatever the optics are
        image = frame[tuple(ndimage.distance_transform_edt(blank, return_distances=False, return_indices=True))]
    mean, noise_level = image.mean(), white_noise_level(image)
    spectrum = fft.dctn(image - mean, norm="ortho")
    frequency = np.hypot(*np.ix_(*(np.arange(length, dtype=np.float32) / (2 * length) for length in image.shape)))
    box = [2 * max(round(BAND * length), 2) + 1 for length in image.shape]
    power = ndimage.uniform_filter(ndimage.uniform_filter(np.square(spectrum), box), box).clip(1e-20)
    signal = np.maximum(1 - NOISE_MARGIN * noise_level**2 / power, 0)

    def filtered(gain: Image) -> Image:
        return np.asarray(fft.idctn(spectrum * gain, norm="ortho") + mean, np.float32)

    denoised = filtered(signal)
    detail = (denoised - cv2.GaussianBlur(denoised, (0, 0), 8))[~blank]
    clear = power / (power + FAINT * detail.var())
    variance = max(measure_gaussian_blur([image]) ** 2 - SHARP**2, 0)
    # The spectrum counts the cones' own width as blur. What sets optics apart is the long tail, which lifts the floor.
    spotted = np.mean(detail**3) > SPOTTED * detail.std() ** 3
    structured = np.mean(detail**4) > STRUCTURED * detail.var() ** 2
    attenuation = 2 * np.pi**2 * variance * frequency * (CONE_FREQUENCY if spotted else frequency)  # -log MTF

    share, gain = 0.0, signal
    if variance and (spotted or structured) and _is_hazy(denoised[~blank]):
        for step in (0.5**count for count in range(1, BISECTIONS + 1)):
            trial = signal * (1 + clear * (np.minimum(np.exp((share + step) * attenuation), MOST_GAIN) - 1))
            if _is_hazy(filtered(trial)[~blank]):
                share, gain = share + step, trial
    return np.where(blank, frame, _quietened(filtered(gain), noise_level * gain, frequency))
