"""The settings of one end of a ZeroMQ link."""

import ipaddress
import re
import sys
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from retinad.errors import NO_IPC
from retinad.settings import Settings
from retinad.transport.wire import DEFAULT_ADDRESS


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() in ("localhost", "lo")


def _checked_address(address: str) -> str:
    if address.startswith("ipc://") and sys.platform == "win32":
        raise ValueError(NO_IPC)
    tcp = re.fullmatch(r"tcp://[^\s/]+:(\d{1,5})", address)
    if not (0 < int(tcp[1]) < 2**16 if tcp else address.startswith("ipc://")):
        raise ValueError(f"an address looks like {DEFAULT_ADDRESS}")
    return address


Address = Annotated[str, AfterValidator(_checked_address)]


class Endpoint(Settings):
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
