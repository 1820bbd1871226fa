"""Reprocess an archive with one Dask worker, and with two. Each has one thread.

python benchmarks/cluster.py
"""

import subprocess
import sys

from distributed import Client, LocalCluster
from harness import RECORD_ONLY, b_scans, daemon_with, seconds, send

import retinad

SCANS, FRAMES = 8, 384


def rate(archive, workers):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster:
        command = [
            sys.executable,
            "-m",
            "retinad",
            "reprocess",
            archive,
            "--again",
            "--cluster",
            cluster.scheduler_address,
        ]
        with Client(cluster) as client:  # a cluster's workers outlive a command, so their imports are not timed
            client.run(retinad.restore, b_scans(3, (64, 64)))
        return SCANS * FRAMES / seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


if __name__ == "__main__":
    with daemon_with(RECORD_ONLY) as daemon:
        volume = b_scans(FRAMES)
        for _ in range(SCANS):
            send(daemon, volume)
        one, two = rate(daemon.output, 1), rate(daemon.output, 2)
    print(f"B-scans a second: {one:.1f} with one worker, {two:.1f} with two, so {two / one:.2f} times")
