"""Score the registration and averaging of a scanned adaptive-optics video.

    python benchmarks/score_average.py [--data DIR] [--seed N]

Real mosaics, filmed through a simulated eye (drift, tremor, microsaccades, torsion, a blink, noise):
distortion   RMS displacement, in pixels, left between the average and the true retina after the best shift and turn
resolved     Fourier ring correlation with the true retina, at periods of 3 to 10 pixels. No filter raises it
track        RMS error, in pixels, of the eye's reported position, over the rows that the method says it used
used         share of the rows outside the blink that it used

A real raw video, whose two halves are averaged apart:
repeat       the same as distortion, between the two averages
agree        the same as resolved, between them
"""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import tifffile
from scipy import ndimage, signal

# A video in; the average, and (frames, rows, 2) of the x and y at which each row's middle lies in it, NaN if unused.
Averager = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
FRAMES, SIDE, FLYBACK, BLINK = 60, 384, 64, slice(20, 24)
TILE, REACH = 48, 12


def gaze(rng: np.random.Generator) -> np.ndarray:
    """The eye's x and y for each row of each frame."""
    lines = FRAMES * (SIDE + FLYBACK)

    def wander(sigma: float) -> np.ndarray:
        smooth = ndimage.gaussian_filter1d(rng.normal(size=(lines, 2)), sigma, axis=0)
        return smooth / smooth.std()

    place = signal.lfilter([1], [1, -0.9998], 0.014 * wander(60), axis=0) + 0.25 * wander(15)
    for start in (np.array([0.2, 0.55, 0.8]) + rng.uniform(-0.05, 0.05, 3)) * lines:
        jump = rng.uniform(-45, 45, 2) - place[int(start)]
        place += np.outer((1 + np.tanh((np.arange(lines) - start) / 70)) / 2, jump)
    return place.reshape(FRAMES, SIDE + FLYBACK, 2)[:, :SIDE]


def film(retina: np.ndarray, seed: int = 0, noise: float = 0.7) -> tuple[np.ndarray, np.ndarray]:
    """Return a uint16 video of `retina`, and the true position of the middle of each row."""
    rng = np.random.default_rng(seed)
    middles = gaze(rng) + (np.array(retina.shape[::-1]) - 1) / 2
    middles[..., 1] += np.arange(SIDE) - (SIDE - 1) / 2
    torsion = np.radians(0.1) * np.sin(np.linspace(0, 5, FRAMES) + rng.uniform(0, 6))
    middles[..., 0] -= torsion[:, None] * (np.arange(SIDE) - (SIDE - 1) / 2)
    across, splines = np.arange(SIDE) - (SIDE - 1) / 2, ndimage.spline_filter(retina.astype(float), mode="mirror")
    clean = np.stack([
        ndimage.map_coordinates(
            splines, [y[:, None] + turn * across, x[:, None] + across], mode="mirror", prefilter=False
        )
        for (x, y), turn in zip(middles.transpose(0, 2, 1), torsion, strict=True)
    ]).clip(1) * rng.uniform(0.85, 1.15, (FRAMES, 1, 1))  # fmt: skip
    clean[BLINK] = 2
    video = clean + noise * retina.std() * np.sqrt(clean / retina.mean()) * rng.normal(size=clean.shape)
    return (8 * video + 400).clip(0, 4095).astype(np.uint16), middles


def detail(image: np.ndarray) -> np.ndarray:
    image = np.nan_to_num(image, nan=np.nanmean(image)).astype(np.float32)
    return cv2.GaussianBlur(image, (0, 0), 0.8) - cv2.GaussianBlur(image, (0, 0), 6)


def peak(scores: np.ndarray) -> np.ndarray:
    """The row and column of the maximum, to a fraction of a pixel."""
    y, x = np.array(np.unravel_index(scores[1:-1, 1:-1].argmax(), scores[1:-1, 1:-1].shape)) + 1
    fits = [(a - c) / (2 * (a - 2 * b + c) - 1e-9) for a, b, c in (scores[y - 1 : y + 2, x], scores[y, x - 1 : x + 2])]
    return np.array([y, x]) + np.clip(fits, -1, 1)


def compare(image: np.ndarray, reference: np.ndarray, side: int = 288) -> tuple[float, float]:
    """Distortion and ring correlation, over the `side` pixels in the middle of `reference`."""
    image, reference = np.pad(detail(image), side), detail(reference)
    corner = (np.array(reference.shape) - side) // 2
    reference = reference[corner[0] :, corner[1] :][:side, :side]
    origin = peak(cv2.matchTemplate(image, reference, cv2.TM_CCORR)).round().astype(int)
    places, shifts, sums = np.indices((side // TILE,) * 2).reshape(2, -1).T * TILE, [], np.zeros((3, TILE, TILE))
    taper, (fy, fx) = np.outer(*[np.hanning(TILE)] * 2), np.meshgrid(*[np.fft.fftfreq(TILE)] * 2, indexing="ij")
    for y, x in places:
        tile, around = reference[y : y + TILE, x : x + TILE], image[origin[0] + y - REACH :, origin[1] + x - REACH :]
        shifts.append(
            peak(cv2.matchTemplate(around[: TILE + 2 * REACH, : TILE + 2 * REACH], tile, cv2.TM_CCOEFF_NORMED))
        )
        (top, left), (down, right) = np.divmod(shifts[-1], 1)
        a = np.fft.fft2(taper * around[int(top) :, int(left) :][:TILE, :TILE]) * np.exp(
            2j * np.pi * (fy * down + fx * right)
        )
        b = np.fft.fft2(taper * tile)
        sums += (a * b.conj()).real, abs(a) ** 2, abs(b) ** 2
    ring = np.hypot(fy, fx) * TILE // 1
    rings = [sums[:, ring == r].sum(axis=1) for r in range(TILE // 10, TILE // 3)]
    return rigid_residual(places, np.array(shifts)), float(np.mean([ab / np.sqrt(aa * bb) for ab, aa, bb in rings]))


def rigid_residual(places: np.ndarray, shifts: np.ndarray) -> float:
    """The RMS of `shifts` that a shift and a small turn do not explain."""
    lever, shifts = (places - places.mean(axis=0))[:, ::-1] * [1, -1], shifts - shifts.mean(axis=0)
    return float(np.sqrt(((shifts - lever * (lever * shifts).sum() / (lever**2).sum()) ** 2).sum(axis=1).mean()))


def score_filmed(average: Averager, retina: np.ndarray, seed: int = 0, noise: float = 0.7) -> dict[str, float]:
    video, truth = film(retina, seed, noise)
    image, middles = average(video)
    used = np.isfinite(middles).all(axis=2)
    distortion, resolved = compare(image, retina)
    track = rigid_residual(truth[used], (middles - truth)[used])
    return {"distortion": distortion, "resolved": resolved, "track": track, "used": np.delete(used, BLINK, 0).mean()}


def score_real(average: Averager, video: np.ndarray) -> dict[str, float]:
    first, second = (average(half)[0] for half in np.array_split(video, 2))
    return dict(zip(("repeat", "agree"), compare(second, first), strict=True))


def mean_score(average: Averager, data: Path, seed: int = 0) -> dict[str, float]:
    mosaics = [tifffile.imread(path) for path in sorted((data / "ao-mosaics").glob("*-confocal.tif"))]
    rows = [
        score_filmed(average, m, 10 * seed + 2 * k + j, n)
        for k, m in enumerate(mosaics)
        for j, n in enumerate((0.7, 1.5))
    ]
    scores = {key: np.mean([row[key] for row in rows]) for key in rows[0]}
    scores |= score_real(average, tifffile.imread(data / "ao-raw-video.tif"))
    return {key: round(float(value), 3) for key, value in scores.items()}


def product(video: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The installed retinad at its defaults."""
    import retinad

    result = retinad.process(video, "ao-average")
    motion, middles = result.tables["motion"], np.full((*video.shape[:2], 2), np.nan)
    middles[motion["frame"], motion["row"]] = np.stack([motion["x"], motion["y"]], axis=1)
    return np.squeeze(result.image), middles


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=os.environ.get("RETINAD_DATA"), help="default: $RETINAD_DATA")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not args.data or not (args.data / "ao-mosaics").is_dir():
        parser.error("give the folder that holds ao-mosaics/ with --data or RETINAD_DATA")
    print(json.dumps(mean_score(product, args.data, args.seed)))
