"""Score fundus-sr on the protocol of section 6.4 of Thapa (2015), with crops of real fundus photographs.

RETINAD_DATA=... python benchmarks/fundus_sr.py
"""

from functools import partial

import cv2
import numpy as np
from harness import DATA, seconds
from scipy import ndimage

import retinad
from retinad.quality import psnr

SHIFTS, DEGREES = ((0, 0), (-3, 2), (2, 1), (-2, 3)), (0, 5, 3, -2)
CROPS = {"01_h.jpg": (270, 760), "01_dr.JPG": (270, 450), "01_g.jpg": (100, 500), "retina.jpg": (400, 150)}


def photograph(data, name, width=1200):
    """The green channel."""
    image = cv2.imread(str(data / "fundus" / name))[..., 1]
    size = (width, width * image.shape[0] // image.shape[1])
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(float)


def observe(scene, corner, side=256, blur=0.0, noise_of=np.std):
    """Four shifted, turned and decimated frames, and the truth. The noise is 40 dB below `noise_of` a frame."""
    rng, frames, seen = np.random.default_rng(0), [], ndimage.gaussian_filter(scene, blur)
    rows, columns = np.mgrid[0:side:2, 0:side:2] - side / 2
    for (across, down), angle in zip(SHIFTS, np.radians(DEGREES), strict=True):
        places = [
            corner[0] + side / 2 + rows * np.cos(angle) + columns * np.sin(angle) + down,
            corner[1] + side / 2 - rows * np.sin(angle) + columns * np.cos(angle) + across,
        ]
        frame = ndimage.map_coordinates(seen, places, mode="reflect")
        frames.append(frame + rng.normal(size=frame.shape) * noise_of(frame) / 100)
    return np.float32(frames), scene[corner[0] : corner[0] + side, corner[1] : corner[1] + side]


def score(cases, **settings):
    inner = np.s_[8:-8, 8:-8]
    enlarged = [(retinad.restore(frames, "fundus-sr", **settings)[0], truth) for frames, truth in cases]
    return np.mean([psnr(image[inner], truth[inner], 255) for image, truth in enlarged])


def cases(data, **protocol):
    return [observe(photograph(data, name), corner, **protocol) for name, corner in CROPS.items()]


if __name__ == "__main__":
    rms, none = (lambda frame: np.sqrt(np.mean(frame**2))), (lambda frame: 0)
    several = [{"method": "interpolation"}, {}, {"prior": "tv"}, {"prior": "l1"}, {"blur": "blind"}]
    several += [{"method": method} for method in ("back-projection", "robust", "pocs")]
    for noises, methods in (((np.std, rms), several), ((none,), [{"method": "bicubic"}, {"method": "sparse"}])):
        columns = [cases(DATA, blur=blur, noise_of=noise) for noise in noises for blur in (0, 1)]
        print("PSNR with no blur and with a Gaussian of 1 large pixel;", end=" ")
        print("40 dB below the deviation, then below the RMS" if len(noises) > 1 else "no noise, one frame")
        for settings in methods:
            print(f"  {settings or 'default'!s:32}", *(f"{score(column, **settings):6.2f}" for column in columns))
    frames, _ = observe(photograph(DATA, "01_h.jpg", 2400), (250, 900), 1024, blur=1)
    for name, scan in (("grey", frames), ("colour", np.stack([frames] * 3, -1))):
        print(f"four 512x512 frames, {name}: {seconds(partial(retinad.restore, scan, 'fundus-sr'), 3):.2f} s")
