"""Time `ao-average` on 512x512 frames: the first 60 of the real video if RETINAD_DATA is set, or else simulated ones.

python benchmarks/average_speed.py [beside_flow] [live] [long]
"""

import os
import time

import cv2
import numpy as np
import psutil
import tifffile
from harness import DATA, looped, peak_memory, run_chosen, table

from retinad.imaging.aoslo.average import average_video
from retinad.simulate.aoslo import cone_retina, film

THREADS, RATE = 2, 30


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
            ours.append(clocks(lambda threads=threads: average_video(list(enumerate(video)), threads=threads)))
            theirs.append(clocks(lambda: flow_average(video)))
        ours, theirs = (np.min(times, axis=0) * 1000 / len(video) for times in (ours, theirs))
        for clock, mine, peer in zip(("wall", "CPU"), ours, theirs, strict=True):
            rows.append((threads, clock, f"{mine:.1f}", f"{peer:.1f}", f"{peer / mine:.1f}"))
    return table(("Threads", "Clock", "ao-average", "DIS", "Times as fast"), *rows)


def clocks(work):
    started = np.array([time.perf_counter(), time.process_time()])
    work()
    return [time.perf_counter(), time.process_time()] - started


class Replay:
    """A video that goes there and back again. Its first reading takes as long as a rig at `rate` would."""

    def __init__(self, count, rate=None):
        self.frames, self.rate = frames(), rate
        self.order = looped(np.arange(len(self.frames)), count)

    def __iter__(self):
        started, rate, self.rate = time.perf_counter(), self.rate, None
        for index, number in enumerate(self.order):
            if rate:
                time.sleep(max(0, started + index / rate - time.perf_counter()))
                self.ended = time.perf_counter()
            yield index, self.frames[number].copy()


def live():
    average_video(Replay(10), threads=THREADS)
    video = Replay(5 * RATE, RATE)
    average_video(video, threads=THREADS, show=lambda preview: None)
    return f"the average of 5 seconds is ready {time.perf_counter() - video.ended:.2f} s after the last frame"


def long():
    average_video(Replay(10), threads=THREADS)
    video, before = Replay(600 * RATE), psutil.Process().memory_info().rss / 1e6
    with peak_memory(os.getpid()) as peak:
        wall, _ = clocks(lambda: average_video(video, threads=THREADS, interval_s=1 / RATE, show=lambda preview: None))
    return f"10 minutes take {wall:.0f} s, and the process grows from {before:.0f} MB to at most {peak[0]:.0f} MB"


if __name__ == "__main__":
    run_chosen([beside_flow, live, long], __doc__)
