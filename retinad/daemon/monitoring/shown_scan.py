"""A scan as the live page sees it: its attributes as read a moment ago, and the daemon's latest news of it."""

import math
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from retinad.arrays import Table
from retinad.daemon.monitoring.activity import Progress, ScanActivity
from retinad.errors import InputError
from retinad.frames.indices import Indices
from retinad.store.attributes import RAW_INPUT, RawInfo, ResultInfo
from retinad.store.scan import Scan, StoredFrames

MOVING_S = 0.7  # a scan that changed more recently than this is shown as a film
REREAD_S, REREAD_WITH_NEWS_S = 3.0, 0.4
MOST_POINTS = 600


def plain(values: Any) -> Any:
    """For JSON, which has no NaN."""
    if isinstance(values, float):
        return round(values, 4 - math.floor(math.log10(abs(values) or 1))) if math.isfinite(values) else None
    return list(map(plain, values)) if isinstance(values, list) else values


class ShownScan:
    def __init__(self, folder: Path, news: ScanActivity) -> None:
        self.news, self.read_at = news, time.monotonic()
        self._with_outputs, self.scan = self._results_with_outputs(), Scan(folder)
        self.made = dict(zip(self.scan.results, self.scan.result_infos.values(), strict=True))
        stored = {RAW_INPUT: self.scan.raw, **self.scan.results}
        self.images = {name: each for name, each in stored.items() if isinstance(each, StoredFrames)}

    @property
    def info(self) -> RawInfo:
        return self.news.info or self.scan.info

    @property
    def stored(self) -> Indices:
        return self.scan.raw.present if self.news.stored is None else self.news.stored

    @property
    def is_moving(self) -> bool:
        return time.monotonic() < self.news.changed_at + MOVING_S

    @property
    def is_outdated(self) -> bool:
        """Whether to read it again. A result's attributes change a moment after the news of its last output."""
        has_news = self.read_at < self.news.changed_at + REREAD_S
        is_old = time.monotonic() > self.read_at + (REREAD_WITH_NEWS_S if has_news else REREAD_S)
        return is_old or self._with_outputs != self._results_with_outputs()

    def _results_with_outputs(self) -> set[str]:
        return {name for name, progress in list(self.news.results.items()) if progress.made}

    def progress(self, name: str) -> Progress:
        """A result that the daemon is not making is counted on disk."""
        if (progress := self.news.results.get(name)) and (progress.made or progress.preview is not None):
            return progress
        present = self.images[name].present if name in self.images else Indices()
        return Progress((present.stop - 1) * self.frames_per_output(name) if present else None, len(present))

    def frames_per_output(self, name: str) -> int:
        return self.scan.raw.repeats // self.images[name].repeats

    def is_reduced(self, name: str) -> bool:
        """Whether it is one image for the whole scan."""
        made = self.made.get(name)
        return made is not None and (made.recipe.kind == "reducing" or self.is_reduced(made.made_from))

    def usual(self, reduced: bool) -> str | None:
        """The last image of the route, or else the newest, of those that are or are not reduced."""
        names = [each.name for each in self.scan.by_precedence() if each.name in self.images]
        names = [name for name in names if self.is_reduced(name) == reduced]
        filled = [name for name in names if self.progress(name).made] if reduced else []
        return filled[-1] if filled else names[0 if reduced else -1] if names else None

    def describe(self) -> dict[str, Any]:
        info, stored, geometry = self.info, self.stored, self.scan.raw.image.geometry
        results = [self._describe_result(name, made) for name, made in self.made.items()]
        is_done = all(each["complete"] for each in results if each["is_route"]) and (bool(results) or not info.steps)
        return {
            "name": self.scan.path.name,
            **{key: getattr(info, key) for key in ("scan", "labels", "modality", "count")},
            "started": info.started.isoformat(),
            "state": "Recording" if not info.complete else "Finished" if is_done else "Restoring",
            "received": len(stored),
            "length": max(stored.stop, info.count or 0) if info.complete else stored.stop,
            "missing": stored.gaps(info.count if info.complete else None)[:20],
            "repeats": geometry.repeats,
            "raw": self._describe_image(RAW_INPUT),
            "results": results,
        }

    def _describe_image(self, name: str) -> dict[str, Any]:
        geometry = self.images[name].image.geometry
        channels = geometry.channels or [f"Channel {number}" for number in range(geometry.channel_count)]
        return {"name": name, "channels": channels}

    def _describe_result(self, name: str, made: ResultInfo) -> dict[str, Any]:
        return (self._describe_image(name) if name in self.images else {"name": name}) | {
            "processor": made.recipe.processor,
            "settings": {key: plain(value) for key, value in made.recipe.settings.items() if value is not None},
            "is_route": made.made_by == "daemon" and not made.superseded,
            "is_reduced": self.is_reduced(name),
            "complete": made.complete,
            "made": self.progress(name).made,
            "failed": len(made.failed),
            "failure": next(iter(made.failed.values()), None),
            "tables": list(self.scan.results[name].tables),
        }

    def _table(self, name: str, image: str | None = None) -> Table:
        """Of the results, by precedence, that have it; with `image`, only of one that was made from that."""
        for result in reversed(self.scan.by_precedence()):
            if name in result.tables and image in (None, self.made[result.name].made_from):
                with suppress(InputError, OSError):
                    return result.tables[name]
        return {}

    def cones(self, image: str, channel: int) -> dict[str, Any] | None:
        """The cones that were found in a channel of a reduced image, and their density."""
        names = self.images[image].channels
        tables = [self._table(name, image) for name in ("cones", "mosaic")]
        cones, mosaic = (
            {key: column[table["channel"] == (names[channel] if names else channel)] for key, column in table.items()}
            if "channel" in table
            else table
            for table in tables
        )
        if not {"x", "y"} <= cones.keys() or not len(mosaic.get("count", ())):
            return None
        points = np.stack([cones["x"], cones["y"]], axis=1).astype(float).round(1).tolist()
        return {"points": points} | {key: plain(column[0].item()) for key, column in mosaic.items()}

    @cached_property
    def _final_trends(self) -> dict[str, Any]:
        frames = self._table("frames")
        if not {"x", "y", "used", "quality"} <= frames.keys():
            return {}
        step = len(frames["x"]) // MOST_POINTS + 1
        columns = {"eye_x": "x", "eye_y": "y", "sharpness": "quality"}
        trends = {name: frames[key][::step].astype(float).tolist() for name, key in columns.items()}
        return trends | {"frames_kept": [float(np.mean(frames["used"] > 0))]}

    def trends(self) -> dict[str, Any]:
        """The eye's trace, the focus and the share of frames kept: from the gauges, and at the end from the table."""
        live = {name: list(values) for name, values in list(self.news.trends.items())}
        return {name: plain(values) for name, values in (live | self._final_trends).items()}
