"""The daemon's settings. docs/config.md describes each one."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from retinad.io.readers.base import ReadOptions
from retinad.io.wire import DEFAULT_ADDRESS
from retinad.settings import Settings

BACKSLASH_ADVICE = "in double quotes a backslash starts an escape, so put a Windows path in 'single quotes'"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() in ("localhost", "lo")


def _checked_address(address: str) -> str:
    tcp = re.fullmatch(r"tcp://[^\s/]+:(\d{1,5})", address)
    if not (0 < int(tcp[1]) < 2**16 if tcp else address.startswith("ipc://")):
        raise ValueError(f"an address looks like {DEFAULT_ADDRESS}")
    return address


Address = Annotated[str, AfterValidator(_checked_address)]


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


class Restore(Settings):
    threads: int | None = Field(None, ge=1, le=1024)


class Endpoint(Settings):
    """One end of a ZeroMQ link, and who may be at the other."""

    bind: Address | None = None
    connect: Address | None = None
    secret_key: Path | None = None
    allowed_keys: tuple[Path, ...] = ()
    allow_unencrypted: bool = False

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if (self.bind is None) == (self.connect is None):
            raise ValueError("it needs either bind or connect")
        if bool(self.secret_key) != bool(self.allowed_keys):
            raise ValueError("CURVE needs both secret_key and allowed_keys; `retinad keys` makes them")
        local = not self.bind or self.bind.startswith("ipc://") or is_loopback(self.bind[6:].rpartition(":")[0])
        if not (local or self.secret_key or self.allow_unencrypted):
            raise ValueError(
                f"{self.bind} is open to other machines, so set secret_key and allowed_keys (see `retinad keys`),"
                " or allow_unencrypted = true for a peer that cannot do CURVE"
            )
        return self

    @property
    def address(self) -> str:
        return self.bind or self.connect or ""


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


@dataclass(frozen=True)
class Route:
    processor: str
    settings: dict[str, Any] = field(default_factory=dict)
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
    return (base / Path(typed.replace("\\", "/")).expanduser()).absolute()
