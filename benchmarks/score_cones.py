"""Score the cone detector, given no scale and no tuning, against published marks.

    python benchmarks/score_cones.py [--data DIR]

confocal, split   Dice, matching one to one within 0.75 cone spacings and away from the border, as Cunefare et al. do
strict            the same for confocal within 0.35 spacings, which an unrelated mosaic cannot pass
noise             cones found in pure noise, white and smoothed, for each 150x150 pixels
"""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from score_ao import agreement

# An image and "confocal" or "split" in; (row, column) of each cone out.
Detector = Callable[[np.ndarray, str], np.ndarray]


def dice(found: np.ndarray, marks: np.ndarray, shape: tuple[int, ...], reach: float) -> float:
    return float(agreement(found, marks, shape, reach)[0]) if len(found) else 0.0


def mean_score(detect: Detector, data: Path) -> dict[str, float]:
    scores: dict[str, list[float]] = {"confocal": [], "strict": [], "split": []}
    for kind in ("confocal", "split"):
        for path in sorted(data.glob(f"ao-{kind}/*.tif")):
            image, marks = tifffile.imread(path), np.loadtxt(path.with_suffix(".txt"))[:, ::-1] - 1
            found = detect(image, kind)
            scores[kind].append(dice(found, marks, image.shape, 0.75))
            if kind == "confocal":
                scores["strict"].append(dice(found, marks, image.shape, 0.35))
    noise = np.random.default_rng(0).normal(100, 20, (150, 150))
    scores["noise"] = [len(detect(ndimage.gaussian_filter(noise, blur), "confocal")) for blur in (0, 0.6)]
    return {name: round(float(np.mean(values)), 3) for name, values in scores.items()}


def product(image: np.ndarray, kind: str) -> np.ndarray:
    """The installed retinad."""
    from retinad import quality

    return quality.find_cones(image, detection=kind).positions


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=os.environ.get("RETINAD_DATA"), help="default: $RETINAD_DATA")
    data = parser.parse_args().data
    if not data or not (data / "ao-split").is_dir():
        parser.error("give the folder that holds ao-confocal/ and ao-split/ with --data or RETINAD_DATA")
    print(json.dumps(mean_score(product, data)))
