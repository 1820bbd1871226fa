"""Stream OCT, AO and watched files for a long time, and print memory, threads and open files as it goes.

python benchmarks/soak.py [--minutes 20]
"""

import argparse
import itertools
import shutil
import time

import numpy as np
from harness import ao_frames, b_scans, daemon_with, family, megabytes, send

from retinad.store.layout import scan_folders

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=20)
minutes = parser.parse_args().minutes

volume, video = b_scans(32), ao_frames(30)
with daemon_with('[[source]]\npath = "incoming"\n') as daemon:
    started, reported = time.monotonic(), 0
    for number in itertools.count():
        send(daemon, volume, f"volume {number}", rate=30)
        send(daemon, video, f"video {number}", rate=15, modality="ao")
        np.save(daemon.folder / "incoming" / f"{number}.npy", volume[:5])
        for page in ("/metrics", "/api/status", "/api/scans"):
            daemon.get(page)
        daemon.wait_for(lambda: not daemon.metric("backlog_frames"), timeout=600)
        for folder in list(scan_folders(daemon.output))[:-12]:  # as a lab would archive them
            shutil.rmtree(folder)
        if (elapsed := (time.monotonic() - started) / 60) >= (reported + 1) * minutes / 10:
            reported, processes = reported + 1, family(daemon.process.pid)
            print(
                f"{elapsed:4.1f} min, {daemon.metric('frames_restored_total'):6.0f} frames restored:"
                f" {megabytes(daemon.process.pid):.0f} MB, {sum(each.num_threads() for each in processes)} threads,"
                f" {sum(each.num_fds() for each in processes)} open files",
                flush=True,
            )
        if reported == 10:
            break
