"""Score an adaptive-optics restorer on real cone mosaics with published cone marks.

    python benchmarks/score_ao.py [PROCESSOR] [--model NAME] [--seeds 5] [--data DIR]

Each figure is the mean over seeds 0 to 4, which draw the blur and the noise.

dice         cones found against the marks, after residual aberrations and noise were added
count_error  |found - marked| / marked on those images, in percent
clean_dice   cones found against the marks on the untouched images: restoring must do no harm
invented     texture drawn into a patch where the cones were wiped out, relative to the mosaic's,
             at the noise level of a single raw frame
refilled     share of single cones, removed before the blur, that are found there again
raw_match    correlation of a restored real raw frame's fine texture with an average of other frames
"""

import argparse
import json
import os
from collections.abc import Callable, Iterator
from math import factorial
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage, signal
from scipy.spatial import KDTree

Restorer = Callable[[np.ndarray], np.ndarray]  # one float32 image in grey levels in, the same out
BORDER = 7


def mosaics(data: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each image and its marks as 0-based (row, column)."""
    for path in sorted(data.glob("ao-confocal/*.tif")):
        yield tifffile.imread(path).astype(np.float32), np.loadtxt(path.with_suffix(".txt"))[:, ::-1] - 1


def residual_psf(rng: np.random.Generator, rms_waves: float) -> np.ndarray:
    """A PSF of Zernike orders 2 to 5 on a pupil whose Airy core is about 2.5 pixels wide."""
    y, x = np.mgrid[-64:64, -64:64] / 26
    rho, theta = np.hypot(y, x), np.arctan2(y, x)
    pupil, phase = rho <= 1, np.zeros_like(rho)
    for n in range(2, 6):
        for m in range(-n, n + 1, 2):
            up, down = (n + abs(m)) // 2, (n - abs(m)) // 2
            radial = sum(
                (-1) ** k
                * factorial(n - k)
                / (factorial(k) * factorial(up - k) * factorial(down - k))
                * rho ** (n - 2 * k)
                for k in range(down + 1)
            )
            phase += rng.normal() / n * radial * (np.cos(m * theta) if m >= 0 else np.sin(m * theta))
    phase *= rms_waves / phase[pupil].std()
    psf = np.abs(np.fft.fftshift(np.fft.fft2(pupil * np.exp(2j * np.pi * phase)))) ** 2
    cy, cx = np.unravel_index(ndimage.gaussian_filter(psf, 1.5).argmax(), psf.shape)  # blur, not shift
    psf = psf[cy - 20 : cy + 21, cx - 20 : cx + 21]
    return psf / psf.sum()


def degrade(image: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    psf = residual_psf(rng, rng.uniform(0.10, 0.22))
    blurred = signal.fftconvolve(np.pad(image, 20, "reflect"), psf, "valid")
    noise = rng.uniform(0.01, 0.04) * np.ptp(blurred)
    return (blurred + rng.normal(0, noise, image.shape)).astype(np.float32), psf


def find_cones(image: np.ndarray) -> np.ndarray:
    """Maxima of the lightly smoothed image, after Li and Roorda, less those lost in a flat floor."""
    smooth = ndimage.gaussian_filter(image.astype(np.float64), 0.8)
    rise = smooth - ndimage.minimum_filter(smooth, 5)
    return np.argwhere((smooth == ndimage.maximum_filter(smooth, 3)) & (rise > 0.005 * np.ptp(smooth)))


def agreement(found: np.ndarray, marks: np.ndarray, shape: tuple[int, ...], reach: float = 0.35) -> tuple[float, float]:
    """Dice and count error, matching one to one within `reach` cone spacings.

    Cunefare et al. allow 0.75, at which an unrelated mosaic of the same density scores about 0.87.
    """
    radius = reach * np.median(KDTree(marks).query(marks, 2)[0][:, 1])
    inside_found, inside_marks = (((p >= BORDER) & (p < np.subtract(shape, BORDER))).all(1) for p in (found, marks))
    distance, nearest = KDTree(found).query(marks)
    pairs = {int(nearest[m]): m for m in np.argsort(-distance) if distance[m] <= radius}
    hits = sum(inside_found[f] and inside_marks[m] for f, m in pairs.items())
    false = inside_found.sum() - inside_found[list(pairs)].sum()
    missed = inside_marks.sum() - inside_marks[list(pairs.values())].sum()
    return 2 * hits / (2 * hits + false + missed), 100 * abs(false - missed) / (hits + missed)


def texture(image: np.ndarray) -> np.ndarray:
    return image - ndimage.gaussian_filter(image.astype(np.float64), 4)


def invented(restore: Restorer, image: np.ndarray, rng: np.random.Generator) -> float:
    radius = np.hypot(*(np.indices(image.shape) - np.reshape(image.shape, (2, 1, 1)) / 2))
    wiped = ndimage.gaussian_filter((radius < 34).astype(float), 1.5)
    lesion = image * (1 - wiped) + 0.7 * image.mean() * wiped
    noisy = lesion + rng.normal(size=image.shape) * 0.6 * lesion.std() * np.sqrt(lesion / lesion.mean())
    fine = texture(restore(noisy.astype(np.float32)))
    return float(fine[radius < 22].std() / fine[radius > 46].std())


def refilled(restore: Restorer, image: np.ndarray, marks: np.ndarray, rng: np.random.Generator) -> float:
    tree = KDTree(marks)
    spacing = np.median(tree.query(marks, 2)[0][:, 1])
    gone = marks[tree.query([(y, x) for y in (35, 75, 115) for x in (35, 75, 115)])[1]]
    distance = KDTree(gone).query(np.indices(image.shape).transpose(1, 2, 0))[0]
    hole = ndimage.gaussian_filter((distance < 0.6 * spacing).astype(float), 0.7)
    holed = image * (1 - hole) + ndimage.percentile_filter(image, 10, 15) * hole
    found = find_cones(restore(degrade(holed, rng)[0]))
    return float(np.mean(KDTree(found).query(gone)[0] <= 0.35 * spacing))


def average_of_others(frames: np.ndarray, index: int) -> np.ndarray:
    """Average the other frames in this one's geometry, 16 rows at a time; NaN where few overlap."""
    fine = [ndimage.gaussian_filter(texture(frame), 1) for frame in frames]
    total, count = np.zeros((2, *frames.shape[1:]))
    for other in set(range(len(frames))) - {index}:
        spectrum = np.fft.rfft2(fine[other])
        for top in range(16, frames.shape[1] - 16, 16):
            rows, strip = slice(top, top + 16), np.zeros_like(total)
            strip[top - 8 : top + 24] = fine[index][top - 8 : top + 24]
            match = np.fft.irfft2(np.fft.rfft2(strip) * spectrum.conj())
            if match.max() > 7 * match.std():
                shift = (np.array(np.unravel_index(match.argmax(), match.shape)) + 256) % 512 - 256
                moved = ndimage.shift(frames[other], shift, order=0, cval=np.nan)[rows]
                total[rows] += np.nan_to_num(moved)
                count[rows] += ~np.isnan(moved)
    return np.where(count >= 8, total / count.clip(1), np.nan)


def raw_match(restore: Restorer, data: Path) -> float:
    """The average is as blurred as the frames, so sharpening is undone first, by the best Gaussian."""
    frames = tifffile.imread(data / "ao-raw-frames.tif").astype(np.float32)
    average = average_of_others(frames, 12)
    known = ndimage.binary_erosion(~np.isnan(average), iterations=12)
    reference = texture(np.nan_to_num(average, nan=np.nanmean(average)))[known]
    restored = texture(restore(frames[12]))
    return max(np.corrcoef(ndimage.gaussian_filter(restored, s)[known], reference)[0, 1] for s in np.arange(0, 2, 0.2))


def mean_score(restore: Restorer, data: Path, seed: int = 0) -> dict[str, float]:
    rng, rows = np.random.default_rng(seed), []
    for image, marks in mosaics(data):
        dice, error = agreement(find_cones(restore(degrade(image, rng)[0])), marks, image.shape)
        clean, _ = agreement(find_cones(restore(image)), marks, image.shape)
        rows.append((dice, error, clean, invented(restore, image, rng), refilled(restore, image, marks, rng)))
    figures = np.round([*np.mean(rows, 0), raw_match(restore, data)], 3).tolist()
    return dict(zip(("dice", "count_error", "clean_dice", "invented", "refilled", "raw_match"), figures, strict=True))


def mean_over_seeds(restore: Restorer, data: Path, seeds: int = 5) -> dict[str, float]:
    scores = [mean_score(restore, data, seed) for seed in range(seeds)]
    return {name: round(float(np.mean([score[name] for score in scores])), 3) for name in scores[0]}


def product(processor: str, **settings: str) -> Restorer:
    import retinad

    return lambda image: retinad.restore(image[None], processor, **settings)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("processor", nargs="?", default="ao-cnn")
    parser.add_argument("--model", help="a shipped name or an ONNX file")
    parser.add_argument("--seeds", type=int, default=5, choices=range(1, 101), metavar="N", help="default: 5")
    parser.add_argument("--data", type=Path, default=os.environ.get("RETINAD_DATA"), help="default: $RETINAD_DATA")
    args = parser.parse_args()
    if not args.data or not (args.data / "ao-confocal").is_dir():
        parser.error("give the folder that holds ao-confocal/ with --data or RETINAD_DATA")
    settings = {"model": args.model} if args.model else {}
    print(json.dumps(mean_over_seeds(product(args.processor, **settings), args.data, args.seeds)))
