"""The sender for a rig's Python code."""

import atexit
import logging
import os
import threading
import time as clock
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import zmq
from numpy.typing import ArrayLike

from retinad.errors import DeliveryError, UsageError
from retinad.frames import limits
from retinad.transport import curve, wire
from retinad.transport.header import READERS
from retinad.transport.outbox import Letter, Outbox, key_of

log = logging.getLogger("retinad")

DEFAULT_SCAN = "scan"
LONGEST_PAUSE_S = 120.0  # after this, another subject may be in the chair


@dataclass
class _Progress:
    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    next_index: int = 0
    described: dict[str, Any] = field(default_factory=dict)  # what all its frames have in common
    sent_at: float = 0.0
    count: int | None = None
    ended: bool = False


def _checked(fields: dict[str, Any], pixels: bytes) -> wire.Message:
    """The message as the daemon will read it."""
    return wire.decode(wire.split([wire.encode_header(fields)])[1], pixels)


def _next_progress(progress: _Progress | None, stated: dict[str, Any], index: int | None) -> _Progress:
    """That of the scan which a frame belongs to."""
    if progress is None:
        return _Progress()
    differs = any(
        progress.described.get(key, 1 if key == "repeats" else None) != value for key, value in stated.items()
    )
    if index is None:
        has_paused = abs(clock.time() - progress.sent_at) >= LONGEST_PAUSE_S
        return _Progress() if progress.ended or differs or has_paused else progress
    # The id may be in use again; the daemon tells by the labels and the pixels.
    return _Progress(progress.run) if differs or (index == 0 and progress.ended) else progress


class Publisher:
    """Sends frames to a `router` source, and keeps each one until the daemon has it on disk.

    `send` copies the frame and returns; a thread delivers it, and sends it again after a restart of the daemon
    or a full disk. Leave the `with` block, or call `close`, to wait for the last acknowledgement.

    Parameters
    ----------
    address
        Where the daemon's source is. With `bind`, where this sender listens for a source that connects.
    buffer_mb
        The most memory that unacknowledged frames may take. When it is full, `send` logs a warning and waits.
    timeout
        Seconds without any acknowledgement after which a wait ends in DeliveryError. None waits for ever.
    block
        False makes `send` raise DeliveryError at once on a full buffer.
    server_key, secret_key
        For CURVE: the daemon's .key file, and this sender's .key_secret file.
    """

    def __init__(
        self,
        address: str = wire.DEFAULT_ADDRESS,
        *,
        buffer_mb: float = 256,
        timeout: float | None = 60.0,
        block: bool = True,
        bind: bool = False,
        server_key: str | os.PathLike[str] | None = None,
        secret_key: str | os.PathLike[str] | None = None,
    ) -> None:
        options: dict[int, bytes] = {}
        if server_key and secret_key:
            public, secret = curve.key_pair(secret_key)
            options = {
                zmq.CURVE_SERVERKEY: curve.public_key(server_key),
                zmq.CURVE_PUBLICKEY: public,
                zmq.CURVE_SECRETKEY: secret,
            }
        elif server_key or secret_key:
            raise UsageError("CURVE needs both the server's key and this sender's secret key")
        self.address = address
        self._buffer_bytes = buffer_mb * limits.MIB
        self._timeout, self._block = timeout, block
        self._scans: dict[str, dict[str | None, _Progress]] = {}  # by id, then by modality
        self._latest = DEFAULT_SCAN
        self._sending = threading.Lock()
        self._warned = self._closed = False
        self._outbox = Outbox(address, bind, options)
        atexit.register(self.close)

    @property
    def pending(self) -> int:
        """How many messages are not yet acknowledged."""
        return self._outbox.held

    def send(
        self,
        frame: ArrayLike,
        scan: str = DEFAULT_SCAN,
        index: int | None = None,
        *,
        count: int | None = None,
        modality: str | None = None,
        axes: str | None = None,
        spacing_um: Sequence[float | None] | None = None,
        interval_s: float | None = None,
        labels: Mapping[str, str | float] | None = None,
        channels: Sequence[str] | None = None,
        repeats: int | None = None,
        frames_per_volume: int | None = None,
        inverted_from: int | None = None,
        time: Any = None,
        meta: Any = None,
    ) -> None:
        """Queue a frame, or a stack of frames. The keywords are those of the wire format.

        Without `index`, frames are numbered from 0, and a new scan starts after `end`, after `count` frames, after a
        pause of 2 minutes, or when the shape, the dtype or the labels change. `labels`, `channels`, `repeats` and
        `frames_per_volume` hold for the rest of a scan. A frame that the daemon would refuse raises InputError here.
        """
        array, scan = np.asarray(frame), str(scan)
        fields: dict[str, Any] = {
            "dtype": array.dtype.str,
            "shape": array.shape,
            "axes": axes,
            "count": count,
            "scan": scan,
        }
        fields |= {"spacing_um": spacing_um, "interval_s": interval_s, "time": time, "meta": meta}
        fields |= {"labels": labels and dict(labels), "channels": channels, "inverted_from": inverted_from}
        pixels = array.tobytes()
        message = _checked(
            fields | {"index": index, "repeats": repeats, "frames_per_volume": frames_per_volume}, pixels
        )
        stated = message.stated
        with self._sending:
            modalities = self._scans.get(scan, {})
            if modality is None and len(still_open := [name for name in modalities if not modalities[name].ended]) == 1:
                (modality,) = still_open
            progress = _next_progress(modalities.get(modality), stated, index)
            first = progress.next_index if index is None else index
            described = progress.described | stated
            lasting = {key: value for key, value in described.items() if key in READERS}
            self._post(fields | lasting | {"run": progress.run, "index": first, "modality": modality}, pixels)
            assert message.frames is not None
            progress.next_index = max(progress.next_index, int(first) + len(message.frames))
            progress.described, progress.count, progress.sent_at = described, count or progress.count, clock.time()
            progress.ended |= progress.next_index == progress.count
            self._scans[scan], self._latest = modalities | {modality: progress}, scan

    def end(self, scan: str | None = None, count: int | None = None) -> None:
        """End a scan, by default the one last sent to. `count` says how many frames it should have had."""
        with self._sending:
            scan = self._latest if scan is None else str(scan)
            if scan not in self._scans:
                raise UsageError(f"no frame was sent for scan {scan!r}")
            every = list(self._scans[scan].values())
            for progress in [each for each in every if not each.ended] or every:
                total = count or progress.count or progress.next_index
                self._post({"run": progress.run, "scan": scan, "end": True, "count": total})
                progress.ended = True

    def flush(self) -> None:
        """Wait until the daemon has every frame on disk. Raises DeliveryError if it refused any, or stays silent."""
        self._wait_until(lambda: not self._outbox.held)
        with self._outbox.changed:
            refusals, self._outbox.refusals = self._outbox.refusals, []
        if refusals:
            raise DeliveryError(f"retinad refused {len(refusals)} of the messages, first {refusals[0]}")

    def close(self, wait: bool = True) -> None:
        """Flush, then let go of the connection. With `wait=False`, unacknowledged frames are dropped."""
        if self._closed:
            return
        self._closed = True
        atexit.unregister(self.close)
        try:
            if wait:
                self.flush()
        finally:
            self._outbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(wait=not isinstance(error, DeliveryError) or not self._block)

    def _post(self, fields: dict[str, Any], pixels: bytes = b"") -> None:
        if self._closed:
            raise UsageError("this Publisher is closed")
        header = wire.encode_header(fields)
        fields = wire.split([header])[1]
        wire.decode(fields, pixels)
        letter = Letter(key_of(fields), [header, pixels] if pixels else [header])

        def has_room() -> bool:
            return not self._outbox.held or self._outbox.held_bytes + letter.size <= self._buffer_bytes

        if self._outbox.held_bytes < self._buffer_bytes / 2:
            self._warned = False
        if pixels and not has_room():
            if not self._block:
                raise DeliveryError(f"the buffer is full, so this frame was not taken: {self._state()}")
            if not self._warned:
                self._warned = True
                log.warning("the buffer is full, so send() waits: %s", self._state())
            self._wait_until(has_room)
        self._outbox.put(letter)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        with self._outbox.changed:
            while not condition():
                held = self._outbox.held
                if not self._outbox.changed.wait_for(lambda held=held: self._outbox.held < held, self._timeout):  # type: ignore[misc]
                    raise DeliveryError(f"nothing was acknowledged for {self._timeout:g} s: {self._state()}")

    def _state(self) -> str:
        cause = f", which says: {self._outbox.last_problem}" if self._outbox.last_problem else ""
        return f"{self.pending} messages wait for retinad at {self.address}{cause}"
