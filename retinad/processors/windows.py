"""Slide a processor's window along a scan, channel by channel and on several cores."""

import os
from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from retinad import limits
from retinad.arrays import Image, Pixels, native
from retinad.errors import InputError, UsageError
from retinad.processors.base import Processor

Channels = list[Any]  # one prepared plane for each channel of a frame
MOST_DEFAULT_THREADS = {"cpu": 12, "cuda": 6}  # more would only hold memory and wait for the GIL


def thread_count(threads: int | None, device: str = "cpu") -> int:
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, MOST_DEFAULT_THREADS[device])
    if threads < 1:
        raise UsageError(f"threads must be at least 1, not {threads}")
    return threads


def window_of(index: int, neighbours: int, present: Container[int]) -> list[int | None]:
    return [other if other in present else None for other in range(index - neighbours, index + neighbours + 1)]


def outputs_of(processor: Processor[Any], present: Collection[int]) -> Collection[int]:
    return range(min(len(present), 1)) if processor.whole_scan else present


def check_whole_scan(frames: int) -> None:
    if frames > limits.WHOLE_SCAN_FRAMES:
        raise InputError(f"{frames} frames are past the limit of {limits.WHOLE_SCAN_FRAMES} that make one image")


def prepare_frame(processor: Processor[Any], frame: Pixels) -> Channels:
    if processor.whole_scan:
        return [processor.prepare(native(frame))]
    return [processor.prepare(plane) for plane in native(frame).reshape(-1, *frame.shape[-2:])]


def restore_window(processor: Processor[Any], window: Sequence[Channels | None]) -> Image:
    planes = [
        processor.restore([None if frame is None else frame[channel] for frame in window])
        for channel in range(max(len(frame or ()) for frame in window))
    ]
    return planes[0] if len(planes) == 1 else np.stack(planes)


def restore_each(
    processor: Processor[Any],
    read: Callable[[int], Pixels],
    present: Collection[int],
    wanted: Iterable[int],
    threads: int | None = None,
    keep: Callable[[int, Image], None] = lambda index, image: None,
) -> Iterator[tuple[int, Image]]:
    """Yield the `wanted` frames restored, in rising order. Frames are read in order, once, on the caller's thread.

    `keep` gets each result first, on the thread that made it.
    """
    threads = thread_count(threads, processor.device)
    if processor.whole_scan:
        check_whole_scan(len(present))
        if any(True for _ in wanted):
            image = restore_window(processor, [prepare_frame(processor, read(index)) for index in present])
            keep(0, image)
            yield 0, image
        return
    prepared: dict[int, Future[Channels]] = {}
    running: deque[tuple[int, Future[Image]]] = deque()

    def restore(index: int, window: list[Future[Channels] | None]) -> Image:
        image = restore_window(processor, [frame.result() if frame else None for frame in window])
        keep(index, image)
        return image

    def submit(index: int, window: list[Future[Channels] | None]) -> None:
        running.append((index, pool.submit(restore, index, window)))

    # A window is submitted a few steps after its frames, so that no thread waits for another's preparation.
    queued: deque[tuple[int, list[Future[Channels] | None]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for index in wanted:
            window = window_of(index, processor.neighbours, present)
            prepared = {
                other: prepared.get(other) or pool.submit(prepare_frame, processor, read(other))
                for other in window
                if other is not None
            }
            queued.append((index, [None if other is None else prepared[other] for other in window]))
            if len(queued) >= threads:
                submit(*queued.popleft())
            if len(running) > threads + 1:
                done, future = running.popleft()
                yield done, future.result()
        while queued:
            submit(*queued.popleft())
        for done, future in running:
            yield done, future.result()
    finally:
        pool.shutdown(cancel_futures=True)
