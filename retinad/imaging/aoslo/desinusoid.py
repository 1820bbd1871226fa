"""Even out the columns of a resonant scanner, which slows down towards both ends of its sweep."""

import numpy as np
from scipy import ndimage, optimize, signal, sparse

from retinad.arrays import Image, Pixels
from retinad.errors import InputError
from retinad.imaging.aoslo.track import Numbers

Matrix = Image  # (even columns, raw columns): an even row is `matrix @ row`

_FEWEST_LINES = 6
_WORST_FIT = 0.05  # of a period


def resampling(places: Numbers, width: int) -> sparse.csr_matrix:
    """Lanczos interpolation at `places` in a row. Where those are far apart, it averages the samples between."""
    spread = np.maximum(np.gradient(places), 1)[:, None]
    reach = int(np.ceil(3 * spread.max()))
    taps = np.floor(places).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    distance = (taps - places[:, None]) / spread
    weights = (np.sinc(distance) * np.sinc(distance / 3) * (np.abs(distance) < 3)).round(8)
    weights /= weights.sum(axis=1, keepdims=True)
    where = np.arange(len(places)).repeat(2 * reach), taps.clip(0, width - 1).ravel()
    return sparse.csr_matrix((weights.ravel(), where), (len(places), width))


def matrix_from_ruling(ruling: Pixels) -> Matrix:
    """Measure a picture or a video, (..., rows, columns), of evenly spaced upright lines.

    The even columns are as wide as the raw ones in the middle of the sweep, so there are fewer of them.
    """
    if ruling.ndim < 2 or ruling.dtype.kind not in "buif" or not ruling.size:
        raise InputError(f"a ruling is a picture or a video, not {ruling.dtype.name} of shape {ruling.shape}")
    lines = _line_places(_profile(ruling))
    width, numbers = ruling.shape[-1], np.arange(len(lines))

    def sweep(shape: Numbers, columns: Numbers) -> Numbers:
        """The beam's place, in columns of the sweep's middle. `shape` is that middle and the frame's phase."""
        return np.asarray(np.sinc((columns / width - shape[0]) * shape[1] / np.pi) * (columns - shape[0] * width))

    def misfit(shape: Numbers) -> Numbers:
        places = sweep(shape, lines)
        slope, offset = np.polyfit(numbers, places, 1)
        return np.asarray((places - offset) / slope - numbers)

    fit = optimize.least_squares(misfit, [0.5, 1.5], bounds=([0, 0], [1, 4]), loss="soft_l1", f_scale=0.02)
    if np.sqrt(np.mean(fit.fun**2)) > _WORST_FIT:
        raise InputError("the ruling's lines do not follow a sinusoidal scan: they must be even, upright and sharp")
    columns = np.arange(width, dtype=float)
    columns = columns[np.abs(columns / width - fit.x[0]) * fit.x[1] < 1.47]  # the mirror rests, and turns, at pi / 2
    places = sweep(fit.x, columns)
    even = np.interp(np.arange(places[0], places[-1] + 1e-6), places, columns)
    return np.asarray(resampling(even, width).toarray(), np.float32)


def _profile(ruling: Pixels) -> Numbers:
    """The mean of the middle third of the rows, across which a ruling that leans a little is still sharp."""
    picture = np.nan_to_num(ruling.reshape(-1, *ruling.shape[-2:]).mean(axis=0, dtype=float), posinf=0, neginf=0)
    return np.asarray(picture[len(picture) // 3 : len(picture) - len(picture) // 3].mean(axis=0))


def _line_places(profile: Numbers) -> Numbers:
    """The columns at which the ruling's fundamental peaks. Uneven light and the lines' own shape do not move them."""
    width = len(profile)
    power = np.abs(np.fft.rfft((profile - ndimage.gaussian_filter1d(profile, width / 16)) * np.hanning(width))) ** 2
    if len(power) > 2 * _FEWEST_LINES:
        cycles = _FEWEST_LINES + int(power[_FEWEST_LINES:].argmax())
        period = width / cycles
        wave = ndimage.gaussian_filter1d(profile, period / 5) - ndimage.gaussian_filter1d(profile, period)
        peaks = signal.find_peaks(wave, prominence=0.5 * wave.std())[0]
        peaks = peaks[(peaks > period) & (peaks < width - 1 - period)]
        if len(peaks) >= _FEWEST_LINES and power[cycles // 2 : cycles * 3 // 2 + 1].sum() > 0.5 * power.sum():
            before, top, after = wave[peaks - 1], wave[peaks], wave[peaks + 1]
            return np.asarray(peaks + (after - before) / (2 * (2 * top - before - after)))
    raise InputError(f"the ruling does not show {_FEWEST_LINES + 2} or more upright lines")


def checked_matrix(matrix: Pixels, width: int) -> Matrix:
    """A lab's own matrix, for frames `width` columns wide. A square one is taken as (even columns, raw columns)."""
    if matrix.dtype.kind not in "buif":
        raise InputError(f"a desinusoid matrix holds real numbers, not {matrix.dtype.name}")
    if matrix.ndim != 2 or width not in matrix.shape:
        raise InputError(f"a desinusoid matrix of shape {matrix.shape} does not fit frames {width} columns wide")
    matrix = (matrix if matrix.shape[1] == width else matrix.T).astype(float)
    if not np.isfinite(matrix).all():
        raise InputError("the desinusoid matrix holds NaN or infinity")
    sums = matrix.sum(axis=1, keepdims=True)
    if not matrix.size or not np.median(sums) > 0:
        raise InputError("the desinusoid matrix makes most columns black")
    # Each even column is a weighted mean, so that the average keeps the input's units. An empty one is a border.
    matrix = np.divide(matrix, sums, out=np.zeros_like(matrix), where=sums > 0.01 * np.median(sums))
    return np.asarray(np.where(np.abs(matrix) > 1e-6, matrix, 0), np.float32)
