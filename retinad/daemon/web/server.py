"""Serve /metrics and /healthz."""

import errno
import os
import socket
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import generate_latest

from retinad.daemon.config import Http
from retinad.daemon.health import Health
from retinad.daemon.metrics import Metrics
from retinad.errors import RetinadError, cause_of


class WebServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # on Windows this would let two daemons share the port
    request_queue_size = 64

    def __init__(self, http: Http, metrics: Metrics, health: Health) -> None:
        self.http, self.metrics, self.health = http, metrics, health
        self.address_family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
        try:
            super().__init__((http.host, http.port), Handler)
        except OSError as error:
            in_use = error.errno == errno.EADDRINUSE
            cause = "it is already in use, perhaps by another retinad" if in_use else cause_of(error)
            raise RetinadError(f"cannot listen on {http.listen}: {cause}") from None
        threading.Thread(target=self.serve_forever, args=(0.1,), name="http", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that hangs up is no news."""


class Handler(BaseHTTPRequestHandler):
    server: WebServer
    timeout = 30

    def do_GET(self) -> None:
        match urlsplit(self.path).path:
            case "/metrics":
                self._send(HTTPStatus.OK, generate_latest(self.server.metrics.registry), "text/plain; version=0.0.4")
            case "/healthz":
                health = self.server.health
                self._send(
                    HTTPStatus.OK if health.ok else HTTPStatus.SERVICE_UNAVAILABLE, f"{health.summary()}\n".encode()
                )
            case _:
                self._send(HTTPStatus.NOT_FOUND, b"not found\n")

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes would drown the log."""
