"""The OCT kernels, compiled anew with their indices checked."""

import os
import subprocess
import sys

import numpy as np

import retinad
from retinad.simulate.oct import oct_volume

VOLUME = np.stack(list(oct_volume(3, 150, 200)))
VOLUME[:, :, 40:44] //= 2
VOLUME[0], VOLUME[1, :20] = np.roll(VOLUME[0], (30, -25), (0, 1)), 0

SCRIPT = """
import gc, sys, numpy as np, retinad
from numba.core.dispatcher import Dispatcher
from retinad.processors.registry import load_processor

def loaded():
    kernels = (each for each in gc.get_objects() if issubclass(type(each), Dispatcher))
    return {(each.__name__, signature) for each in kernels for signature in each.signatures}

name, volume = sys.argv[1], np.load("volume.npy")
load_processor(name, {}).warm_up()
warm = loaded()
np.save("restored.npy", retinad.restore(volume, name))
retinad.restore(volume.astype(float), name, intensity="linear", upsample=2, noise_level=3)
for rows, columns in [(1, 1), (3, 3), (1, 200), (150, 1), (7, 56), (9, 57), (64, 88), (121, 121), (150, 3)]:
    for intensity in ("auto", "linear"):
        retinad.restore(volume[:, :rows, :columns], name, axes="zyx", intensity=intensity)
assert warm and loaded() == warm, loaded() - warm
"""


def test_none_leaves_its_arrays_warm_up_reaches_all_and_the_cache_changes_no_bit(tmp_path):
    np.save(tmp_path / "volume.npy", VOLUME)
    checked = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for name in ("mwnnm", "oct-cnn") * 2:  # compiled, and then from the cache
        subprocess.run([sys.executable, "-c", SCRIPT, name], cwd=tmp_path, env=checked, check=True)
        np.testing.assert_array_equal(np.load(tmp_path / "restored.npy"), retinad.restore(VOLUME, name))
