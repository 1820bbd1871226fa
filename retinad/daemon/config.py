"""The daemon's settings. docs/config.md describes each one."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StringConstraints, field_validator

from retinad.formats.options import ReadOptions
from retinad.settings import Settings, with_home
from retinad.store.attributes import Step
from retinad.transport.endpoint import Endpoint

BACKSLASH_ADVICE = "in double quotes a backslash starts an escape, so put a Windows path in 'single quotes'"


class Output(Settings):
    path: Path = Path("scans")


class Http(Settings):
    listen: str = "127.0.0.1:9410"
    token: str | None = Field(None, min_length=16)

    @field_validator("listen")
    @classmethod
    def _has_host_and_port(cls, listen: str) -> str:
        if not re.fullmatch(r"[^\s/]+:\d{1,5}", listen) or int(listen.rpartition(":")[2]) >= 2**16:
            raise ValueError("it must be a host and a port, such as 127.0.0.1:9410")
        return listen

    @property
    def host(self) -> str:
        return self.listen.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])

    @property
    def url(self) -> str:
        """One that a browser on this machine can open."""
        host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(self.host) or self.listen.rpartition(":")[0]
        return f"http://{host}:{self.port}/"


class Restore(Settings):
    threads: int | None = Field(None, ge=1, le=1024)


class Source(Settings):
    name: str = ""  # labels the metrics; by default the address or path
    modality: Annotated[str, StringConstraints(to_lower=True, min_length=1)] = "oct"
    idle_s: float = Field(5.0, gt=0)
    depth_axis: Literal["rows", "columns"] = "rows"


class ZmqSource(Source, Endpoint):
    type: Literal["zmq"] = "zmq"
    socket: Literal["router", "sub", "pull"] = "router"
    topic: str = ""  # the prefix that a `sub` source subscribes to


class WatchSource(Source, ReadOptions):
    type: Literal["watch"] = "watch"
    path: Path

    @field_validator("series")
    @classmethod
    def _takes_every_series(cls, series: object) -> None:
        raise ValueError("a watched folder records every series")


@dataclass(frozen=True)
class Route:
    steps: tuple[Step, ...] = ()  # none if it only records
    timeout_s: float | None = None  # replaces each processor's own
    where: str = "the default route"  # starts a message about its settings


@dataclass(frozen=True)
class Config:
    output: Output
    http: Http
    restore: Restore
    publish: Endpoint | None
    sources: list[ZmqSource | WatchSource]
    routes: dict[str, Route]


def resolve(typed: str, base: Path) -> Path:
    """A path as people type it, made absolute."""
    if re.search(r"[\x00-\x1f]", typed):
        raise ValueError(BACKSLASH_ADVICE)
    if os.name != "nt" and re.match(r"[A-Za-z]:[\\/]|\\\\", typed):
        raise ValueError(f"{typed} is a Windows path, and this machine does not run Windows")
    if not typed.strip():
        raise ValueError("the path is empty")
    return (base / with_home(typed.replace("\\", "/"))).absolute()
