"""Publish restored frames for the rig's own display, in the wire format. A slow subscriber misses frames."""

import threading
from typing import Any

import zmq

from retinad.arrays import Pixels
from retinad.frames.geometry import Geometry
from retinad.transport import sockets, wire
from retinad.transport.endpoint import Endpoint

FRAMES_PER_SUBSCRIBER = 16


class RestoredFeed:
    def __init__(self, endpoint: Endpoint) -> None:
        self._socket = sockets.new_socket(zmq.PUB, endpoint, {zmq.SNDHWM: FRAMES_PER_SUBSCRIBER, zmq.MAXMSGSIZE: 4096})
        sockets.attach(self._socket, endpoint)
        self._lock = threading.Lock()

    def send(self, image: Pixels, geometry: Geometry, header: dict[str, Any]) -> None:
        spacing_um = geometry.spacing_um if any(geometry.spacing_um) else None
        described = {"axes": "cyx"[-image.ndim :], "spacing_um": spacing_um, "interval_s": geometry.interval_s}
        described |= {key: value for key, value in geometry.attributes.items() if value not in ((), 1)}
        parts = wire.encode(image, header | described)
        with self._lock:
            self._socket.send_multipart(parts, copy=False)
