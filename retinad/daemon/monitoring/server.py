"""Serve /metrics and /healthz to anyone who can connect, and patient images only to the page that may see them."""

import errno
import json
import os
import secrets
import socket
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from prometheus_client import generate_latest

from retinad.daemon.config import Config
from retinad.daemon.monitoring import api
from retinad.daemon.monitoring.activity import Activity
from retinad.daemon.monitoring.health import Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.errors import PORT_IN_USE, RetinadError, cause_of
from retinad.transport.endpoint import is_loopback

PAGES = {"/": "text/html", "/page.css": "text/css", "/page.js": "text/javascript", "/viewer.js": "text/javascript"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class WebServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # on Windows this would let two daemons share the port
    request_queue_size = 64

    def __init__(self, config: Config, metrics: Metrics, health: Health, activity: Activity) -> None:
        self.config, self.metrics, self.health, self.activity = config, metrics, health, activity
        http = config.http
        made_up = None if http.token or is_loopback(http.host) else secrets.token_urlsafe(24)
        self.token = http.token or made_up
        self.url = f"http://{http.listen}/" + (f"?token={made_up}" if made_up else "")
        self.address_family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
        try:
            super().__init__((http.host, http.port), Handler)
        except OSError as error:
            cause = PORT_IN_USE if error.errno == errno.EADDRINUSE else cause_of(error)
            raise RetinadError(f"cannot listen on {http.listen}: {cause}") from None
        threading.Thread(target=self.serve_forever, args=(0.1,), name="http", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that hangs up is no news."""


class Handler(BaseHTTPRequestHandler):
    server: WebServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 30

    def do_GET(self) -> None:
        url, server = urlsplit(self.path), self.server
        query = dict(parse_qsl(url.query))
        if url.path == "/metrics":
            self._send(HTTPStatus.OK, generate_latest(server.metrics.registry), "text/plain; version=0.0.4")
        elif url.path == "/healthz":
            self._say(HTTPStatus.OK if server.health.ok else HTTPStatus.SERVICE_UNAVAILABLE, server.health.summary())
        elif not server.token and not self._is_addressed_locally():
            self._say(HTTPStatus.FORBIDDEN, "open this page as localhost or 127.0.0.1")
        elif server.token and not self._has_token(server.token, query.get("token", "")):
            self._say(HTTPStatus.UNAUTHORIZED, "add ?token=... to the address; it is in the config or the daemon's log")
        else:
            try:
                self._serve(url.path, query)
            except (KeyError, ValueError, OSError):
                self._say(HTTPStatus.NOT_FOUND, "not found")

    def _is_addressed_locally(self) -> bool:
        """A web site whose name has been pointed at 127.0.0.1 still sends its own name."""
        host = self.headers.get("Host", "")
        return is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0])

    @property
    def _cookie(self) -> str:
        return f"retinad_{self.server.config.http.port}="

    def _has_token(self, token: str, in_address: str) -> bool:
        cookies = (part.strip() for part in self.headers.get("Cookie", "").split(";"))
        offered = [unquote(part.removeprefix(self._cookie)) for part in cookies if part.startswith(self._cookie)]
        offered += [in_address, self.headers.get("Authorization", "").removeprefix("Bearer ")]
        return any(secrets.compare_digest(each.encode(), token.encode()) for each in offered)

    def _serve(self, path: str, query: dict[str, str]) -> None:
        server, output = self.server, self.server.config.output.path
        match path:
            case "/api/status":
                self._send_json(api.status(server.config, server.metrics, server.health, server.activity))
            case "/api/scans":
                self._send_json(api.scans(output, query.get("before")))
            case "/api/frame":
                pixels = api.frame(output, server.activity, query["scan"], query["image"], int(query["index"]))
                self._send(HTTPStatus.OK, pixels, "application/octet-stream")
            case _:
                kind, page = PAGES[path], files(__package__).joinpath(path[1:] or "page.html")
                cookie = f"{self._cookie}{quote(server.token or '')}; HttpOnly; SameSite=Strict; Path=/"
                self._send(HTTPStatus.OK, page.read_bytes(), kind, {"Set-Cookie": cookie} if server.token else {})

    def _say(self, status: HTTPStatus, text: str) -> None:
        self._send(status, f"{text}\n".encode(), "text/plain")

    def _send_json(self, value: Any) -> None:
        self._send(HTTPStatus.OK, json.dumps(value).encode(), "application/json")

    def _send(self, status: HTTPStatus, body: bytes, kind: str, more: dict[str, str] | None = None) -> None:
        self.send_response(status)
        described = {"Content-Type": f"{kind}; charset=utf-8" if "text/" in kind else kind, "Content-Length": len(body)}
        for name, value in (HEADERS | described | (more or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes would drown the log, and an address may hold the token."""
