"""What the live page asks for: the state of the daemon, past scans, and frames."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from retinad.daemon.config import Config
from retinad.daemon.monitoring.activity import Activity
from retinad.daemon.monitoring.health import Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.errors import InputError
from retinad.store.attributes import read_attributes
from retinad.store.layout import RAW
from retinad.store.omezarr import ENDING, OmeImage
from retinad.store.summary import summarise

SCANS_PER_PAGE = 30
MOST_PIXELS = 2**22  # larger frames are thinned for display


def status(config: Config, metrics: Metrics, health: Health, activity: Activity) -> dict[str, Any]:
    totals: dict[str, float] = defaultdict(float)
    devices = {}
    shown = (metrics.received, metrics.restored, metrics.backlog, metrics.disk_free, metrics.processor)
    for sample in (sample for metric in shown for family in metric.collect() for sample in family.samples):
        totals[sample.name.removeprefix("retinad_")] += sample.value
        if "device" in sample.labels:
            devices[sample.labels["route"]] = sample.labels["device"]
    return {
        "ok": health.ok,
        "problems": health.problems() if health.listening else ["retinad is starting"],
        "totals": totals,
        "routes": [
            {
                "modality": modality,
                "processor": ", ".join(step.processor for step in route.steps),
                "device": devices.get(modality),
            }
            for modality, route in config.routes.items()
        ],
        "newest": activity.newest(),
    }


def scans(output: Path, before: str | None) -> list[dict[str, Any]]:
    """A page of scans, newest first."""
    page: list[dict[str, Any]] = []
    for name in sorted((path.name for path in output.iterdir()), reverse=True):
        if len(page) < SCANS_PER_PAGE and not name.startswith(".") and (before is None or name < before):
            with suppress(InputError, OSError):
                page.append(summarise(output / name))
    return page


def frame(output: Path, activity: Activity, scan: str, image: str, index: int) -> bytes:
    """Three little-endian uint32 (channels, rows, columns), then the pixels as float32. `index` is a raw frame's."""
    for name in (scan, image):
        if Path(name).name != name or name.startswith("."):
            raise InputError("no such scan")
    pixels = activity.preview(scan, image)
    if pixels is None:
        stored, raw = (OmeImage.open(output / scan / name) for name in (f"{image}{ENDING}", RAW))
        is_reduced = stored.length == 1 and read_attributes(stored.path).get("raw_frames")  # one image for all
        pixels = stored.read(0 if is_reduced else index * stored.geometry.repeats // raw.geometry.repeats)
        pixels = stored.geometry.upright(pixels)
    step = int(np.ceil(np.sqrt(pixels.size / MOST_PIXELS)))
    planes = pixels.reshape(-1, *pixels.shape[-2:])[:, ::step, ::step]
    return np.array(planes.shape, "<u4").tobytes() + planes.astype("<f4", copy=False).tobytes()
