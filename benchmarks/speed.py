"""Time the processors through the library, the command and the daemon, each beside its peer in the same run.

python benchmarks/speed.py [TABLE...]

Rates are frames a second. Memory is the peak over all processes. BM3D is timed if the package bm3d is installed.
"""

import math
import os
import subprocess
import time
from functools import cache, partial
from importlib.resources import files

import cv2
import numpy as np
from average_speed import flow_average
from harness import (
    COMMAND,
    ao_frames,
    b_scans,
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
from retinad.daemon.local import LocalDaemon
from retinad.processors.registry import load_processor
from retinad.simulate.aoslo import Scanner, cone_retina, film

B_SCANS = [(450, 900), (256, 256), (496, 768), (1024, 512), (2048, 1000)]
AO_FRAMES = [(512, 512), (150, 150), (846, 584), (1500, 1500)]
FRAMES = {"mwnnm": b_scans, "oct-cnn": b_scans, "oct-sparse": b_scans, "sparse-code": b_scans, "ao-cnn": ao_frames}
FRAMES |= {"blind-deconv": ao_frames, "fundus-sr": ao_frames}


def figure(value):
    return f"{value:.0f}" if value >= 10 else f"{value:.2g}"


def over(rate, peer):
    return f"{figure(rate)} ({figure(rate / peer)}x)" if peer else figure(rate)


def size(shape):
    return "x".join(map(str, shape))


@cache
def peer_rate(processor, shape):
    """OpenCV's multi-frame non-local means for OCT, and the paper's network in ONNX Runtime for AO, on all cores."""
    if FRAMES[processor] is b_scans:
        five = list(b_scans(50, shape)[:5])
        return 1 / seconds(partial(cv2.fastNlMeansDenoisingMulti, five, 2, 5, None, 25, 7, 21), 2)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    model = files("retinad.models").joinpath("fei2017.onnx").read_bytes()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: np.float32(ao_frames(1, shape)[None] / 4096)}
    return 1 / seconds(partial(session.run, None, feed), 3)


def library_rate(processor, frames, repeats=2, **options):
    retinad.restore(frames[:3, :64, :64], processor, **options)
    return len(frames) / seconds(partial(retinad.restore, frames, processor, **options), repeats)


def command_rate(processor, frames, *options):
    """The whole command, with its start-up, from an NPY file into another."""
    with scratch() as folder:
        np.save(folder / "in.npy", frames)
        started = time.perf_counter()
        command = [*COMMAND, "restore", folder / "in.npy", "-o", folder / "out.npy", *options]
        command += [f"--processor={step}" for step in processor.split()]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        with peak_memory(process.pid) as peak:
            assert process.wait() == 0
            return len(frames) / (time.perf_counter() - started), peak[0]


def daemon_rate(processor, frames, **header):
    """From the first frame sent to the last result synced; and while it drains what was recorded in a burst."""
    route = "".join(f'[[route.oct.step]]\nprocessor = "{step}"\n' for step in processor.split())
    with daemon_with(route) as daemon, peak_memory(daemon.process.pid) as peak:
        started = time.perf_counter()
        send(daemon, frames, **header)
        recorded, left = time.perf_counter(), daemon.metric("backlog_frames")
        wait_until_restored(daemon)
        finished = time.perf_counter()
    return len(frames) / (finished - started), left / (finished - recorded), peak[0]


def interface_row(processor, count, shape):
    frames = FRAMES[processor](max(count, 50), shape)[:count]
    library = library_rate(processor, frames, 1 if frames.size > 2e8 else 2)
    peer = processor in ("mwnnm", "oct-cnn", "oct-sparse", "ao-cnn") and peer_rate(processor, shape)
    command, command_memory = command_rate(processor, frames)
    daemon, draining, memory = daemon_rate(processor, frames)
    rates = [figure(peer) if peer else "", *(over(rate, peer) for rate in (library, command, daemon))]
    draining = figure(draining) if count >= 200 else ""
    return f"`{processor}`", size(frames.shape), *rates, draining, f"{command_memory:.0f}, {memory:.0f}"


def interfaces():
    scans = [("mwnnm", count, B_SCANS[0]) for count in (1000, 60, 3)]
    scans += [("mwnnm", min(400_000_000 // math.prod(shape), 4000), shape) for shape in B_SCANS[1:]]
    scans += [("oct-cnn", 500, B_SCANS[0]), ("oct-cnn", 2000, B_SCANS[1]), ("oct-cnn", 100, B_SCANS[-1])]
    scans += [("ao-cnn", count, AO_FRAMES[0]) for count in (1000, 60, 3)]
    scans += [("ao-cnn", min(100_000_000 // math.prod(shape), 4000), shape) for shape in AO_FRAMES[1:]]
    scans += [(name, 12, shape) for name in ("oct-sparse", "sparse-code") for shape in ((256, 256), (1024, 512))]
    scans += [(name, 4, shape) for name in ("blind-deconv", "fundus-sr") for shape in AO_FRAMES[1:3]]
    head = "Processor", "Scan", "Peer", "Library", "Command", "Daemon", "Draining", "MB: command, daemon"
    return table(head, *(interface_row(*scan) for scan in scans))


def chain_row(chain, frames, peer, repeats=1):
    work = partial(retinad.process, steps=chain.split(), repeats=repeats)
    work(frames[:8])
    library = len(frames) / seconds(partial(work, frames))
    command, command_memory = command_rate(chain, frames, f"--read=repeats={repeats}")
    daemon, _, memory = daemon_rate(chain, frames, repeats=repeats)
    name = ", ".join(f"`{step}`" for step in chain.split()) + f" on {repeats} repeats" * (repeats > 1)
    rates = (over(rate, peer) for rate in (library, command, daemon))
    return name, size(frames.shape), figure(peer), *rates, f"{command_memory:.0f}, {memory:.0f}"


def chains():
    """Rates count the input's frames. The AO peer only registers and averages, with OpenCV's optical flow."""
    rows = [("Steps", "Scan", "Peer", "Library", "Command", "Daemon", "MB: command, daemon")]
    for chain, count, repeats in (("mwnnm", 1280, 4), ("oct-cnn", 1280, 4), ("mwnnm numpy:sqrt", 640, 1)):
        rows.append(chain_row(chain, b_scans(count, (640, 700)), repeats * peer_rate("mwnnm", (640, 700)), repeats))
    for count, shape in ((150, (512, 512)), (1500, (512, 512)), (100, (720, 808))):
        filmed = film(cone_retina((1100, 1100))[0], 60, scanner=Scanner(*shape))
        video = looped([frame for _, frame in filmed], count)
        peer = 30 / seconds(partial(flow_average, video[:30]), 2)
        rows += [chain_row(chain, video, peer) for chain in ("ao-average", "ao-average ao-cnn cones")]
    return table(*rows)


def sizes():
    rows = [("Processor", "Frame", "uint8", "uint16", "float32", "ns a pixel", "2 threads over 1")]
    for processor, shapes, pixels in (("mwnnm", B_SCANS, 5e7), ("oct-cnn", B_SCANS, 2e7), ("ao-cnn", AO_FRAMES, 1e7)):
        for shape in shapes:
            frames = FRAMES[processor](max(int(pixels / math.prod(shape)), 8), shape, real=False)
            kinds = np.uint8(frames / frames.max() * 255), np.uint16(frames), np.float32(frames)
            rates = [library_rate(processor, kind, 3, threads=2) for kind in kinds]
            speed_up = rates[0] / library_rate(processor, kinds[0], 3, threads=1)
            each_pixel = f"{1e9 / rates[0] / math.prod(shape):.1f}"
            rows.append((f"`{processor}`", size(shape), *map(figure, rates), each_pixel, f"{speed_up:.2f}"))
    return table(*rows)


def gpu():
    """Transfers are included. The command and the daemon choose the GPU by themselves."""
    if load_processor("mwnnm", {}).device != "cuda":
        return "needs an NVIDIA GPU, and the extra gpu"
    rows = [("Processor", "Scan", "GPU", "GPU, 2 threads", "CPU", "CPU, 2 threads", "Command", "Daemon")]
    scans = [("mwnnm", 2000, B_SCANS[0]), ("mwnnm", 2000, B_SCANS[1]), ("mwnnm", 300, B_SCANS[-1])]
    for processor, count, shape in [*scans, ("oct-cnn", 1000, B_SCANS[0]), ("ao-cnn", 1000, AO_FRAMES[0])]:
        frames, rates = FRAMES[processor](count, shape), []
        for device in ("cuda", "cpu"):
            library_rate(processor, frames[:50], 1, device=device)  # each thread's first frame takes its memory
            rates.append(library_rate(processor, frames, 1, device=device))
            rates.append(library_rate(processor, frames[: count // 10], 1, device=device, threads=2))
        rates += command_rate(processor, frames)[0], daemon_rate(processor, frames)[0]
        rows.append((f"`{processor}`", size(frames.shape), *map(figure, rates)))
    return table(*rows)


def slow_peers():
    """On a crop, scaled to a whole B-scan by area. The thesis denoises each frame once, whatever its neighbours."""
    crop = b_scans(50)[2, 130:258, 300:556]
    methods = {'`mwnnm` with `preset="thesis"`, one core': partial(retinad.restore, crop, preset="thesis")}
    try:
        import bm3d

        methods["BM3D"] = partial(bm3d.bm3d, crop / 255, 0.13)
    except ImportError:
        pass
    rows = [(name, figure(seconds(method) * 450 * 900 / crop.size)) for name, method in methods.items()]
    return table(("Method", "Seconds for a 450x900 B-scan"), *rows)


def first_results():
    def run(*arguments):
        subprocess.run([*COMMAND, *arguments], check=True, capture_output=True)

    with scratch() as folder:
        np.save(folder / "in.npy", b_scans(3, (256, 256)))
        restore = partial(run, "restore", folder / "in.npy", "-o", folder / "out.npy", "--overwrite")
        daemon, times = LocalDaemon(folder), {}
        for name, work in (("Restore 3 small B-scans", restore), ("Start the daemon", daemon.start)):
            os.environ["NUMBA_CACHE_DIR"] = str(folder / name)
            for _ in range(2):
                times.setdefault(name, []).append(f"{seconds(work):.1f}")
                if work is not restore:
                    daemon.stop()
        del os.environ["NUMBA_CACHE_DIR"]
    rows = [(name, *pair) for name, pair in times.items()]
    return table(
        ("Seconds to", "First time", "After that"), ("`--help`", "", f"{seconds(partial(run, '--help'), 5):.2f}"), *rows
    )


if __name__ == "__main__":
    run_chosen([interfaces, chains, sizes, slow_peers, first_results, gpu], __doc__)
