"""What frames are matched by: their detail, without noise, uneven light, stripes or a pattern that stands still."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from retinad.arrays import Image
from retinad.imaging.filters import gaussian
from retinad.imaging.planes import fill_missing
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import clip, load, store

SURE = 6.5  # standard deviations, which chance does not reach anywhere in the correlation of two frames
_BLURS = (0.7, 1.0, 1.4, 2.0, 2.8)
_ENOUGH_SIGNAL = 0.12  # the correlation between the slopes of odd rows and even ones
_OUTLIER = 4.0  # standard deviations, at which glints and hot pixels are cut off


@dataclass(frozen=True)
class Detail:
    """A frame's detail over its `strength`, cut to a whole number of vectors, and a binned copy for the search."""

    pixels: Image
    strength: float
    binning: int

    @cached_property
    def coarse(self) -> Image:
        return binned(self.pixels, self.binning)


@dataclass(frozen=True)
class Passband:
    """`grain` is the number of pixels of detail that amount to one independent sample."""

    blur: float
    binning: int
    grain: float = 1.0
    pattern: Image | None = None

    def filter(self, frame: Image, rows_apart: bool = False) -> Image:
        frame = frame[:, : frame.shape[1] // 8 * 8]
        taps, side = gaussian(self.blur), 2 * round(3 + 3 * self.blur) + 1
        if rows_apart:
            taps = np.convolve(taps, (np.arange(side) == side // 2) - 1 / side).astype(np.float32)
            return np.asarray(cv2.filter2D(frame, -1, taps[None]), np.float32)
        fine = np.asarray(cv2.sepFilter2D(frame, -1, taps, taps), np.float32)
        fine -= cv2.blur(fine, (side, side))
        return fine if self.pattern is None else np.subtract(fine, self.pattern, out=fine)

    def detail(self, frame: Image, rows_apart: bool = False) -> Detail:
        """With `rows_apart`, no row takes anything from its neighbours."""
        with np.errstate(invalid="ignore", over="ignore"):
            fine = self.filter(frame, rows_apart)
            size = cv2.norm(fine, cv2.NORM_L1)
        if not np.isfinite(size):
            fine = self.filter(filled(frame), rows_apart)
            size = cv2.norm(fine, cv2.NORM_L1)
        rows, columns = (np.asarray(cv2.reduce(fine, axis, cv2.REDUCE_AVG), np.float32) for axis in (1, 0))
        strength = 1.25 * size / fine.size  # a normal deviation, which outliers hardly move
        _standardise(fine, rows, columns, np.float32(1 / max(strength, 1e-36)))
        return Detail(fine, strength, self.binning)


@kernel
def _standardise(fine: Image, row_means: Image, column_means: Image, scale: np.float32) -> None:
    for row in range(len(fine)):
        for column in range(0, fine.shape[1], 8):
            value = load(fine, row, column, 8) - load(column_means, 0, column, 8) - row_means[row, 0]
            store(fine, row, column, clip(value * scale, -_OUTLIER, _OUTLIER))


def filled(frame: Image) -> Image:
    return np.asarray(fill_missing(frame), np.float32)


def binned(image: Image, binning: int) -> Image:
    """Pixel `i` of the result lies on pixel `binning * i`."""
    for _ in range(binning.bit_length() - 1):
        image = np.asarray(cv2.pyrDown(image), np.float32)
    return image


def spectrum(image: Image, shape: tuple[int, ...]) -> Image:
    """Of the image with zeros added below and to the right, at least up to `shape`."""
    padded = np.zeros([cv2.getOptimalDFTSize(size) for size in shape], np.float32)
    padded[: len(image), : image.shape[1]] = image
    return np.asarray(cv2.dft(padded), np.float32)


def correlate(reference: Image, frame: Image) -> Image:
    """From two spectra, the circular correlation at each shift of the frame, in its own standard deviations."""
    scores = cv2.idft(cv2.mulSpectrums(reference, frame, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT)
    scores *= np.sqrt(scores.size) / (cv2.norm(scores) + 1e-30)
    return np.asarray(scores, np.float32)


def peak(scores: Image) -> tuple[float, int, int]:
    """The highest score, and its shift down and to the right."""
    place = divmod(int(scores.argmax()), scores.shape[1])
    down, right = ((at + size // 2) % size - size // 2 for at, size in zip(place, scores.shape, strict=True))
    return float(scores[place]), down, right


def choose_passband(frames: Sequence[Image]) -> Passband:
    """Blur no more than it takes for the retina to show above the noise, which odd and even rows do not share."""
    frames = [filled(frame) for frame in frames]
    signal = []
    for blur in _BLURS:
        signal.append(np.mean([_shared_slopes(frame, blur) for frame in frames]))
        if signal[-1] > _ENOUGH_SIGNAL:
            break
    else:
        blur = _BLURS[int(np.argmax(np.divide(signal, _BLURS)))]
    binning = 4 if blur >= 2 else 2
    while binning > 1 and min(frames[0].shape) < 96 * binning:
        binning //= 2
    return Passband(blur, binning, _grain(Passband(blur, binning).detail(frames[0]).pixels))


def _shared_slopes(frame: Image, blur: float) -> float:
    top, left = (max(size - 256, 0) // 2 for size in frame.shape)
    middle = frame[top : top + min(len(frame) // 2 * 2, 256), left : left + 256]
    across, down = np.convolve(gaussian(blur), [1, 0, -1]), gaussian(blur / 2).astype(float)
    even, odd = (cv2.sepFilter2D(middle[start::2], cv2.CV_64F, across, down) for start in (0, 1))
    even, odd = even - even.mean(axis=0), odd - odd.mean(axis=0)
    return float((even * odd).sum() / (cv2.norm(even) * cv2.norm(odd) + 1e-300))


def _grain(detail: Image) -> float:
    """The sum of the squared autocorrelation. Half of what the whole of it gives is the sample's own scatter."""
    transform = spectrum(detail, detail.shape)
    scores = correlate(transform, transform)
    return max(scores.size / (2 * float(scores[0, 0]) ** 2 + 1e-9), 1.0)
