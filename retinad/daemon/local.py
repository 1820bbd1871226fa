"""A daemon in a process of its own, on free local ports: for the demo, the checks and the benchmarks."""

import http.client
import random
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

from retinad.errors import RetinadError

PORTS = range(11_000, 32_000)  # under those that a system gives to clients, which could take one during a restart
START_PATIENCE_S = 300.0
CONFIG_START = "[http]  # retinad wrote this file, and may replace it\n"


def free_ports(count: int) -> list[int]:
    return list(islice(filter(_is_free, random.SystemRandom().sample(PORTS, 1000)), count))


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


class LocalDaemon:
    """Runs in `folder`, with a router source at `address`. `more_config` follows that source's lines."""

    def __init__(self, folder: Path, more_config: str = "") -> None:
        self.folder, self.output, self.log = folder, folder / "scans", folder / "retinad.log"
        self.http_port, source_port = free_ports(2)
        self.address = f"tcp://127.0.0.1:{source_port}"
        self.command = [sys.executable, "-m", "retinad"]
        self.configure(more_config)

    def configure(self, more_config: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        start = f'{CONFIG_START}listen = "127.0.0.1:{self.http_port}"\n\n[[source]]\nbind = "{self.address}"\n'
        (self.folder / "config.toml").write_text(start + more_config, encoding="utf-8")

    def start(self, wait_for_routes: bool = True) -> Self:
        with self.log.open("ab") as log:
            command = [*self.command, "run", "--config", str(self.folder / "config.toml")]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            self.wait_for(lambda: self.get("/healthz")[1] not in ("", "starting\n"), "a start", START_PATIENCE_S)
            if wait_for_routes:
                self.wait_for(self._are_routes_loaded, "loaded routes", START_PATIENCE_S)
        except BaseException:
            self.stop()
            raise
        return self

    def _are_routes_loaded(self) -> bool:
        """Or have failed to load, which the health then says."""
        lines = [line for line in self.get("/metrics")[1].splitlines() if line.startswith("retinad_route_up{")]
        return (all(line.endswith(" 1.0") for line in lines) and self.process.poll() is None) or "route " in self.get(
            "/healthz"
        )[1]

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def get(self, path: str, headers: dict[str, str] | None = None) -> tuple[int, str]:
        """The status and text of a page; 0 if nothing answers."""
        connection = http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=30)
        try:
            connection.request("GET", path, headers=headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")
        except OSError:
            return 0, ""
        finally:
            connection.close()

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of `retinad_<name>` over the series that have these labels."""
        lines = (line for line in self.get("/metrics")[1].splitlines() if line.startswith(f"retinad_{name}"))
        return sum(
            sample.value
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name == f"retinad_{name}" and labels.items() <= sample.labels.items()
        )

    def wait_for(self, condition: Callable[[], object], what: str = "a condition", timeout: float = 60.0) -> None:
        deadline = time.monotonic() + timeout
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise RetinadError(f"the daemon did not get to {what}; {self.log} ends with: {last_words}")
            time.sleep(0.05)
