"""A lab's own code: one processor of each kind, and the mistakes that such code makes."""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np

import retinad

HOARD = []


def scale(frame, gain=2.0):
    frame *= gain  # in place, as such functions often are
    return frame


class Smooth(retinad.Processor):
    """Each neighbour has a weight of its own, so any wrong window shows."""

    neighbours = 1

    def restore(self, window):
        image = sum(weight * frame for weight, frame in enumerate(window, 1) if frame is not None)
        return retinad.Output(image, {"seen": {"frames": sum(frame is not None for frame in window)}}, {"own": 7})


class Spread(retinad.Processor):
    def combine(self, repeats):
        return retinad.Output(np.ptp(repeats, axis=0), {"used": {"repeats": len(repeats)}})


class Mean(retinad.Processor):
    """Two passes, a preview, and a size that depends on the scan."""

    def reduce(self, frames):
        total, indices = 0.0, []
        for index, frame in frames.numbered():
            total, indices = total + frame * (1 + len(indices) % 2), [*indices, index]
            frames.show(partial(retinad.Output, total, gauges={"frames_so_far": len(indices)}))
        mean = total / len(indices)
        table = {"frame": indices, "distance": [np.abs(frame - mean).mean() for frame in frames]}
        image = np.pad(mean, ((0, len(indices) % 3), (0, 0)))
        return retinad.Output(image, {"distances": table}, maps={"counts": np.full(image.shape, len(indices))})


class Peaks(retinad.Processor):
    def measure(self, image, geometry):
        rows, columns = np.nonzero(image > np.percentile(image, 98))
        peaks = {"x": columns, "y": rows, "value": image[rows, columns]}
        return {
            "peaks": peaks,
            "summary": {"count": len(rows), "note": '=1+1, "µm"', "pitch": geometry.spacing_um[2] or 0},
        }


def wrong_size(frame):
    return frame[1:] if frame.flat[0] == 2 else frame


def hang(frame, on=None, busy=False):
    while on is None or frame.flat[0] == on:
        if not busy:
            time.sleep(1)
    return frame


def hoard(frame):
    HOARD.append(np.ones(150 * 2**20, np.uint8))
    return frame


class Fragile(retinad.Processor):
    """Loads only as the file that RETINAD_TEST_LOAD names allows."""

    def warm_up(self):
        order = Path(os.environ["RETINAD_TEST_LOAD"])
        while order.read_text() == "wait":
            time.sleep(0.05)
        if order.read_text() == "fail":
            raise OSError("the licence server is down")

    def restore(self, window):
        return window[0]
