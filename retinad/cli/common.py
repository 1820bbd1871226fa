"""Options and output that several commands share."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from retinad.errors import UsageError

if TYPE_CHECKING:
    from retinad.io.readers import ReadOptions

Item = TypeVar("Item")

PROCESSORS = "mwnnm or oct-cnn for OCT, ao-cnn for AO; or oct-sparse, sparse-code, fundus-sr, blind-deconv, none."
ConfigFile = Annotated[
    Path | None, typer.Option("--config", "-c", help="The config file. [default: config.toml, if there is one]")
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of the processor; may be repeated.")
]
ReadAssignments = Annotated[
    list[str] | None,
    typer.Option(
        "--read",
        metavar="KEY=VALUE",
        help="What a file cannot say: axes=yxz; for .raw, shape=512x1024, dtype=uint16 and offset=0;"
        " for .mat, variable=NAME. May be repeated.",
    ),
]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Frames to restore at once. [default: the cores, up to 12; 6 with a GPU]")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
ScanPaths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[SCAN]...", help="Scans, or folders of scans. [default: the config's output folder]"),
]


def settings_from(assignments: list[str] | None) -> dict[str, Any]:
    """Read key=value pairs. A value is JSON, or a list such as 2,2 or (2, 2), or else text."""
    settings = {}
    for assignment in assignments or []:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"{assignment!r} is not of the form key=value")
        try:
            settings[key.strip()] = json.loads(f"[{text.strip('()[] ')}]" if "," in text else text)
        except ValueError:
            is_model_file = key.strip() == "model" and text.lower().endswith(".onnx")  # recipes outlive this folder
            settings[key.strip()] = str(Path(text).expanduser().absolute()) if is_model_file else text.strip()
    return settings


def read_options(assignments: list[str] | None) -> "ReadOptions":
    from retinad.io.readers import ReadOptions
    from retinad.settings import parse

    return parse(ReadOptions, settings_from(assignments), "--read")


def scan_folders(paths: list[Path] | None, config: Path | None) -> list[Path]:
    from retinad.daemon.config_file import load_config
    from retinad.io.scan import find_scans

    return find_scans(paths or [load_config(config).output.path])


def with_progress(items: Iterable[Item], total: int, doing: str) -> Iterable[Item]:
    from rich.console import Console
    from rich.progress import track

    return track(items, doing, total, console=Console(file=sys.stderr))


def printable(text: str) -> str:
    """Users' text, with no control character left that a terminal would act on."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
