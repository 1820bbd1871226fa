import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinad.cli.common import ReadAssignments, SeriesChoice, pairs_from, printable, read_options, with_progress
from retinad.errors import UsageError

if TYPE_CHECKING:
    from retinad.frames.sequence import Frames
    from retinad.transport.publisher import Publisher


def send(
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[INPUT]...", help="Files or folders. Each series in them is a scan."),
    ] = None,
    to: Annotated[str, typer.Option(help="The address of the daemon's router source.")] = "tcp://127.0.0.1:5555",
    rate: Annotated[float, typer.Option(min=0, help="Frames a second; 0 is as fast as they are stored.")] = 0,
    modality: Annotated[str | None, typer.Option(help="Chooses the route: oct or ao. [default: the source's]")] = None,
    scan: Annotated[str | None, typer.Option(help="The scan's id. [default: the input's name]")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A label, such as subject=S01; may be repeated.")
    ] = None,
    simulate: Annotated[str | None, typer.Option(metavar="oct|ao", help="Send a simulated scan, not a file.")] = None,
    frames: Annotated[int, typer.Option(min=1, help="How many frames to simulate.")] = 64,
    repeat: Annotated[int, typer.Option(min=1, help="Loop the frames this many times within each scan.")] = 1,
    read: ReadAssignments = None,
    series: SeriesChoice = None,
    timeout: Annotated[float, typer.Option(min=0, help="Give up after this many seconds with no answer.")] = 20,
    server_key: Annotated[Path | None, typer.Option(help="For CURVE: the daemon's .key file.")] = None,
    secret_key: Annotated[Path | None, typer.Option(help="For CURVE: this machine's .key_secret file.")] = None,
) -> None:
    """Replay files, or a simulated rig, to a running daemon.

    It returns once every frame is on the daemon's disk. Example: retinad send volume.tif --rate 100
    """
    from retinad.store.inputs import open_inputs
    from retinad.transport.publisher import Publisher

    if bool(inputs) == bool(simulate):
        raise UsageError("give either files to send, or --simulate oct or --simulate ao")
    scans = (
        [(f"simulated-{simulate}", simulated(simulate, frames))]
        if simulate
        else open_inputs(inputs or [], read_options(read, series))
    )
    for name, stack in scans:
        started, stack = time.perf_counter(), replace(stack, labels=stack.labels | dict(pairs_from(label)))
        with Publisher(to, timeout=timeout, server_key=server_key, secret_key=secret_key) as publisher:
            sent = replay(publisher, stack, scan or name, modality or simulate, rate, repeat)
        print(printable(f"Sent {scan or name}: {sent} frames, {sent / (time.perf_counter() - started):.0f} a second"))


def simulated(modality: str, count: int) -> "Frames":
    """A scan from a simulated rig."""
    from itertools import islice

    from retinad.arrays import Pixels
    from retinad.formats.base import in_sequence
    from retinad.frames.geometry import Geometry
    from retinad.frames.sequence import Frames
    from retinad.settings import unknown
    from retinad.simulate.ao import ao_video
    from retinad.simulate.oct import oct_volume

    if modality not in ("oct", "ao"):
        raise UsageError(unknown("simulated rig", modality, ["oct", "ao"]))
    rig = oct_volume if modality == "oct" else ao_video
    read: Callable[[int], Pixels] = in_sequence(lambda index: islice(rig(count), index, None))
    first = read(0)
    return Frames(Geometry(first.shape, first.dtype, video=modality == "ao"), count, read)


def replay(publisher: "Publisher", frames: "Frames", scan: str, modality: str | None, rate: float, repeat: int) -> int:
    """Send `rate` frames a second, or with 0 as fast as they are taken. Returns how many were sent."""
    geometry, total = frames.geometry, repeat * len(frames.present)
    frame_axis = {None: "", True: "t", False: "z"}[geometry.video]
    indices = ((loop * len(frames) + index, index) for loop in range(repeat) for index in frames.present)
    started = time.perf_counter()
    for number, (place, index) in enumerate(with_progress(indices, total, "Sending")):
        frame = frames[index]
        if rate:
            time.sleep(max(0.0, started + number / rate - time.perf_counter()))
        publisher.send(
            frame[None] if frame_axis else frame,
            scan,
            place,
            count=repeat * len(frames),
            modality=modality,
            axes=frame_axis + "cyx"[-frame.ndim :],
            spacing_um=geometry.spacing_um,
            interval_s=geometry.interval_s,
            labels=frames.labels,
            **geometry.attributes,
        )
    if frames.only is not None:
        publisher.end(scan, repeat * len(frames))
    return total
