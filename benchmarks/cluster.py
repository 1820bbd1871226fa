"""Reprocess an archive with one Dask worker, and with two. Each has one thread.

python benchmarks/cluster.py

A lone worker's disk writes, and Dask's own threads, spill onto the idle core. So it is also timed held to one core, as
on a full machine.
"""

import os
import subprocess

from distributed import Client
from harness import COMMAND, RECORD_ONLY, ao_frames, b_scans, daemon_with, seconds, send, table

import retinad
from retinad.engine.cluster import local_cluster

SCANS = 8


def hold_to_one_core():
    core = min(os.sched_getaffinity(0))
    for thread in os.listdir("/proc/self/task"):  # noqa: PTH208
        os.sched_setaffinity(int(thread), {core})


def rate(archive, processor, frames, workers, held=False):
    with local_cluster(workers) as cluster:
        with Client(cluster) as client:  # a cluster's workers outlive a command, so their imports are not timed
            client.run(retinad.restore, frames[:3, :64, :64], processor)
            if held:
                client.run(hold_to_one_core)
        command = [*COMMAND, "reprocess", archive, "-p", processor, "--again", "--cluster", cluster.scheduler_address]
        return SCANS * len(frames) / seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def row(processor, frames):
    with daemon_with(RECORD_ONLY) as daemon:
        for _ in range(SCANS):
            send(daemon, frames)
        two, *ones = (rate(daemon.output, processor, frames, *workers) for workers in ((2,), (1,), (1, True)))
    return f"`{processor}`", f"{two:.1f}", *(f"{one:.1f} ({two / one:.2f}x)" for one in ones)


if __name__ == "__main__":
    rows = row("mwnnm", b_scans(512)), row("ao-cnn", ao_frames(128))
    print(table(("Processor", "Two workers", "One", "One, held to one core"), *rows))
