"""Serve /metrics and /healthz to anyone who can connect, and patient images only to the page that may see them."""

import errno
import json
import logging
import os
import secrets
import shutil
import socket
import socketserver
import sys
import threading
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlsplit

from prometheus_client import generate_latest
from pydantic import BaseModel, Field, ValidationError

from retinad.daemon.config import Config
from retinad.daemon.monitoring.activity import Activity
from retinad.daemon.monitoring.health import Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.daemon.monitoring.status import status
from retinad.daemon.monitoring.updates import Known, Updates, View, scan_folder
from retinad.errors import PORT_IN_USE, InputError, RetinadError, cause_of
from retinad.settings import first_problem
from retinad.store.scan import Scan
from retinad.transport.endpoint import is_loopback

log = logging.getLogger("retinad")

KINDS = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
PAGE_FILES = {f"/{file.name}": file for file in files(__package__).joinpath("page").iterdir()}
LONGEST_TOKEN = 4096
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Search(BaseModel):
    q: str = ""
    most: int = Field(100, ge=1, le=100_000)


class WebServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # on Windows this would let two daemons share the port
    request_queue_size = 64

    def __init__(self, config: Config, metrics: Metrics, health: Health, activity: Activity) -> None:
        self.config, self.metrics, self.health, self.activity = config, metrics, health, activity
        self.status = partial(status, config, metrics, health, activity)
        self.updates = Updates(config.output.path, activity, self.status)
        http = config.http
        made_up = None if http.token or is_loopback(http.host) else secrets.token_urlsafe(24)
        self.token = http.token or made_up
        self.url = http.url + (f"?token={made_up}" if made_up else "")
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
        if not isinstance(sys.exception(), ConnectionError | TimeoutError):  # a browser that hangs up is no news
            log.exception("the web server failed on a request")


class Handler(BaseHTTPRequestHandler):
    server: WebServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 30

    def do_GET(self) -> None:
        url, server = urlsplit(self.path), self.server
        if url.path == "/metrics":
            self._send(HTTPStatus.OK, generate_latest(server.metrics.registry), "text/plain; version=0.0.4")
        elif url.path == "/healthz":
            self._say(HTTPStatus.OK if server.health.ok else HTTPStatus.SERVICE_UNAVAILABLE, server.health.summary())
        elif not server.token and not self._is_addressed_locally():
            self._say(HTTPStatus.FORBIDDEN, "open this page as localhost or 127.0.0.1")
        elif url.path == "/":  # without the token, the page asks for it
            pasted = url.query.partition("token=")[2].partition("&")[0]  # in which + may be itself or a space
            is_allowed = self._has_token(unquote(pasted), unquote_plus(pasted))
            self._send_page("/index.html", HTTPStatus.OK if is_allowed else HTTPStatus.UNAUTHORIZED, is_allowed)
        elif url.path in PAGE_FILES:
            self._send_page(url.path, HTTPStatus.OK, False)
        elif not self._has_token():
            self._say(HTTPStatus.UNAUTHORIZED, "this needs the token, which is in the config or the daemon's log")
        else:
            try:
                self._serve(url.path, dict(parse_qsl(url.query)))
            except ValidationError as error:
                self._say(HTTPStatus.BAD_REQUEST, f"in the address, {first_problem(error)}")
            except (InputError, FileNotFoundError) as error:
                self._say(HTTPStatus.NOT_FOUND, cause_of(error))
            except (ConnectionError, TimeoutError):
                raise
            except Exception:
                log.exception("the live page's request for %r failed", url.path)
                self._say(HTTPStatus.INTERNAL_SERVER_ERROR, "retinad failed on this request; its log says why")

    def do_POST(self) -> None:
        """The token form, which sets the cookie."""
        length = self.headers.get("Content-Length", "")
        typed = self.rfile.read(min(int(length), LONGEST_TOKEN)).decode(errors="replace") if length.isdecimal() else ""
        self.close_connection = True
        if self.path == "/api/token" and self._is_token(typed, typed.strip()):
            self._send(HTTPStatus.OK, b"", "text/plain", self._cookie_header())
        else:
            self._say(HTTPStatus.UNAUTHORIZED, "that is not the token")

    def _is_addressed_locally(self) -> bool:
        """A web site whose name has been pointed at 127.0.0.1 still sends its own name."""
        host = self.headers.get("Host", "")
        return is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0])

    @property
    def _cookie(self) -> str:
        return f"retinad_{self.server.config.http.port}="

    def _cookie_header(self) -> dict[str, str]:
        token = self.server.token
        return (
            {"Set-Cookie": f"{self._cookie}{quote(token, safe='')}; HttpOnly; SameSite=Strict; Path=/"} if token else {}
        )

    def _is_token(self, *offered: str) -> bool:
        token = (self.server.token or "").encode()
        return bool(token) and any(secrets.compare_digest(each.encode(errors="replace"), token) for each in offered)

    def _has_token(self, *in_address: str) -> bool:
        cookies = (part.strip() for part in self.headers.get("Cookie", "").split(";"))
        offered = [unquote(part.removeprefix(self._cookie)) for part in cookies if part.startswith(self._cookie)]
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        return not self.server.token or self._is_token(*offered, *in_address, bearer)

    def _send_page(self, path: str, status: HTTPStatus, with_cookie: bool) -> None:
        kind = KINDS[path.rpartition(".")[2]]
        self._send(status, PAGE_FILES[path].read_bytes(), kind, self._cookie_header() if with_cookie else {})

    def _serve(self, path: str, query: dict[str, str]) -> None:
        server = self.server
        match path:
            case "/api/status":
                self._send_json(server.status())
            case "/api/scans":
                search = Search.model_validate(query)
                self._send_json(server.activity.index.search(search.q, search.most))
            case "/api/update":
                known = Known.model_validate_json(query.get("known", "{}"))
                self._send(
                    HTTPStatus.OK, server.updates.answer(View.model_validate(query), known), "application/octet-stream"
                )
            case "/api/table":
                self._send_table(query.get("scan", "."), query.get("result", ""), query.get("table", ""))
            case _:
                self._say(HTTPStatus.NOT_FOUND, "there is no such page")

    def _send_table(self, scan: str, result: str, table: str) -> None:
        results = Scan(scan_folder(self.server.config.output.path, scan)).results
        if result not in results or table not in results[result].tables:
            raise InputError("there is no such table")
        with results[result].tables.checked_path(table).open("rb") as file:
            size = {"Content-Length": str(os.fstat(file.fileno()).st_size), "Content-Disposition": "attachment"}
            self._send(HTTPStatus.OK, b"", "text/csv", size)
            shutil.copyfileobj(file, self.wfile)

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
