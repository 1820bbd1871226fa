"""Kill the daemon at random moments while a Publisher streams, then check every frame and its restoration.

python benchmarks/kills.py [--kills 200]
"""

import argparse
import random
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import zarr

import retinad
from retinad.daemon.local import LocalDaemon
from retinad.simulate.oct import oct_volume
from retinad.store.layout import scan_folders
from retinad.store.verify import find_faults

FRAMES_PER_SCAN = 100


def volume(number, shape):
    return np.stack(list(oct_volume(FRAMES_PER_SCAN, *shape, seed=number)))


def check_with_a_plain_reader(output, shape):
    """Whatever a plain Zarr reader sees of the newest scans is what was sent."""
    for folder in list(scan_folders(output))[-2:]:
        seen = zarr.open_group(folder / "raw.ome.zarr", mode="r")["0"][:]
        np.testing.assert_array_equal(seen, volume(int(folder.name.rpartition("_")[2]), shape)[: len(seen)])


def trial(daemon, processor, kills, shape=(64, 96), rate=400, seed=0):
    """Returns how many frames were sent and found intact, and how many of them had to be sent twice."""
    chance, finished, sent, resent = random.Random(seed), threading.Event(), [], 0

    def stream(publisher):
        while not finished.is_set():
            for frame in volume(len(sent), shape):
                publisher.send(frame, str(len(sent)), count=FRAMES_PER_SCAN)
                time.sleep(1 / rate)
            sent.append(len(sent))
            while publisher.pending > 2 * FRAMES_PER_SCAN and not finished.is_set():
                time.sleep(0.01)

    with retinad.Publisher(daemon.address, timeout=300) as publisher:
        streamer = threading.Thread(target=stream, args=(publisher,))
        streamer.start()
        try:
            for _ in range(kills):
                daemon.start()
                time.sleep(chance.uniform(0.05, 0.5))
                resent += daemon.metric("frames_duplicate_total")
                daemon.process.kill()
                daemon.process.wait()
                check_with_a_plain_reader(daemon.output, shape)
        finally:
            finished.set()
            streamer.join()
        daemon.start()
    folders = list(scan_folders(daemon.output))
    daemon.wait_for(lambda: not any(list(find_faults(folder)) for folder in folders[::-1]), "the last result", 1200)
    daemon.stop()
    assert [retinad.open_scan(folder).id for folder in folders] == list(map(str, sent))
    for number, scan in enumerate(map(retinad.open_scan, folders)):
        np.testing.assert_array_equal(scan.raw[:], volume(number, shape), strict=True)
        np.testing.assert_array_equal(scan.restored[:], retinad.restore(scan.raw[:], processor))
        assert len(scan.results) == 1 and len(scan.frame_log()) == FRAMES_PER_SCAN
    return len(sent) * FRAMES_PER_SCAN, int(resent)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as folder:
        frames, resent = trial(LocalDaemon(Path(folder), '[route.ao]\nprocessor = "none"\n'), "mwnnm", kills)
    print(f"{kills} kills: all {frames} frames are stored once and restored as offline; {resent} were sent twice")
