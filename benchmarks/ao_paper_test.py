"""The test of Fei et al. (2017), section 3.1: simulated mosaics, each through many PSFs, with noise up to 0.03.

    python benchmarks/ao_paper_test.py [--mosaics 30] [--psfs 100] [MODEL ...]

MODEL is one of `ao-cnn`, or blind-deconv.

The mosaics are 128x128 pixels, at eccentricities of 0.5 to 1.5 mm, and span [0, 1]. Each figure is the mean and
the standard deviation over all frames. The cone error compares the count by Li and Roorda's method with the
cones that were drawn, both without a border of 4 pixels.
"""

import argparse
from collections.abc import Sequence

import cv2
import numpy as np

import retinad
from retinad import quality
from retinad.simulate.ao import paper_exposure
from retinad.simulate.cones import healthy_mosaic
from retinad.simulate.optics import PSF_RADIUS, Rig

SIDE, BORDER, SEED = 128, 4, 2017


def li_roorda(image: np.ndarray, cutoff: float = 0.6) -> np.ndarray:
    """Rows and columns of the cones by Li and Roorda, JOSA A 24(5), 2007, less the ripples under 1% of the range.

    `cutoff` is the low-pass filter's, as a share of the Nyquist frequency. A restorer is scored with this plain
    counter, so that its score does not move with `retinad.quality.find_cones`.
    """
    frequency, offsets, square = np.fft.fftfreq(256), np.arange(-7, 8), np.ones((3, 3), np.uint8)
    ideal = np.fft.ifft2(np.hypot(frequency[:, None], frequency) <= cutoff / 2).real
    radius = np.hypot(offsets[:, None], offsets) / 7
    kernel = ideal[np.ix_(offsets, offsets)] * (0.54 + 0.46 * np.cos(np.pi * radius)) * (radius <= 1)
    smooth = cv2.filter2D(image.astype(np.float64), -1, kernel / kernel.sum())
    rise = smooth - cv2.erode(smooth, square, iterations=2)
    maxima = (smooth == cv2.dilate(smooth, square)) & (rise > 0.01 * np.ptp(smooth))
    maxima[[0, -1]] = maxima[:, [0, -1]] = False
    merged = cv2.dilate(maxima.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    return cv2.connectedComponentsWithStats(merged, connectivity=4)[3][1:, ::-1]


def count_within_border(positions: np.ndarray) -> int:
    return int(((positions >= BORDER - 0.5) & (positions < SIDE - BORDER - 0.5)).all(1).sum())


def measure(image: np.ndarray, ideal: np.ndarray, true_count: int) -> tuple[float, float, float]:
    error = 100 * abs(count_within_border(li_roorda(image)) - true_count) / true_count
    return quality.psnr(image, ideal, 1), quality.ssim(image, ideal, 1), error


def restored(frames: np.ndarray, name: str) -> np.ndarray:
    if name == "blurred":
        return frames
    return retinad.restore(frames, name) if name == "blind-deconv" else retinad.restore(frames, "ao-cnn", model=name)


def paper_test(models: Sequence[str], mosaics: int, psfs: int) -> dict[str, np.ndarray]:
    """For the blurred frames and for each model, a row of PSNR, SSIM and cone error for each frame."""
    rng, rig, side = np.random.default_rng(SEED), Rig(), SIDE + 2 * PSF_RADIUS
    rows: dict[str, list[tuple[float, float, float]]] = {name: [] for name in ("blurred", *models)}
    for eccentricity_mm in np.linspace(0.5, 1.5, mosaics):
        scene = healthy_mosaic(rng, (side, side), eccentricity_mm, rig)
        true_count = count_within_border(scene.cones - PSF_RADIUS)
        frames, ideals = zip(*(paper_exposure(rng, scene, rig) for _ in range(psfs)), strict=True)
        for name, results in rows.items():
            images = restored(np.stack(frames), name)
            results += [measure(image, ideal, true_count) for image, ideal in zip(images, ideals, strict=True)]
    return {name: np.array(results) for name, results in rows.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=["blind-deconv", "fei2017", "default"], metavar="MODEL")
    parser.add_argument("--mosaics", type=int, default=30)
    parser.add_argument("--psfs", type=int, default=100)
    args = parser.parse_args()
    print("| Images | PSNR, dB | SSIM | Cone error, % |\n|---|---|---|---|")
    for name, results in paper_test(args.models, args.mosaics, args.psfs).items():
        columns = zip(results.T, (2, 4, 2), strict=True)
        cells = [f"{column.mean():.{digits}f} ± {column.std():.{digits}f}" for column, digits in columns]
        print(f"| {name} | {' | '.join(cells)} |")
