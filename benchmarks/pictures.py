"""Draw the pictures in the docs, from simulated data alone.

python benchmarks/pictures.py docs/images
"""

import sys
from pathlib import Path

import numpy as np
from fundus_sr import observe
from PIL import Image

import retinad
from retinad.simulate.ao import ao_video
from retinad.simulate.fundus import fundus_scene
from retinad.simulate.oct import oct_volume, speckle
from retinad.simulate.oct_eyes import random_eye


def pair(name, raw, restored, zoom):
    """Raw on the left, restored on the right, on one grey scale."""
    low, high = np.percentile(restored, [0.1, 99.9])
    factor = len(restored) // len(raw)
    sheet = np.hstack([np.kron(raw, np.ones((factor, factor))), np.full((len(restored), 2), high), restored])
    grey = np.uint8(255 * np.clip((sheet - low) / (high - low) * 0.9 + 0.05, 0, 1))
    Image.fromarray(grey.repeat(zoom, 0).repeat(zoom, 1)).save(Path(sys.argv[1]) / f"{name}.png", optimize=True)


volume, cones = np.stack(list(oct_volume(48)))[22:27], next(ao_video(1))
crop, corner = np.s_[80:260, 480:780], np.s_[150:240, 150:300]
pair("oct-sparse", volume[2][crop], retinad.restore(volume, "oct-sparse")[2][crop], 1)
rng = np.random.default_rng(5)
eyes = random_eye(rng, 4.0 * np.arange(5), (256, 420)).b_scans
noisy = np.stack([speckle(b_scan + 15, rng) for b_scan in eyes])
for name in ("mwnnm", "oct-cnn"):
    pair(name, noisy[2], retinad.restore(noisy, name)[2], 1)
for name in ("ao-cnn", "blind-deconv"):
    pair(name, cones[corner], retinad.restore(cones, name)[corner], 2)
scene = fundus_scene(360)
frames = observe(scene, (20, 20), 320, blur=1)[0]
pair("fundus-sr", frames[0][40:85, 40:115], retinad.restore(frames, "fundus-sr")[0, 80:170, 80:230], 2)
pair("sparse-code", scene[100:190, 100:250], retinad.restore(scene, "sparse-code")[100:190, 100:250], 2)
