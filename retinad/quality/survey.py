"""Where an image shows a mosaic, and how far apart its cones are.

The image goes through a band-pass filter for each of a ladder of spacings. Anything gives peaks there, noise too. A
mosaic differs in that its peaks are evenly spaced, and stand higher than its troughs are deep.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image, Mask, Points
from retinad.quality._maps import TINY, blur, cells_of, distance_to, joined_to, peaks, resize, rim, shrunk

ROW_SPACING = 3**0.5 / 2  # of a hexagonal lattice, in cone spacings
_LADDER = [3.2 * 2 ** (rung / 3) for rung in range(11)]  # cone spacings, in pixels
_SAMPLES = 4  # a band is sampled this often in a spacing, so that noise looks alike in all of them
_CELL = 8  # pixels; evidence is gathered on a grid this coarse
FEWEST_PEAKS = 12

# The bands' widths, as a deviation of the frequency's logarithm. Split detection shows looser mosaics.
_CONFOCAL_WIDTH, _SPLIT_WIDTH, _RING_WIDTH = 0.22, 0.3, 0.17
# What Gaussian noise gives: means, and deviations times the root of the number of peaks.
_CONFOCAL_ORDER, _SPLIT_ORDER, _ORDER_SCATTER, _SKEW_SCATTER, _RING_SCATTER = 0.657, 0.635, 0.16, 0.55, 1.33
_CERTAIN = 3.8  # standard errors above noise

_Power = Callable[[float, int], Image]  # `_local_power` of one image


class Slope(NamedTuple):
    """The direction in which a split detector's signal rises across a cone."""

    axis: int
    sign: float


class Survey(NamedTuple):
    spacing: Image  # pixels between cones, on a coarse grid
    usual: float  # its median
    resolved: Mask
    slope: Slope | None  # None for a confocal image


class _Band(NamedTuple):
    """The peaks in one band. Each has its evidence of a mosaic, in standard errors above noise."""

    points: Points
    evidence: NDArray[np.float64]  # (2, peaks): all of it, and the part that a mere texture of spots would lack
    certainty: Image  # the evidence of the peaks around each cell
    slope: Slope | None


def survey(plane: Image, valid: Mask, split: bool, spacing: float | None = None) -> Survey | None:
    """None if the valid part of the image shows no mosaic. A given `spacing`, in pixels, is taken on trust."""
    from scipy import fft, ndimage  # slow to load, and the daemon imports this package for its gauge

    spectrum, grid = fft.dctn(plane - plane.mean(), norm="ortho"), shrunk(plane.shape, _CELL)
    power = cache(partial(_local_power, spectrum)) if split else None
    measure = partial(_measure_band, spectrum, distance_to(~valid | rim(valid.shape)), power)
    if spacing:
        slope = measure(spacing).slope
        return Survey(np.full(grid, spacing, np.float32), spacing, valid, slope)
    ladder = np.array([rung for rung in _LADDER if rung * rung * 2 * FEWEST_PEAKS < valid.sum()], np.float32)
    bands = [measure(rung) for rung in _LADDER[: len(ladder)]]
    # A larger image gives noise more chances.
    chances = np.log(np.maximum(valid.sum() / (20 * ladder) ** 2, 1 if split else 0.1))[:, None, None]
    certainty = np.array([band.certainty for band in bands]).reshape(-1, *grid) - 0.25 * chances
    if not (certainty > _CERTAIN).any():
        return None

    # Rods and the harmonics of a regular mosaic are evenly spaced too, so the wider spacing is favoured.
    merit = certainty.clip(0) * ladder[:, None, None] ** (0 if split else 1)
    best = np.where(certainty > _CERTAIN, merit, 0).argmax(0)
    seeds = (certainty > _CERTAIN).any(0)
    weight = certainty.clip(0) ** 3 * (np.abs(np.arange(len(ladder))[:, None, None] - best) <= 1)
    rung = np.tensordot(np.arange(len(ladder)), weight, 1) / (weight.sum(0) + TINY)
    rung = blur(rung[tuple(ndimage.distance_transform_edt(~seeds, return_distances=False, return_indices=True))], 2)

    count, evidence = np.zeros(grid, np.float32), np.zeros((2, *grid), np.float32)
    for index, band in enumerate(bands):
        share = (1 - np.abs(rung - index)).clip(0)
        count += share * _gather(band.points, 1.0, plane.shape)
        evidence += [share * _gather(band.points, values, plane.shape) for values in band.evidence]
    spacings = _LADDER[0] * np.exp2(rung / 3)
    usual = float(np.median(spacings[seeds]))
    first, second = (_as_good_as_seeds(sums, count, seeds, usual) for sums in evidence)
    resolved = valid & (resize(blur(joined_to(first & second, seeds), 0.7), plane.shape) > 0.5)
    slope = bands[int(np.argmax(np.where(certainty > _CERTAIN, merit, 0).sum((1, 2))))].slope
    return Survey(spacings.astype(np.float32), usual, resolved, slope) if resolved.any() else None


def _as_good_as_seeds(evidence: Image, count: Image, seeds: Mask, spacing: float) -> Mask:
    """Where the evidence is nearer to the mosaic's than to nothing, in the smallest window that tells the two apart."""
    usual = max(float(evidence[seeds].sum() / (count[seeds].sum() + TINY)), 0.1)
    sigma = min(max(2.5 / usual, 1.8), 7) * spacing / _CELL
    return blur(evidence - 0.3 * usual * count, sigma, cv2.BORDER_CONSTANT) > 0


def _gather(points: Points, values: float | NDArray[np.float64], shape: tuple[int, ...]) -> Image:
    """The sum of the points' values in each cell."""
    grid = shrunk(shape, _CELL)
    cells = np.ravel_multi_index(cells_of(points, shape, grid), grid)
    totals = np.bincount(cells, np.broadcast_to(values, len(points)), grid[0] * grid[1])
    return totals.reshape(grid).astype(np.float32)


def _significance(points: Points, values: NDArray[np.float64], shape: tuple[int, ...], sigma: float) -> Image:
    """The mean of values of unit variance in a Gaussian window of `sigma` pixels, over its standard error."""
    pool, cells = partial(blur, border=cv2.BORDER_CONSTANT), sigma / _CELL
    squared_weights = pool(_gather(points, 1.0, shape), cells / 2**0.5) / (4 * np.pi * cells**2)
    return np.asarray(pool(_gather(points, values, shape), cells) / np.sqrt(squared_weights + TINY), np.float32)


def cosine_frequencies(terms: tuple[int, ...], shape: tuple[int, ...]) -> tuple[Image, Image]:
    """Cycles a pixel, down and across, of the first `terms` of the cosine transform of an image of `shape`."""
    down, across = (np.arange(count) / (2 * size) for count, size in zip(terms, shape, strict=True))
    return down.astype(np.float32)[:, None], across.astype(np.float32)


def _band_pass(
    spectrum: Image, spacing: float, width: float, axis: int | None, rounded: bool = False
) -> tuple[Image, float]:
    """The image in a band around the frequency of the rows of cones, and the power that white noise would have there.

    With an `axis`, the filter is odd along it, which turns a split detector's pairs of lobes into spots. They are
    `rounded` by raising the directions that the detector shows faintly.
    """
    from scipy import fft

    shape = [fft.next_fast_len(max(4, size), True) for size in shrunk(spectrum.shape, spacing / _SAMPLES)]
    kept = spectrum[: shape[0], : shape[1]]
    down, across = cosine_frequencies(kept.shape, spectrum.shape)
    frequency = np.sqrt(down**2 + across**2 + TINY)
    gain = np.exp(-0.5 * np.minimum((np.log(frequency * (spacing * ROW_SPACING / 1.05)) / width) ** 2, 60))
    if axis is None:
        return fft.idctn(kept * gain, s=shape, norm="ortho"), float(np.square(gain).sum() / np.prod(shape))
    cosine = (across if axis else down) / frequency
    gain *= cosine / (cosine**2 + 0.15) if rounded else cosine
    sines = np.roll(kept * gain, -1, axis)  # the first sine has the frequency of the second cosine
    band = fft.idct(
        fft.idst(sines, n=shape[axis], axis=axis, norm="ortho"), n=shape[1 - axis], axis=1 - axis, norm="ortho"
    )
    return band, float(np.square(gain).sum() / np.prod(shape)) + TINY


def _local_power(spectrum: Image, spacing: float, axis: int) -> Image:
    """The power in a narrow band along an axis, in each cell. White noise gives its variance."""
    band, white = _band_pass(spectrum, spacing, _RING_WIDTH, axis)
    return resize(band * band / white, shrunk(spectrum.shape, _CELL))


def _ring(power: _Power, spacing: float, axis: int) -> Image:
    """How far the local power at this spacing stands above the bands to each side: Yellott's ring, in nepers.

    The weights make it 0 for noise that is white or has a Gaussian blur.
    """
    coarse, ring, fine = (
        np.log(blur(power(round(spacing * 2**octaves, 3), axis), 3 * spacing / _CELL) + TINY)
        for octaves in (2 / 3, 0, -2 / 3)
    )
    return np.asarray(0.67 * (ring - coarse) + 0.33 * np.minimum(ring - fine, 1.5))


def _order(points: Points, band_peaks: Points, spacing: float, by_chance: float) -> NDArray[np.float64]:
    """How evenly each point is surrounded: its nearest neighbour's distance over its fifth's, in errors above noise."""
    from scipy.spatial import KDTree

    first, fifth = KDTree(band_peaks, balanced_tree=False, compact_nodes=False).query(points, [2, 6])[0].T
    # Noise has more even peaks where blur or the pixels cut into the band. Blur also leaves them further apart.
    by_chance += 0.012 * (spacing < 4.5)
    return np.asarray((first / fifth - by_chance - 0.15 * (fifth / spacing - 1.05)) / _ORDER_SCATTER)


def _measure_band(spectrum: Image, depth: Image, power: _Power | None, spacing: float) -> _Band:
    """Weigh the evidence at one spacing. `depth` is each pixel's distance from the edge of the data.

    Only a split-detector image has a `power`.
    """
    shape, slope = spectrum.shape, None
    if power:
        powers = [float(power(round(spacing, 3), axis).mean()) + TINY for axis in (0, 1)]
        axis = int(np.argmax(powers))
        band, white = _band_pass(spectrum, spacing, _SPLIT_WIDTH, axis, rounded=True)
    else:
        band, white = _band_pass(spectrum, spacing, _CONFOCAL_WIDTH, None)
    above_white_noise = band.var() > 1.3 * white * spectrum[-shape[0] // 4 :, -shape[1] // 4 :].var()
    band /= np.sqrt(blur(band * band, 1.5 * _SAMPLES) + TINY)
    cubes = blur(band * band * band, _SAMPLES / 2)
    if power:
        sign = 1.0 if cubes[resize(depth, band.shape) > spacing].sum() > 0 else -1.0
        band, cubes, slope = sign * band, sign * cubes, Slope(axis, -sign)

    band_peaks = (peaks(band, 0.5)[0] + 0.5) * np.divide(shape, band.shape) - 0.5
    sample = band_peaks[:: max(1, round((5.5 / spacing) ** 2))]  # the finest bands have more peaks than they need
    depths = depth[cells_of(sample, shape, shape)] / spacing
    points, surrounded = sample[depths > 0.3], depths[depths > 0.3] > 0.8
    if len(points) < FEWEST_PEAKS or not above_white_noise:
        return _Band(points[:0], np.zeros((2, 0)), np.zeros(shrunk(shape, _CELL), np.float32), slope)
    cells = cells_of(points, shape, band.shape)
    skew = cubes[cells].astype(np.float64) / _SKEW_SCATTER
    order = surrounded * _order(points, band_peaks, spacing, _SPLIT_ORDER if power else _CONFOCAL_ORDER)
    if power:
        ring = _ring(power, spacing, axis)
        evidence = 0.4 * order + 0.7 * skew + 0.8 * ring[cells_of(points, shape, ring.shape)] / _RING_SCATTER
        evidence -= max(0, 0.5 - np.log(max(powers) / min(powers)))  # a split detector favours one direction
        return _Band(points, np.array([evidence, evidence]), _significance(points, evidence, shape, 6 * spacing), slope)
    # Speckle is skewed and filtered noise can be even, so a confocal mosaic must be both. One that has lost cones
    # here and there is less even, but more skewed than speckle.
    thinned = (blur(cubes, 4 * _SAMPLES)[cells] - 0.6).clip(0, 0.15) / _SKEW_SCATTER
    even = _significance(points[surrounded], (order + thinned)[surrounded], shape, 8 * spacing)
    skewed = _significance(points, skew, shape, 8 * spacing)
    return _Band(points, np.array([(order + skew) / 2**0.5, order + thinned]), np.minimum(even, 1.2 * skewed), None)
