"""Options and output that several commands share."""

import json
import re
import signal
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from retinad.errors import InputError, RetinadError, UsageError, cause_of

if TYPE_CHECKING:
    from retinad.formats.options import ReadOptions
    from retinad.store.attributes import Step

Item = TypeVar("Item")


class Dtype(StrEnum):
    INPUT = "input"
    FLOAT32 = "float32"


Processors = Annotated[
    list[str] | None,
    typer.Option(
        "--processor",
        "-p",
        help="mwnnm or oct-cnn for OCT, ao-average, ao-cnn and cones for AO;"
        " oct-sparse, sparse-code, fundus-sr, blind-deconv or none;"
        " or your own, as module:function. Repeat it for a chain.",
    ),
]
RouteName = Annotated[str | None, typer.Option("--route", help="Take the steps of this route of the config.")]
Where = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only scans with this label; may be repeated.")
]
Modality = Annotated[str | None, typer.Option(help="Only scans of this modality, such as oct or ao.")]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", "-c", help="The config file. [default: config.toml, if there is one]")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="A setting of the processor, or in a chain STEP.KEY=VALUE; may be repeated."
    ),
]
ReadAssignments = Annotated[
    list[str] | None,
    typer.Option(
        "--read",
        metavar="KEY=VALUE",
        help="What a file cannot say: axes=yxz, repeats=4, channels=confocal,split or pattern=REGEX;"
        " for .raw and .img, shape=512x1024, dtype=uint16 and offset=0;"
        " for .mat, variable=NAME. May be repeated.",
    ),
]
SeriesChoice = Annotated[
    str | None,
    typer.Option("--series", metavar="NUMBER", help="Of an input with several series, the one to take; or its name."),
]
DtypeChoice = Annotated[
    Dtype | None, typer.Option("--dtype", help="input is that of the raw frames; values are rounded and clipped to it.")
]
Eye = Annotated[str | None, typer.Option(metavar="OD|OS", help="For DICOM, which names it. [default: the label eye]")]
Tags = Annotated[
    list[str] | None,
    typer.Option(
        "--tag", metavar="KEYWORD=VALUE", help="For DICOM: an attribute, such as PatientID=S01; may be repeated."
    ),
]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Frames to restore at once. [default: the cores, up to 12; 6 with a GPU]")
]
ImageName = Annotated[
    str | None,
    typer.Option("--image", help="Of a scan: raw, or a result such as mwnnm-2. [default: its result, or else raw]"),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
ScanPaths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[SCAN]...", help="Scans, or folders of scans. [default: the config's output folder]"),
]


def pairs_from(assignments: list[str] | None) -> list[tuple[str, str]]:
    for assignment in assignments or []:
        if "=" not in assignment:
            raise UsageError(f"{assignment!r} is not of the form key=value")
    return [(key.strip(), text.strip()) for key, _, text in (each.partition("=") for each in assignments or [])]


def settings_from(assignments: list[str] | None) -> dict[str, Any]:
    """Read key=value pairs. A value is JSON, or a list such as 2,2 or (2, 2), or else text.

    A file's path is made absolute, because a recipe outlives the current folder.
    """
    from retinad.processors.registry import FILE_SETTINGS
    from retinad.settings import with_home

    settings: dict[str, Any] = {}
    for key, text in pairs_from(assignments):
        own_key = key.rpartition(".")[2]
        try:
            settings[key] = json.loads(f"[{text.strip('()[] ')}]" if "," in text else text)
        except ValueError:
            settings[key] = [name.strip() for name in text.split(",")] if own_key == "channels" else text
        if own_key == "name":
            settings[key] = text
        elif (own_key == "model" and text.lower().endswith(".onnx")) or (
            own_key in FILE_SETTINGS and Path(text).exists()
        ):
            settings[key] = str(with_home(text).absolute())
    return settings


def steps_from(processors: list[str] | None, route: str | None, config: Path | None) -> list["Step"]:
    """The steps that the options name, if any."""
    from retinad.processors.registry import look_for_code_in
    from retinad.settings import unknown
    from retinad.store.attributes import Step

    look_for_code_in(Path())
    if route is None:
        return [Step(processor=name) for name in processors or []]
    from retinad.daemon.config_file import load_config

    routes = {name: each.steps for name, each in load_config(config).routes.items() if each.steps}
    if processors or route not in routes:
        raise UsageError("give either --route or --processor" if processors else unknown("route", route, routes))
    return list(routes[route])


def read_options(assignments: list[str] | None, series: str | None = None) -> "ReadOptions":
    from retinad.formats.options import ReadOptions
    from retinad.settings import parse

    return parse(ReadOptions, settings_from(assignments) | ({"series": series} if series else {}), "--read")


def tags_from(assignments: list[str] | None, eye: str | None, is_dicom: bool) -> dict[str, str]:
    if (eye or assignments) and not is_dicom:
        raise UsageError("--eye and --tag are only for DICOM")
    return dict(pairs_from(assignments)) | ({"ImageLaterality": eye} if eye else {})


def output_folder(config: Path | None) -> Path:
    from retinad.daemon.config_file import load_config

    return load_config(config).output.path


def chosen_scans(folders: list[Path], where: list[str] | None, modality: str | None) -> list[Path]:
    """A scan whose attributes cannot be read stays in, so that it is reported."""
    from retinad.frames.labels import matches
    from retinad.store.attributes import RawInfo, read_info
    from retinad.store.layout import RAW

    def is_chosen(folder: Path) -> bool:
        try:
            info = read_info(RawInfo, folder / RAW)
        except (InputError, OSError):
            return True
        return matches(info.labels, wanted) and (modality or info.modality).lower() == info.modality

    wanted = pairs_from(where)
    return list(filter(is_chosen, folders)) if wanted or modality else folders


def with_progress(items: Iterable[Item], total: int, doing: str) -> Iterable[Item]:
    from rich.console import Console
    from rich.progress import track

    return track(items, doing, total, console=Console(file=sys.stderr))


def clean_up_when_terminated() -> None:
    """Let SIGTERM unwind the command as Ctrl-C does, so that its draft is removed."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def output_in(folder: Path, name: str, ending: str, used: set[str]) -> Path:
    """A file of its own for one of many outputs, also where names differ only in case. `used` gains it."""
    stem = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name).lstrip(". ")[:150] or "scan"
    stems = (f"{stem}-{number}" if number > 1 else stem for number in range(1, len(used) + 2))
    stem = next(each for each in stems if each.casefold() not in used)
    used.add(stem.casefold())
    return folder / f"{stem}{ending}"


class Failures:
    """Among many inputs, one that fails is reported and the others are still done."""

    def __init__(self) -> None:
        self.count = 0

    def report(self, error: Exception, name: str = "") -> None:
        self.count += 1
        print(printable(f"retinad: {name}{': ' * bool(name)}{cause_of(error)}"), file=sys.stderr)

    def raise_any(self) -> None:
        if self.count:
            raise RetinadError(f"{self.count} of the inputs failed")


def printable(text: str) -> str:
    """Users' text, with no control character left that a terminal would act on."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
