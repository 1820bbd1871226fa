"""Score an OCT restorer against a sharp truth: clean B-scans of diseased eyes, with speckle added.

    python benchmarks/score_anatomy.py [PROCESSOR] [--data DIR] [--seeds N] [--upsample ROWS COLUMNS] [--neighbours N]
                                       [--noise-factor F]

DIR, or the RETINAD_DATA variable, is the folder that holds oct-disease and oct-topcon-volume. The figures are means
over the seeds.

PSNR over the retina, for strong, grainy and mild speckle, when the restorer is shown
single     one B-scan
repeats    five B-scans of one place, moved by the eye
volume     five neighbouring B-scans of a real volume, near together and far apart

psnr       the mean of those nine
detail     share of the contrast of structures 3 to 12 pixels wide that survives, over the nine
specks     spots for each B-scan that stand out in the result and are not in the truth
clean      the same as detail, for the instrument's own averaged B-scans with nothing added
shadows    share of the vessels' shadows that survives in an en-face view of another instrument's noisy volume
"""

import argparse
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage
from score_oct import product

Restorer = Callable[[np.ndarray], np.ndarray]  # one or five float32 B-scans in, the restored middle one out
EYES, VOLUME = "oct-disease", "oct-topcon-volume"
SPECKLE = {"strong": (30, 0), "grainy": (15, 0.8), "mild": (6, 0)}  # deviation in grey levels, grain in pixels
ROWS, COLUMNS = 256, 448


def crop(frames: np.ndarray) -> np.ndarray:
    """The middle columns, and the rows around the retina."""
    left = (frames.shape[2] - COLUMNS) // 2
    frames = frames[:, 24:-24, left : left + COLUMNS].astype(np.float32)
    depth = ndimage.gaussian_filter1d(frames.mean(axis=(0, 2)), 30).argmax()
    top = int(np.clip(depth - ROWS // 2, 0, frames.shape[1] - ROWS))
    return frames[:, top : top + ROWS]


def scenes(data: Path, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    for path in sorted(data.glob("*.jpeg")):
        image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE).astype(np.float32)
        yield "single", crop(image[None])
        moves = np.round(rng.normal(0, (4, 2), (5, 2))) * np.array([[1], [1], [0], [1], [1]])
        yield "repeats", crop(np.stack([ndimage.shift(image, move, order=0, mode="mirror") for move in moves]))
    volume = np.stack([cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in sorted(data.glob("volume/*.png"))])
    for middle in len(volume) // 2 + np.array([-8, 8]):
        for step in (1, 4):
            yield "volume", crop(volume[middle + step * np.arange(-2, 3)])


def speckle(shape: tuple[int, ...], rng: np.random.Generator, grain: float) -> np.ndarray:
    """Fully developed speckle on a log scale, with mean 0 and deviation 1."""
    field = ndimage.gaussian_filter(rng.normal(size=(2, *shape)), (0, 0, grain, 0.7 * grain))
    level = np.log((field**2).sum(axis=0))
    level = np.maximum(level, np.percentile(level, 1))
    return ((level - level.mean()) / level.std()).astype(np.float32)


def band(image: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(image, 1) - ndimage.gaussian_filter(image, 4)


def compare(image: np.ndarray, truth: np.ndarray) -> tuple[float, float, int]:
    """PSNR, detail and specks."""
    retina = ndimage.binary_erosion(ndimage.gaussian_filter(truth, (6, 12)) > 55, iterations=4)
    got, true = band(image.astype(np.float32)), band(truth)
    specks = (abs(got) == ndimage.maximum_filter(abs(got), 7)) & (abs(got) > 10) & (3 * true * got < got**2)
    psnr = 10 * np.log10(255**2 / np.mean((image - truth)[retina] ** 2))
    return float(psnr), float((got * true)[retina].sum() / (true**2)[retina].sum()), int(specks[retina].sum())


def trials(data: Path, seed: int = 0) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield a case's name, what the restorer is shown, and the truth for each of those B-scans."""
    rng = np.random.default_rng(seed)
    for kind, frames in scenes(data / EYES, rng):
        truth = ndimage.gaussian_filter(frames, (0, 0.8, 0.8))  # takes out most of the instrument's own noise
        for name, (deviation, grain) in SPECKLE.items():
            yield f"{kind} {name}", truth + deviation * speckle(truth.shape, rng, grain), truth
        if kind != "repeats":
            yield "clean", frames, frames


def summarise(scores: dict[str, list[tuple[float, float, int]]]) -> dict[str, float]:
    cases = {name: np.mean(rows, axis=0) for name, rows in scores.items()}
    clean = cases.pop("clean")[1]
    overall = dict(zip(("psnr", "detail", "specks"), np.mean(list(cases.values()), axis=0), strict=True))
    figures = {name: row[0] for name, row in cases.items()} | overall | {"clean": clean}
    return {name: round(float(value), 2) for name, value in figures.items()}


def mean_score(restore: Restorer, data: Path, seed: int = 0) -> dict[str, float]:
    scores: dict[str, list[tuple[float, float, int]]] = {}
    for name, shown, truth in trials(data, seed):
        scores.setdefault(name, []).append(compare(restore(shown), truth[len(truth) // 2]))
    return summarise(scores)


def shadows(restore: Restorer, data: Path) -> float:
    """A shadow falls on both the pigment epithelium and the choroid, whose noises are independent."""
    paths = sorted((data / VOLUME).glob("*.png"), key=lambda path: (len(path.name), path.name))[:50]
    volume = np.stack([cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]).astype(np.float32)
    restored = np.stack([restore(volume[k - 2 : k + 3]) for k in range(2, len(volume) - 2)])
    smooth = ndimage.gaussian_filter(volume[2:-2], (0, 3, 8))
    floor = ndimage.median_filter((smooth * np.linspace(1, 1.6, smooth.shape[1])[:, None]).argmax(axis=1), (1, 41))

    def en_face(frames: np.ndarray, top: int, bottom: int) -> np.ndarray:
        rows = (floor[:, None] + np.arange(top, bottom)[:, None]).clip(0, frames.shape[1] - 1)
        view = np.take_along_axis(frames, rows, axis=1).mean(axis=1)
        return view - ndimage.gaussian_filter1d(view, 6, axis=1)

    choroid = en_face(volume[2:-2], 14, 40)
    return round(float((en_face(restored, -6, 7) * choroid).sum() / (en_face(volume[2:-2], -6, 7) * choroid).sum()), 2)


def over_seeds(restore: Restorer, data: Path, seeds: int = 3) -> dict[str, float]:
    rows = [mean_score(restore, data, seed) for seed in range(seeds)]
    return {name: round(float(np.mean([row[name] for row in rows])), 3) for name in rows[0]}


def with_noise_level_times(factor: float, name: str) -> Restorer:
    from retinad.processors.registry import load_processor

    def restore(window: np.ndarray) -> np.ndarray:
        estimate = processor.gauges(processor.prepare(window[len(window) // 2]))["noise_level"]
        return product(name, noise_level=factor * estimate)(window)

    processor = load_processor(name, {})
    return restore


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("processor", nargs="?", default="mwnnm")
    parser.add_argument("--data", type=Path, default=os.environ.get("RETINAD_DATA"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--upsample", type=int, nargs=2, default=(1, 1))
    parser.add_argument("--neighbours", type=int, default=2)
    parser.add_argument("--noise-factor", type=float, help="set noise_level to the estimate times this")
    args = parser.parse_args()
    if not args.data or not (args.data / EYES).is_dir():
        parser.error(f"give --data, or set RETINAD_DATA to, the folder that holds {EYES}")
    restorer = product(args.processor, *args.upsample, neighbours=args.neighbours)
    if args.noise_factor:
        restorer = with_noise_level_times(args.noise_factor, args.processor)
    print(json.dumps(over_seeds(restorer, args.data, args.seeds) | {"shadows": shadows(restorer, args.data)}))
