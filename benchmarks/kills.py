"""Kill the daemon at random moments while a Publisher streams repeats through a chain, then check every result.

python benchmarks/kills.py [--kills 200]
"""

import argparse
import random
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import zarr

import retinad
from retinad.daemon.local import LocalDaemon, free_ports
from retinad.simulate.oct import oct_volume
from retinad.store.layout import scan_folders
from retinad.store.verify import find_faults

FRAMES_PER_SCAN, REPEATS = 100, 4
# Wine 8 sometimes keeps the ports of a killed process for good, so there each start takes new ones.
RIG_LISTENS = sys.platform == "win32"


class Deviation(retinad.Processor):
    """A windowed step with a table."""

    neighbours = 1

    def restore(self, window):
        image = np.std([frame for frame in window if frame is not None], axis=0)
        return retinad.Output(image, {"deviation": {"mean": image.mean()}})


class Projection(retinad.Processor):
    """A reducing step."""

    def reduce(self, frames):
        return np.stack([frame.mean(axis=0) for frame in frames])


class Profile(retinad.Processor):
    """A measuring step."""

    def measure(self, image, geometry):
        return {"profile": {"brightness": image.mean(axis=1)}}


def chain(first):
    return [first, "kills:Deviation", "kills:Projection", "kills:Profile"]


def route(first):
    """The chain as the config writes it. The daemon finds this file beside its config."""
    return "".join(f'[[route.oct.step]]\nprocessor = "{name}"\n' for name in chain(first))


def volume(number, shape):
    return np.stack(list(oct_volume(FRAMES_PER_SCAN, *shape, seed=number)))


def check_with_a_plain_reader(output, shape):
    """Whatever a plain Zarr reader sees of the newest scans is what was sent."""
    for folder in list(scan_folders(output))[-2:]:
        seen = zarr.open_group(folder / "raw.ome.zarr", mode="r")["0"][:].swapaxes(0, 1).reshape(-1, *shape)
        np.testing.assert_array_equal(seen, volume(int(folder.name.rpartition("_")[2]), shape)[: len(seen)])


def trial(daemon, processor, kills, shape=(64, 96), rate=400, seed=0):
    """Returns how many frames were sent and found intact, and how many of them had to be sent twice."""
    chance, sent, resent = random.Random(seed), [], 0
    finished, may_send = threading.Event(), threading.Event()  # the rig rests while the daemon starts

    def stream(publisher):
        while not finished.is_set():
            for frame in volume(len(sent), shape):
                may_send.wait()
                publisher.send(frame, str(len(sent)), count=FRAMES_PER_SCAN, repeats=REPEATS)
                time.sleep(1 / rate)
            sent.append(len(sent))
            while publisher.pending > 2 * FRAMES_PER_SCAN and not finished.is_set():
                time.sleep(0.01)

    shutil.copy(__file__, daemon.folder)
    config, address = route(processor) + '[route.ao]\nprocessor = "none"\n', daemon.address
    if RIG_LISTENS:
        address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
        config += f'[[source]]\nconnect = "{address}"\n'
    daemon.configure(config)

    def start():
        return (LocalDaemon(daemon.folder, config) if RIG_LISTENS else daemon).start()

    with retinad.Publisher(address, timeout=300, bind=RIG_LISTENS) as publisher:
        streamer = threading.Thread(target=stream, args=(publisher,))
        streamer.start()
        try:
            for _ in range(kills):
                daemon = start()
                may_send.set()
                time.sleep(chance.uniform(0.05, 0.5))
                resent += daemon.metric("frames_duplicate_total")
                daemon.process.kill()
                daemon.process.wait()
                if not RIG_LISTENS:  # there a dead connection may linger, and leave gaps until they are sent again
                    check_with_a_plain_reader(daemon.output, shape)
                may_send.clear()
        finally:
            finished.set()
            may_send.set()
            streamer.join()
        daemon = start()
    folders = list(scan_folders(daemon.output))
    daemon.wait_for(lambda: not any(list(find_faults(folder)) for folder in folders[::-1]), "the last result", 1200)
    daemon.stop()
    assert [retinad.open_scan(folder).id for folder in folders] == list(map(str, sent))
    for number, scan in enumerate(map(retinad.open_scan, folders)):
        np.testing.assert_array_equal(scan.raw[:], volume(number, shape), strict=True)
        offline = retinad.process(scan.raw[:], chain(processor), repeats=REPEATS)
        assert list(scan.results) == list(offline.steps) and len(scan.frame_log()) == FRAMES_PER_SCAN
        for name in list(offline.steps)[:-1]:
            np.testing.assert_array_equal(np.squeeze(scan.results[name][:]), offline.steps[name].image)
        np.testing.assert_equal(dict(scan.tables), offline.tables)
    return len(sent) * FRAMES_PER_SCAN, int(resent)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as folder:
        frames, resent = trial(LocalDaemon(Path(folder)), "mwnnm", kills)
    print(
        f"{kills} kills: all {frames} frames are stored once and all results are as offline; {resent} were sent twice"
    )
