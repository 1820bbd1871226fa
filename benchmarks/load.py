"""Recording and live restoration under load.

python benchmarks/load.py [TRIAL...]
"""

import multiprocessing
import os
import shutil
import subprocess
import time
from functools import partial

import numpy as np
import zarr
import zmq
from harness import (
    AO_CHAIN,
    COMMAND,
    RECORD_ONLY,
    ao_frames,
    b_scans,
    cycled,
    daemon_with,
    looped,
    peak_memory,
    run_chosen,
    scratch,
    seconds,
    send,
    table,
    wait_until_restored,
)

import retinad
from retinad.daemon.local import LocalDaemon, free_ports
from retinad.store.layout import scan_folders

BURST = (1024, 512)


def plain_script(address, path, count):
    """What a lab would write: PULL into zarr.append, which syncs nothing."""
    socket = zmq.Context().socket(zmq.PULL)
    socket.bind(address)
    array = zarr.create_array(path, shape=(0, *BURST), chunks=(1, *BURST), dtype="uint8")
    for _ in range(count):
        header = socket.recv_json()
        array.append(np.frombuffer(socket.recv(), header["dtype"]).reshape(1, *header["shape"]))
    socket.close(0)


def plain_rate(frames, count):
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with scratch() as folder, zmq.Context().socket(zmq.PUSH) as socket:
        script = multiprocessing.get_context("spawn").Process(target=plain_script, args=(address, folder / "a", count))
        script.start()
        socket.connect(address)
        while not (folder / "a" / "zarr.json").exists():
            time.sleep(0.01)
        time.sleep(0.3)
        started = time.perf_counter()
        for frame in cycled(frames, count):
            socket.send_json({"dtype": "uint8", "shape": frame.shape}, zmq.SNDMORE)
            socket.send(frame, copy=False)
        while not (folder / "a" / "c" / str(count - 1)).exists():
            time.sleep(0.005)
        rate = count / (time.perf_counter() - started)
        script.join()
    return rate


def recording():
    frames, count = b_scans(16, BURST), 2000

    def rate(config):
        with daemon_with(config) as daemon:
            return count / seconds(lambda: send(daemon, cycled(frames, count)))

    alone, restoring, plain = np.mean([(rate(RECORD_ONLY), rate(""), plain_rate(frames, count)) for _ in range(3)], 0)
    return (
        f"1024x512 uint8 acknowledged a second: {alone:.0f} ({alone / plain:.1f}x), and with mwnnm behind"
        f" {restoring:.0f} ({restoring / plain:.1f}x); the plain script stores {plain:.0f}"
    )


def live_ao(duration_s=60, backlog=0):
    frames, count = ao_frames(24), 30 * duration_s
    with daemon_with() as daemon, peak_memory(daemon.process.pid) as peak:
        if backlog:
            send(daemon, cycled(b_scans(50), backlog), "backlog")
        send(daemon, cycled(frames, count), rate=30, modality="ao")
        left = daemon.metric("backlog_frames", route="oct")
        daemon.wait_for(lambda: daemon.metric("frames_restored_total", route="ao") == count)
        within = {
            limit: daemon.metric("frame_latency_seconds_bucket", route="ao", le=limit) / count
            for limit in ("0.05", "0.1", "0.25")
        }
    shares = ", ".join(f"{share:.1%} within {1000 * float(limit):.0f} ms" for limit, share in within.items())
    beside = f"; the OCT backlog went from about {backlog} to {left:.0f}" if backlog else ""
    return f"{count} frames at 30 a second: {shares}; {peak[0]:.0f} MB{beside}"


def live_ao_beside_a_backlog():
    return live_ao(15, backlog=4000)


def ao_chain(duration_s=5, rate=30):
    """The shipped chain on a real video, from its last frame sent until the average and the cones are stored."""
    frames, waits = looped(ao_frames(24), 46), []
    with daemon_with(AO_CHAIN) as daemon, peak_memory(daemon.process.pid) as peak:
        for _ in range(3 if duration_s < 60 else 1):
            send(daemon, cycled(frames, 30 * duration_s), rate=rate, modality="ao", interval_s=1 / 30)
            waits.append(seconds(lambda: wait_until_restored(daemon)))
        assert retinad.open_scan(next(scan_folders(daemon.output))).tables["mosaic"]["count"][0]
    return f"{duration_s} s of video are measured {np.mean(waits):.1f} s after their end, in {peak[0]:.0f} MB"


def long_ao_chain():
    """Sent as fast as it is recorded."""
    return ao_chain(600, rate=0)


STUCK = """
import time

def asleep(frame):
    time.sleep(1e6)

def spinning(frame):
    while True:
        pass
"""


def fair_routes():
    """A volume of 64 B-scans, from its first frame sent to its last result, alone and beside another route."""
    volume, large, rows = (
        b_scans(64),
        ao_frames(12, (1500, 1500)),
        [("Beside", "Seconds alone", "Seconds beside it", "Ratio")],
    )
    others = {"blind-deconv": "blind-deconv", "hung, asleep": "stuck:asleep", "hung, spinning": "stuck:spinning"}
    for name, processor in others.items():
        with scratch() as folder:
            (folder / "stuck.py").write_text(STUCK)
            with LocalDaemon(folder, f'[route.ao]\nprocessor = "{processor}"\n') as daemon:

                def restore_a_volume(daemon=daemon):
                    before = daemon.log.read_text().count("_volume is restored")
                    send(daemon, volume, "volume")
                    daemon.wait_for(lambda: daemon.log.read_text().count("_volume is restored") > before)

                alone = np.mean([seconds(restore_a_volume) for _ in range(4)][1:])
                send(daemon, cycled(large, 48), "other", modality="ao")
                time.sleep(1)
                beside = np.mean([seconds(restore_a_volume) for _ in range(3)])
                assert daemon.metric("backlog_frames", route="ao")
        rows.append((name, f"{alone:.2f}", f"{beside:.2f}", f"{beside / alone:.2f}"))
    return table(*rows)


def backlog_memory():
    with daemon_with() as daemon, peak_memory(daemon.process.pid) as peak:
        frames = b_scans(50)
        while daemon.metric("backlog_frames") < 20_000:
            send(daemon, cycled(frames, 2000))
        return f"{peak[0]:.0f} MB at most, over all processes, with {daemon.metric('backlog_frames'):.0f} frames behind"


def long_scan():
    frames, marks = b_scans(16, (64, 64)), {}

    def marked():
        for number, frame in enumerate(cycled(frames, 52_001)):
            marks[number] = time.perf_counter()
            yield frame

    # The buffer is small, so that sending keeps step with the acknowledgements.
    with daemon_with(RECORD_ONLY) as daemon, retinad.Publisher(daemon.address, buffer_mb=0.3) as publisher:
        for frame in marked():
            publisher.send(frame)
    early, late = ((marks[start + 2000] - marks[start]) / 2 for start in (50, 50_000))
    return f"{early:.2f} ms a frame from frame 50, {late:.2f} ms from frame 50,000"


def start_with_many_scans():
    with scratch() as folder:
        with LocalDaemon(folder) as daemon:
            send(daemon, b_scans(3, (32, 32)))
            wait_until_restored(daemon)
        (scan,) = scan_folders(daemon.output)
        for number in range(49_999):
            shutil.copytree(scan, scan.with_name(f"{scan.name}{number}"), copy_function=os.link)
        ls = partial(subprocess.run, [*COMMAND, "ls", daemon.output], check=True, stdout=subprocess.DEVNULL)
        start_s = seconds(partial(daemon.start, wait_for_routes=False))
        send_s = seconds(partial(send, daemon, b_scans(3, (32, 32))))
        daemon.stop()
        first_s, next_s = seconds(ls), seconds(ls)
    return (
        f"with 50,000 scans it listens after {start_s:.1f} s, and has stored a scan {send_s:.1f} s later;"
        f" ls takes {first_s:.1f} s if it has never seen them, and then {next_s:.1f} s"
    )


if __name__ == "__main__":
    trials = [recording, live_ao, live_ao_beside_a_backlog, fair_routes, backlog_memory, long_scan]
    trials += [ao_chain, long_ao_chain, start_with_many_scans]
    run_chosen(trials, __doc__)
