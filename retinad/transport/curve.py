"""Key files for ZeroMQ's CURVE encryption, in ZeroMQ's own certificate format."""

import os
import sys
from pathlib import Path

import zmq.auth
from zmq.utils import z85

from retinad.errors import UsageError


def make_keys(folder: Path, name: str) -> tuple[Path, Path]:
    """Write NAME.key, to hand out, and NAME.key_secret, which only its owner can read."""
    public, secret = folder / f"{name}.key", folder / f"{name}.key_secret"
    if public.exists() or secret.exists():
        raise UsageError(f"the key {public} exists already; choose another name, or delete it first")
    folder.mkdir(parents=True, exist_ok=True)
    secret.touch(mode=0o600)
    if sys.platform == "win32":
        from retinad.windows import keep_to_owner

        keep_to_owner(secret)
    zmq.auth.create_certificates(folder, name)
    return public, secret


def _load(path: str | os.PathLike[str]) -> tuple[bytes, bytes | None]:
    try:
        public, secret = zmq.auth.load_certificate(Path(path))
        if any(len(z85.decode(key)) != 32 for key in (public, secret or public)):
            raise ValueError("a key is 40 characters")
    except (OSError, ValueError, KeyError, IndexError):
        raise UsageError(f"cannot read a key from {path}; `retinad keys` makes key files") from None
    return public, secret


def public_key(path: str | os.PathLike[str]) -> bytes:
    return _load(path)[0]


def key_pair(path: str | os.PathLike[str]) -> tuple[bytes, bytes]:
    public, secret = _load(path)
    if secret is None:
        raise UsageError(f"{path} holds no secret key; use the file that ends in .key_secret")
    return public, secret
