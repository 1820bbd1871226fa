"""What frames are matched by: their detail, without noise, uneven light, stripes or a pattern that stands still."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from retinad.arrays import Image
from retinad.imaging.aoslo.canvas import spare
from retinad.imaging.filters import gaussian
from retinad.imaging.planes import fill_missing
from retinad.kernels.compiler import kernel
from retinad.kernels.vectors import clip, load, store, total, where_less, zeros

SURE = 6.5  # standard deviations, which chance does not reach anywhere in the correlation of two frames
_BLURS = (0.9, 1.3, 1.9, 2.7)
_ENOUGH_SIGNAL = 0.12  # the correlation between the slopes of odd rows and even ones
_OUTLIER = 4.0  # standard deviations, at which glints and hot pixels are cut off


@dataclass(frozen=True)
class Detail:
    """A frame's detail over its `strength`, cut to a whole number of vectors, and a binned copy for the search."""

    pixels: Image
    strength: float
    binning: int
    _made: dict[str, Image] = field(default_factory=dict)  # `cached_property` would hold one lock for all threads

    @property
    def coarse(self) -> Image:
        if "coarse" not in self._made:
            self._made["coarse"] = binned(self.pixels, self.binning)
        return self._made["coarse"]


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
            return np.asarray(cv2.filter2D(frame, -1, taps[None], spare(*frame.shape)), np.float32)
        fine = np.asarray(cv2.sepFilter2D(frame, -1, taps, taps, spare(*frame.shape)), np.float32)
        cv2.subtract(fine, cv2.blur(fine, (side, side), spare(*frame.shape)), fine)
        return fine if self.pattern is None else np.subtract(fine, self.pattern, out=fine)

    def detail(self, frame: Image, rows_apart: bool = False) -> Detail:
        """With `rows_apart`, no row takes anything from its neighbours."""
        fine = self.filter(frame, rows_apart)
        strength = _standardise(fine)
        if not np.isfinite(strength):
            fine = self.filter(filled(frame), rows_apart)
            strength = _standardise(fine)
        return Detail(fine, strength, self.binning)


@kernel
def _standardise(fine: Image) -> float:
    """Take out stripes along the rows and the columns, and divide by the deviation that is returned."""
    rows, columns = fine.shape
    column_sums, size = np.zeros((2, columns), np.float32), 0.0  # of the upper half, and the lower
    for row in range(rows):
        sums = sizes = zeros(8)
        for column in range(0, columns, 8):
            sums += load(fine, row, column, 8)
        mean = total(sums) / columns
        for column in range(0, columns, 8):
            value = load(fine, row, column, 8) - mean
            store(fine, row, column, value)
            store(column_sums, 2 * row // rows, column, load(column_sums, 2 * row // rows, column, 8) + value)
            sizes += where_less(value, 0, value * -1, value)
        size += total(sizes * (1 / columns))
    strength = 1.25 * size / rows  # as for a normal distribution, but outliers hardly move it
    scale, shared, power = 1 / max(strength, 1e-36), 0.0, 0.0
    for column in range(columns):
        upper, lower = column_sums[0, column] * scale, column_sums[1, column] * scale
        shared, power = shared + 2 * upper * lower, power + upper * upper + lower * lower
    # Without stripes the columns' means are the retina's, and taking them out would print them on a blank lesion.
    share = 1 / rows if shared > power / 2 else 0.0
    for row in range(rows):
        for column in range(0, columns, 8):
            value = (
                load(fine, row, column, 8) - (load(column_sums, 0, column, 8) + load(column_sums, 1, column, 8)) * share
            )
            store(fine, row, column, clip(value * scale, -_OUTLIER, _OUTLIER))
    return float(strength)


def filled(frame: Image) -> Image:
    return np.asarray(fill_missing(frame), np.float32)


def binned(image: Image, binning: int) -> Image:
    """Pixel `i` of the result lies on pixel `binning * i`."""
    for _ in range(binning.bit_length() - 1):
        image = np.asarray(cv2.pyrDown(image), np.float32)
    return image


def spectrum(image: Image, shape: tuple[int, ...]) -> Image:
    """Of the image with zeros added below and to the right, at least up to `shape`."""
    size = tuple(cv2.getOptimalDFTSize(length) for length in shape)
    if size != image.shape:
        padded = np.zeros(size, np.float32)
        padded[: len(image), : image.shape[1]] = image
        image = padded
    return np.asarray(cv2.dft(image), np.float32)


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
    binning = 4 if blur > 1.5 else 2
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
