import re
from pathlib import Path
from typing import Annotated

import typer

from retinad.errors import UsageError


def keys(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="One for each machine, such as: retinad rig")],
    folder: Annotated[Path, typer.Option(help="Where to put the key files.")] = Path("keys"),
) -> None:
    """Make CURVE keys for a rig on another machine.

    Each machine keeps its NAME.key_secret, and hands its NAME.key to the other. In the daemon's [[source]], set
    secret_key = "keys/retinad.key_secret" and allowed_keys = ["keys/rig.key"].
    """
    from retinad.transport.curve import make_keys

    for name in names:
        if not re.fullmatch(r"[\w-]+", name):
            raise UsageError(f"a key's name is made of letters, digits, - and _, unlike {name!r}")
        public, secret = make_keys(folder, name)
        print(f"{public} is the one to hand out; keep {secret} on its own machine")
