"""Score an OCT restorer on real B-scans, in a way that blurring cannot win.

    python benchmarks/score_oct.py [PROCESSOR] [--data DIR] [--upsample ROWS COLUMNS] [--contrast GREY_LEVELS]

DIR, or the RETINAD_DATA variable, is the folder that holds oct-duke2013.

psnr, ssim   whole image against the registered average (the published protocol)
retina       PSNR over the retina alone; most of a B-scan is empty background
kept         share of the contrast of small spots, planted in this B-scan only, that survives
ghost        share of the contrast of spots planted in a neighbour only that leaks in
"""

import argparse
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from skimage.metrics import structural_similarity

Restorer = Callable[[np.ndarray], np.ndarray]  # five uint8 B-scans in, the restored middle one out
SUBJECTS = "oct-duke2013"
MIDDLE = 2


def windows(data: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each subject's five neighbouring B-scans and the reference for the middle one."""
    for folder in sorted(p for p in (data / SUBJECTS).iterdir() if p.is_dir()):
        *frames, reference = (tifffile.imread(folder / f"{n}.tif") for n in ("1", "2", "test", "3", "4", "average"))
        yield np.stack(frames), reference.astype(np.float64)


def psnr(image: np.ndarray, reference: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.mean((image - reference) ** 2)))


def retina_mask(reference: np.ndarray) -> np.ndarray:
    smooth = ndimage.gaussian_filter(reference, (6, 12))
    background = np.median(smooth)
    return smooth > background + 0.25 * (np.percentile(smooth, 99) - background)


def spots(reference: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield masks of about 30 x 45 um, the size of a hyperreflective focus, in the darker layers."""
    allowed = retina_mask(reference) & (ndimage.maximum_filter(ndimage.gaussian_filter(reference, 3), 15) < 150)
    allowed[:24] = allowed[-24:] = allowed[:, :24] = allowed[:, -24:] = False
    rows, columns = np.indices(reference.shape)
    taken: list[tuple[int, int]] = []
    for y, x in rng.permutation(np.argwhere(allowed))[:4000]:
        if all(abs(y - a) > 60 or abs(x - b) > 36 for a, b in taken):
            taken.append((y, x))
            yield ((rows - y) / 4.5) ** 2 + ((columns - x) / 3.5) ** 2 <= 1


def score(
    restore: Restorer, window: np.ndarray, reference: np.ndarray, seed: int = 0, contrast: int = 70
) -> dict[str, float]:
    restored = restore(window).astype(np.float64)
    planted, placed = window.copy(), []
    for k, mask in enumerate(spots(reference, np.random.default_rng(seed))):
        frame = MIDDLE if k % 3 else MIDDLE + (-1) ** k
        planted[frame][mask] = np.clip(window[frame][mask].astype(int) + contrast, 0, 255)
        added = float((planted[frame][mask].astype(int) - window[frame][mask]).sum())
        if frame != MIDDLE:  # registration may move a neighbour's spot up or down
            mask = ndimage.binary_dilation(mask, np.ones((17, 1), bool))
        placed.append((frame == MIDDLE, mask, added))
    change = restore(planted) - restored

    def share(own: bool) -> float:
        chosen = [(mask, added) for is_own, mask, added in placed if is_own == own]
        return float(sum(change[mask].sum() for mask, _ in chosen) / sum(added for _, added in chosen))

    retina = retina_mask(reference)
    return {
        "psnr": psnr(restored, reference),
        "ssim": structural_similarity(
            restored, reference, data_range=255, gaussian_weights=True, use_sample_covariance=False
        ),
        "retina": psnr(restored[retina], reference[retina]),
        "kept": share(True),
        "ghost": share(False),
    }


def mean_score(restore: Restorer, data: Path, seed: int = 0, contrast: int = 70) -> dict[str, float]:
    rows = [score(restore, window, reference, seed, contrast) for window, reference in windows(data)]
    return {key: round(float(np.mean([row[key] for row in rows])), 3) for key in rows[0]}


def product(processor: str, rows: int = 1, columns: int = 1, **settings: object) -> Restorer:
    """The installed retinad with these settings, shown only every Nth row and column."""
    import retinad

    if rows * columns > 1:
        settings["upsample"] = rows, columns

    def restore(window: np.ndarray) -> np.ndarray:
        restored = retinad.restore(window[:, ::rows, ::columns], processor, **settings)
        return restored[len(window) // 2, : window.shape[1], : window.shape[2]]

    return restore


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("processor", nargs="?", default="mwnnm")
    parser.add_argument("--data", type=Path, default=os.environ.get("RETINAD_DATA"))
    parser.add_argument("--upsample", type=int, nargs=2, default=(1, 1))
    parser.add_argument("--contrast", type=int, default=70, help="of the planted spots; negative for dark ones")
    args = parser.parse_args()
    if not args.data or not (args.data / SUBJECTS).is_dir():
        parser.error(f"give --data, or set RETINAD_DATA to, the folder that holds {SUBJECTS}")
    print(json.dumps(mean_score(product(args.processor, *args.upsample), args.data, contrast=args.contrast)))
