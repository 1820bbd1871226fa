"""What the benchmarks share: frames, a scratch daemon, and clocks and gauges that see every process."""

import argparse
import itertools
import logging
import os
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import tifffile

import retinad
from retinad.daemon.local import LocalDaemon
from retinad.simulate.ao import ao_video
from retinad.simulate.oct import oct_volume

COMMAND = [sys.executable, "-m", "retinad"]
DATA = Path(os.environ["RETINAD_DATA"]) if os.environ.get("RETINAD_DATA") else None
AO_CHAIN = "".join(f'[[route.ao.step]]\nprocessor = "{name}"\n' for name in ("ao-average", "ao-cnn", "cones"))
RECORD_ONLY = '[route.oct]\nprocessor = "none"\n[route.ao]\nprocessor = "none"\n'


def cycled(frames, count):
    return itertools.islice(itertools.cycle(frames), count)


def looped(frames, count):
    """There and back again, so that neighbours stay neighbours."""
    order = [*range(len(frames)), *range(len(frames) - 2, 0, -1)]
    return np.asarray(frames)[np.resize(order, count)]


def b_scans(count, shape=(450, 900), real=True):
    """Real B-scans at their own size, if RETINAD_DATA is set, and otherwise simulated ones."""
    if real and DATA and shape == (450, 900):
        subjects = sorted((DATA / "oct-duke2013").iterdir())
        fives = [[tifffile.imread(subject / f"{name}.tif") for name in (1, 2, "test", 3, 4)] for subject in subjects]
        return np.concatenate([looped(five, -(-count // len(fives))) for five in fives])[:count]
    return looped(list(oct_volume(min(count, 24), *shape)), count)


def ao_frames(count, shape=(512, 512), real=True):
    real = real and DATA and shape == (512, 512)
    return looped(tifffile.imread(DATA / "ao-raw-frames.tif") if real else list(ao_video(min(count, 6), *shape)), count)


def seconds(work, repeats=1):
    """The best of some runs."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="retinad-benchmark-") as folder:
        yield Path(folder)


@contextmanager
def daemon_with(config=""):
    logging.getLogger("retinad").setLevel(logging.ERROR)  # these senders fill their buffers on purpose
    with scratch() as folder, LocalDaemon(folder, config) as daemon:
        yield daemon


def send(daemon, frames, scan="scan", rate=0, **header):
    """Returns once the last frame is acknowledged."""
    started = time.perf_counter()
    with retinad.Publisher(daemon.address) as publisher:
        for number, frame in enumerate(frames):
            if rate:
                time.sleep(max(0, started + number / rate - time.perf_counter()))
            publisher.send(frame, scan, **header)
        publisher.end()


def wait_until_restored(daemon):
    """Watches the log, because a scrape every few milliseconds would take time from what is measured."""
    daemon.wait_for(
        lambda: daemon.log.read_text().count(" ended (") <= daemon.log.read_text().count(" is restored"), timeout=3600
    )


def family(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def megabytes(pid):
    return sum(process.memory_info().rss for process in family(pid)) / 1e6


@contextmanager
def peak_memory(pid):
    """Yields a list whose one item is the most resident megabytes seen over a process and its children."""
    peak, finished = [0.0], threading.Event()

    def sample():
        while not finished.is_set():
            with suppress(psutil.Error):
                peak[0] = max(peak[0], megabytes(pid))
            finished.wait(0.25)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peak
    finally:
        finished.set()
        sampler.join()


def table(*rows):
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    return "\n".join(["\n", lines[0], "|" + "---|" * len(rows[0]), *lines[1:], ""])


def run_chosen(trials, doc):
    names = {trial.__name__: trial for trial in trials}
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trials", nargs="*", help=f"any of {', '.join(names)}; by default all")
    for name in parser.parse_args().trials or names:
        print(f"{name}: {names[name]()}", flush=True)
