"""Time `ao-average` on 512x512 frames: the first 60 of the real video if RETINAD_DATA is set, or else simulated ones.

python benchmarks/average_speed.py
"""

import time

import cv2
import numpy as np
import tifffile
from harness import DATA, table

import retinad
from retinad.simulate.aoslo import cone_retina, film

THREADS = 2


def frames():
    if DATA:
        return tifffile.imread(DATA / "ao-raw-video.tif")
    return np.array([frame for _, frame in film(cone_retina((800, 800))[0], 60)])


def flow_average(video):
    """OpenCV's DIS optical flow against the first frame, and a cubic warp."""
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    grid = np.dstack(np.indices(video.shape[1:], np.float32)[::-1])
    scale, total = 255 / video.max(), video[0].astype(np.float32)
    reference = cv2.convertScaleAbs(video[0], alpha=scale)
    for frame in video[1:]:
        places = grid + flow.calc(reference, cv2.convertScaleAbs(frame, alpha=scale), None)
        total += cv2.remap(frame.astype(np.float32), places, None, cv2.INTER_CUBIC)
    return total / len(video)


def beside_flow():
    """Milliseconds a frame, the best of five runs that take turns."""
    video, rows = frames(), []
    for threads in (1, THREADS):
        cv2.setNumThreads(threads)
        ours, theirs = [], []
        for _ in range(5):
            ours.append(clocks(lambda threads=threads: retinad.process(video, "ao-average", threads=threads)))
            theirs.append(clocks(lambda: flow_average(video)))
        ours, theirs = (np.min(times, axis=0) * 1000 / len(video) for times in (ours, theirs))
        for clock, mine, peer in zip(("wall", "CPU"), ours, theirs, strict=True):
            rows.append((threads, clock, f"{mine:.1f}", f"{peer:.1f}", f"{peer / mine:.1f}"))
    return table(("Threads", "Clock", "ao-average", "DIS", "Times as fast"), *rows)


def clocks(work):
    started = np.array([time.perf_counter(), time.process_time()])
    work()
    return [time.perf_counter(), time.process_time()] - started


if __name__ == "__main__":
    print(beside_flow())
