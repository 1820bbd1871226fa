"""Open a ZeroMQ socket as an endpoint's settings say, with a gate that checks and numbers its connections."""

import logging
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress

import zmq
from zmq.utils import z85

from retinad.errors import PORT_IN_USE, RetinadError
from retinad.transport import curve
from retinad.transport.endpoint import Endpoint

log = logging.getLogger("retinad")

Socket = zmq.Socket[bytes]


def new_socket(kind: int, endpoint: Endpoint, options: Mapping[int, int | bytes]) -> Socket:
    """A socket in a context of its own. `attach` it, and in the end give it to `close_socket`."""
    allowed = {curve.public_key(path) for path in endpoint.allowed_keys}
    keys = curve.key_pair(endpoint.secret_key) if endpoint.secret_key else None
    context = zmq.Context()
    gate = context.socket(zmq.REP)
    gate.bind("inproc://zeromq.zap.01")
    threading.Thread(target=_keep_gate, args=(gate, allowed), name="gate", daemon=True).start()
    socket = context.socket(kind)
    socket.zap_domain = b"retinad"
    socket.ipv6 = "[" in endpoint.address
    socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 30
    socket.linger = 0
    for option, value in options.items():
        socket.set(option, value)
    if keys:
        socket.curve_publickey, socket.curve_secretkey = keys
        socket.curve_server = True
    return socket


def attach(socket: Socket, endpoint: Endpoint) -> None:
    try:
        if endpoint.bind:
            socket.bind(endpoint.bind.replace("//localhost:", "//127.0.0.1:"))
        else:
            socket.connect(endpoint.address)
    except zmq.ZMQError as error:
        cause = PORT_IN_USE if error.errno == zmq.EADDRINUSE else error.strerror
        raise RetinadError(
            f"cannot {'listen on' if endpoint.bind else 'connect to'} {endpoint.address}: {cause}"
        ) from None


def close_socket(socket: Socket, linger_ms: int = 0) -> None:
    socket.close(linger_ms)
    socket.context.term()


def connection_of(part: zmq.Frame) -> str:
    """The name that the gate gave to the connection that a message came over."""
    try:
        return str(part.get("User-Id"))
    except zmq.ZMQError:
        return ""


def _keep_gate(gate: Socket, allowed: set[bytes]) -> None:
    """Answer ZeroMQ's authentication requests (RFC 27)."""
    turned_away: set[bytes] = set()
    with gate, suppress(zmq.ContextTerminated):
        while True:
            version, sequence, _, peer, _, mechanism, *credentials = gate.recv_multipart()
            if not allowed or (mechanism == b"CURVE" and z85.encode(credentials[0]) in allowed):
                gate.send_multipart([version, sequence, b"200", b"OK", uuid.uuid4().hex.encode(), b""])
                continue
            gate.send_multipart([version, sequence, b"400", b"unknown key", b"", b""])
            if peer not in turned_away:
                turned_away.add(peer)
                log.warning("turned away %s: its key is not in allowed_keys", peer.decode())
