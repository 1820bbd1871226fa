"""What `retinad doctor` checks. Each check returns its finding, or raises what is wrong."""

import ctypes
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import zmq

from retinad.arrays import Pixels
from retinad.daemon.config import Config, Route, ZmqSource
from retinad.daemon.recording.output import OutputFolder
from retinad.engine.feeds import RawFeed
from retinad.engine.recipes import LoadedStep, load_chain
from retinad.engine.runner import chain_jobs, run_job, thread_count
from retinad.engine.sinks import MemorySink
from retinad.errors import NO_CPP_RUNTIME, RetinadError, explain
from retinad.frames.geometry import Geometry
from retinad.frames.sequence import Frames
from retinad.processors.base import has_own
from retinad.simulate.ao import ao_video
from retinad.simulate.oct import oct_volume
from retinad.store.omezarr import OmeImage
from retinad.transport import sockets
from retinad.transport.endpoint import Endpoint

TIMED_S = 1.5
RECORDED_SHAPE = (1024, 512)
FRAMES_PER_SYNC = 16
SIMULATED_FRAMES = 8


def all_checks(config: Config) -> Iterator[tuple[str, Callable[[], str]]]:
    if sys.platform == "win32":
        yield "Visual C++ runtime", _cpp_runtime
    yield f"http {config.http.listen}", partial(_http_port, config)
    for source in config.sources:
        check = partial(_endpoint, source) if isinstance(source, ZmqSource) else partial(_watched, source.path)
        yield f"source {source.name}", check
    if config.publish:
        yield f"publish {config.publish.address}", partial(_endpoint, config.publish)
    yield f"output {config.output.path}", partial(_space, config.output.path)
    yield "recording", partial(_recording_speed, config.output.path)
    for modality, route in config.routes.items():
        yield f"route {modality}", partial(_restoring_speed, modality, route, config.restore.threads)


def _cpp_runtime() -> str:
    try:
        for library in ("msvcp140.dll", "msvcp140_1.dll", "vcruntime140_1.dll"):
            ctypes.CDLL(library)
    except OSError:
        raise RetinadError(NO_CPP_RUNTIME) from None
    return "it is installed"


def _http_port(config: Config) -> str:
    family = socket.AF_INET6 if ":" in config.http.host else socket.AF_INET
    socket.create_server((config.http.host, config.http.port), family=family).close()
    return "the port is free"


def _endpoint(endpoint: Endpoint) -> str:
    trial = sockets.new_socket(zmq.PAIR, endpoint, {})  # no sender's socket talks to a PAIR, so it takes no frame
    try:
        if endpoint.address.startswith("tcp") and endpoint.bind:
            sockets.attach(trial, endpoint)
            return "the port is free"
        return "not tried; the daemon " + ("listens there" if endpoint.bind else "keeps trying to connect")
    finally:
        sockets.close_socket(trial)


def _watched(folder: Path) -> str:
    if not folder.exists() and folder.parent.is_dir():
        return "the folder is made at the start"
    next(folder.iterdir(), None)
    return "the folder can be read"


def _space(path: Path) -> str:
    with closing(OutputFolder(path)) as output:
        output.check_for_results()
        free = output.free_bytes()
    return f"{free / 1e9:.0f} GB free, or about {free // (5 * 450 * 900):,} B-scans of 450x900 with their results"


def _recording_speed(path: Path) -> str:
    frame = np.random.default_rng(0).integers(0, 256, RECORDED_SHAPE, np.uint8)
    most = min(1000, shutil.disk_usage(path).free // (4 * frame.nbytes))
    with tempfile.TemporaryDirectory(prefix=".doctor", dir=path) as folder:
        image = OmeImage.create(Path(folder) / "trial", Geometry(frame.shape, frame.dtype), {})
        started = time.perf_counter()
        while (seconds := time.perf_counter() - started) < TIMED_S and image.length < most:
            image.write(dict.fromkeys(range(image.length, image.length + FRAMES_PER_SYNC), frame))
    if not image.length:
        raise RetinadError("the disk is too full to be timed")
    rate = image.length / seconds
    return f"{rate:.0f} frames a second of 1024x512 uint8, synced ({rate * frame.nbytes / 1e6:.0f} MB/s)"


def _restoring_speed(modality: str, route: Route, threads: int | None) -> str:
    """Each step is timed on a simulated scan."""
    if not route.steps:
        return "record only"
    chain = load_chain(route.steps)
    for step in chain:
        step.processor.warm_up()
    threads = thread_count(threads, chain)
    scan: list[Pixels] = list(oct_volume(SIMULATED_FRAMES) if "oct" in modality else ao_video(SIMULATED_FRAMES))
    findings = [
        _step_speed(replace(step, source=None, recipe=step.recipe.model_copy(update={"channels": None})), scan, threads)
        for step in chain
    ]
    return f"{threads} threads, frames of {'x'.join(map(str, scan[0].shape))}: {'; '.join(findings)}"


def _step_speed(step: LoadedStep, scan: list[Pixels], threads: int) -> str:
    name, is_reducing = f"{step.name} on the {step.recipe.device} device", step.recipe.kind == "reducing"
    repeats = 1 if has_own(step.processor, "restore") else 2
    frames = Frames(
        Geometry(scan[0].shape, scan[0].dtype, repeats=repeats),
        len(scan) if is_reducing else 2000,
        lambda index: scan[index % len(scan)],
    )
    jobs = chain_jobs([step], RawFeed(frames), "restore", lambda _, geometry, info: MemorySink(geometry, info))
    started, count = time.perf_counter(), 0
    with closing(run_job(next(jobs), threads)) as tasks:
        for task in tasks:
            if task.error:
                return f"{name} loads, but cannot be timed on a simulated scan: {explain(task.error)}"
            count += len(scan) if is_reducing else repeats
            if (seconds := time.perf_counter() - started) > TIMED_S:
                break
    return f"{name}, {count / seconds:.1f} frames a second"
