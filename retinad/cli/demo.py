import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinad.cli.send import replay, simulated
from retinad.errors import UsageError

if TYPE_CHECKING:
    from retinad.store.scan import Scan

RIGS = {"oct": "OCT volume", "ao": "AO video"}
AO_ROUTE = "".join(f'\n[[route.ao.step]]\nprocessor = "{name}"\n' for name in ("ao-average", "ao-cnn", "cones"))
PANEL = (450, 900)


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to work in.")] = Path("retinad-demo"),
    frames: Annotated[int, typer.Option(min=1, help="Frames in each scan.")] = 48,
) -> None:
    """See it work, with no data and no set-up.

    Starts the daemon, streams a simulated OCT volume and AO video to it over a socket, waits for their
    restoration, counts the cones of the video's average, and draws a before-and-after picture.
    """
    from dataclasses import replace

    from retinad.daemon.local import CONFIG_START, LocalDaemon
    from retinad.store.layout import scan_folders
    from retinad.store.scan import Scan, open_scan
    from retinad.transport.publisher import Publisher

    config = output / "config.toml"
    if config.exists() and not config.read_text(errors="replace").startswith(CONFIG_START):
        raise UsageError(f"the demo would replace {config}; give it a folder of its own")
    print("Starting the daemon. The first start compiles its kernels, which takes a little longer.", flush=True)
    scans: dict[str, Scan] = {}
    with LocalDaemon(output, AO_ROUTE) as daemon:
        for modality, name in RIGS.items():
            rig = simulated(modality, frames)
            acquired = replace(rig, read=list(rig).__getitem__)  # simulating is not part of what is timed
            started = time.perf_counter()
            with Publisher(daemon.address) as publisher:
                replay(publisher, acquired, f"demo-{modality}", modality, rate=0, repeat=1)
            recorded = time.perf_counter() - started
            folder = list(scan_folders(daemon.output))[-1]
            daemon.wait_for(partial(_is_restored, folder), "a result", timeout=60 + frames)
            restored, scans[name] = time.perf_counter() - started, open_scan(folder)
            print(
                f"{name}: {frames} frames of {'x'.join(map(str, rig.geometry.shape))}, recorded at"
                f" {frames / recorded:.0f} a second and restored at {frames / restored:.0f} a second"
                f"\n  {folder.resolve()}"
            )
    print(f"The video's average has {scans[RIGS['ao']].tables['mosaic']['count'][0]:,} cones.")
    picture = output / "before-after.png"
    _draw(scans, picture)
    print(f"Before and after:\n  {picture.resolve()}")


def _is_restored(folder: Path) -> bool:
    from retinad.store.layout import is_route_done
    from retinad.store.scan import open_scan

    return is_route_done(folder, open_scan(folder).info)


def _draw(scans: dict[str, "Scan"], path: Path) -> None:
    """One row for each scan: its middle frame raw and restored, on the same grey scale. AO is enlarged."""
    import numpy as np
    from PIL import Image, ImageDraw

    rows, columns = PANEL
    sheet = Image.new("L", (2 * columns + 6, len(scans) * (rows + 6) - 6))
    for row, (name, scan) in enumerate(scans.items()):
        assert scan.restored is not None
        middle = len(scan.raw) // 2
        raw, restored = scan.raw[middle], scan.restored[len(scan.restored) // 2]
        if "motion" in scan.tables:  # cut from the average what that frame saw
            motion = scan.tables["motion"]
            line = np.abs(motion["frame"] - middle).argmin()
            top, left = round(motion["y"][line] - motion["row"][line]), round(motion["x"][line] - raw.shape[1] / 2)
            raw, restored = scan.raw[int(motion["frame"][line])], np.nan_to_num(restored[max(top, 0) :, max(left, 0) :])
        frames = {"raw": raw, "restored": restored}
        low, high = np.percentile(restored[: len(raw), : raw.shape[1]], [0.5, 99.9])
        zoom = -(-columns // frames["raw"].shape[1])
        for column, (label, frame) in enumerate(frames.items()):
            grey = (255 * np.clip((frame - low) / (high - low) * 0.92 + 0.05, 0, 1)).astype(np.uint8)
            panel = Image.fromarray(grey.repeat(zoom, 0).repeat(zoom, 1)[:rows, :columns])
            ImageDraw.Draw(panel).text((14, 10), f"{name}, {label}", 255, font_size=26, stroke_width=3, stroke_fill=0)
            sheet.paste(panel, (column * (columns + 6), row * (rows + 6)))
    sheet.save(path)
