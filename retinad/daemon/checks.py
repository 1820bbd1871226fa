"""What `retinad doctor` checks. Each check returns its finding, or raises what is wrong."""

import itertools
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import zmq

from retinad.arrays import Pixels
from retinad.daemon import sockets
from retinad.daemon.config import Config, Endpoint, Route, ZmqSource
from retinad.daemon.output import OutputFolder
from retinad.errors import RetinadError
from retinad.io.geometry import Geometry
from retinad.io.omezarr import OmeImage
from retinad.processors import RECORD_ONLY, load_processor
from retinad.processors.windows import restore_each, thread_count
from retinad.simulate.ao import ao_video
from retinad.simulate.oct import oct_volume

TIMED_S = 1.5
RECORDED_SHAPE = (1024, 512)
FRAMES_PER_SYNC = 16


def all_checks(config: Config) -> Iterator[tuple[str, Callable[[], str]]]:
    yield f"http {config.http.listen}", partial(_http_port, config)
    for source in config.sources:
        check = partial(_endpoint, source) if isinstance(source, ZmqSource) else partial(_watched, source.path)
        yield f"source {source.name}", check
    if config.publish:
        yield f"publish {config.publish.address}", partial(_endpoint, config.publish)
    yield f"output {config.output.path}", partial(_space, config.output.path)
    yield "recording", partial(_recording_speed, config.output.path)
    for modality, route in config.routes.items():
        yield f"route {modality}", partial(_restoring_speed, modality, route, thread_count(config.restore.threads))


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


def _restoring_speed(modality: str, route: Route, threads: int) -> str:
    if route.processor == RECORD_ONLY:
        return "record only"
    processor = load_processor(route.processor, route.settings)
    processor.warm_up()
    frames: list[Pixels] = list(oct_volume(8) if "oct" in modality else ao_video(8))
    device, size = f"{route.processor} on the {processor.device} device", "x".join(map(str, frames[0].shape))
    if processor.whole_scan:
        started = time.perf_counter()
        next(restore_each(processor, frames.__getitem__, range(4), [0]))
        return f"{device}: {time.perf_counter() - started:.1f} s for a scan of 4 frames of {size}"
    endless, started = range(10**9), time.perf_counter()
    wanted = itertools.takewhile(lambda _: time.perf_counter() - started < TIMED_S, endless)
    count = sum(1 for _ in restore_each(processor, lambda index: frames[index % 8], endless, wanted, threads))
    return f"{device}, {threads} threads: {count / (time.perf_counter() - started):.1f} frames a second of {size}"
