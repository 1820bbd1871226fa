"""What each panel of the live page shows of a scan. Its picture always comes with its own name, index and age."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from retinad.arrays import Pixels
from retinad.daemon.monitoring.en_face import EnFace
from retinad.daemon.monitoring.pictures import Levels, difference_of, levels_of, levels_of_difference
from retinad.daemon.monitoring.shown_scan import ShownScan
from retinad.errors import InputError
from retinad.frames.geometry import Geometry
from retinad.store.attributes import RAW_INPUT

COLOUR = -1  # in place of a channel's number


class NoPicture(Exception):
    """Says why, in the operator's words."""


@dataclass
class Panel:
    about: dict[str, Any]  # all that the page says of the picture
    version: Any  # changes when the picture does
    render: Callable[[], tuple[Pixels, Levels]]
    more: Callable[[], dict[str, Any]] = field(default=dict)  # what is worth working out only for a new picture


@dataclass(frozen=True)
class Choice:
    image: str
    channel: int

    @classmethod
    def fitted(cls, shown: ShownScan, image: str, channel: int | None) -> "Choice":
        geometry = shown.images[image].image.geometry
        is_colour = geometry.channel_count == 3 and (channel == COLOUR or (channel is None and not geometry.channels))
        return cls(image, COLOUR if is_colour else channel if channel in range(geometry.channel_count) else 0)  # type: ignore[arg-type]

    def of(self, frame: Pixels) -> Pixels:
        return frame if frame.ndim == 2 or self.channel == COLOUR else frame[self.channel]


def _extent(geometry: Geometry, shape: tuple[int, ...], raw: Geometry | None) -> dict[str, Any]:
    """The picture's true size; and how far, as a share of it, an enlarged one must move to lie on the raw one."""
    (rows, columns), (_, down, across) = shape[-2:], geometry.spacing_um
    raw_rows, raw_columns = raw.shape[-2:] if raw else (rows, columns)
    return {
        "aspect": columns * across / (rows * down) if down and across else raw_columns / raw_rows,
        "width_um": across and across * columns,
        "shift": [(1 / raw_columns - 1 / columns) / 2, (1 / raw_rows - 1 / rows) / 2],
        "shape": [rows, columns],
    }


def _read(shown: ShownScan, image: str, index: int) -> Pixels:
    """`index` is a raw frame's."""
    own = 0 if shown.is_reduced(image) else index // shown.frames_per_output(image)
    try:
        if image != RAW_INPUT or index in shown.stored:
            stored = shown.images[image].image
            return stored.geometry.upright(stored.read(own))
    except InputError:
        raise NoPicture(f"Damaged: frame {index} fails its checksum") from None
    except FileNotFoundError:
        pass
    made = shown.made.get(image)
    if made and own in made.failed:
        raise NoPicture(f"Failed: {made.failed[own]}")
    if made and not made.complete:
        raise NoPicture("Not restored yet")
    raise NoPicture("Not restored" if made and index in shown.stored else f"Frame {index} is missing")


def _written_at(shown: ShownScan, image: str, index: int) -> float | None:
    own = 0 if shown.is_reduced(image) else index // shown.frames_per_output(image)
    try:
        return shown.images[image].image.chunk_path(own).stat().st_mtime
    except OSError:
        return None


def _version(shown: ShownScan, image: str, index: int) -> Any:
    made = shown.made.get(image)
    return _written_at(shown, image, index) or (made and (made.complete, len(made.failed)))


def _age(shown: ShownScan, index: int) -> dict[str, Any]:
    written_at = _written_at(shown, RAW_INPUT, index)
    return {"age_s": written_at and max(0.0, time.time() - written_at)}


def frame_panel(shown: ShownScan, choice: Choice, index: int) -> Panel:
    """A result shares the grey scale of its raw frame, so that the two can be compared."""
    if shown.is_reduced(choice.image):
        return reduced_panel(shown, choice)
    geometry, raw = shown.images[choice.image].image.geometry, shown.scan.raw.image.geometry

    def render() -> tuple[Pixels, Levels]:
        pixels = choice.of(_read(shown, choice.image, index))
        levels = levels_of(pixels)
        if choice.image != RAW_INPUT and geometry.channel_count == raw.channel_count:
            try:
                shared = levels_of(choice.of(_read(shown, RAW_INPUT, index)))
            except NoPicture:
                return pixels, levels
            return pixels, shared if shared.holds(levels) else levels
        return pixels, levels

    about = {"image": choice.image, "channel": choice.channel, "frame": index} | _extent(geometry, geometry.shape, raw)
    return Panel(about, _version(shown, choice.image, index), render, lambda: _age(shown, index))


def reduced_panel(shown: ShownScan, choice: Choice) -> Panel:
    """The running image while frames arrive; then the stored one, with its cones."""
    progress, geometry = shown.progress(choice.image), shown.images[choice.image].image.geometry
    preview = progress.preview

    def render() -> tuple[Pixels, Levels]:
        if preview is None:
            pixels = choice.of(_read(shown, choice.image, 0))
        else:
            pixels = preview[0] if len(preview) == 1 else choice.of(preview)
        return pixels, levels_of(pixels)

    about = {"image": choice.image, "channel": choice.channel, "is_whole": True, "is_preview": preview is not None}
    about |= _extent(geometry, geometry.shape if preview is None else preview.shape, None)
    if preview is not None:
        return Panel(about, progress.previews, render)
    version = _version(shown, choice.image, 0), [name for name, made in shown.made.items() if made.complete]
    return Panel(about, version, render, lambda: {"cones": shown.cones(choice.image, max(choice.channel, 0))})


def difference_panel(shown: ShownScan, first: Choice, second: Choice, index: int) -> Panel | None:
    if first.image == second.image or shown.is_reduced(first.image) or shown.is_reduced(second.image):
        return None

    def render() -> tuple[Pixels, Levels]:
        difference = difference_of(*(each.of(_read(shown, each.image, index)) for each in (first, second)))
        if difference is None:
            raise NoPicture("These two cannot be subtracted")
        return difference, levels_of_difference(difference)

    coarser = min(
        (shown.images[each.image].image.geometry for each in (first, second)), key=lambda each: each.shape[-2:]
    )
    about = {
        "image": f"{first.image} \N{MINUS SIGN} {second.image}",
        "frame": index,
        "channels": [first.channel, second.channel],
    }
    about |= _extent(coarser, coarser.shape, shown.scan.raw.image.geometry)
    return Panel(
        about, [_version(shown, each.image, index) for each in (first, second)], render, lambda: _age(shown, index)
    )


def en_face_panel(shown: ShownScan, en_face: EnFace, choice: Choice, must_stop: Callable[[], bool]) -> Panel:
    geometry, info = shown.scan.raw.image.geometry, shown.info
    positions = -(-(geometry.frames_per_volume or max(shown.stored.stop, info.count or 0)) // geometry.repeats)
    is_unfinished = en_face.fill(shown.stored, positions, must_stop)

    def render() -> tuple[Pixels, Levels]:
        pixels = choice.of(en_face.image(positions))
        return pixels, levels_of(pixels)

    (between, _, across), columns = geometry.spacing_um, geometry.shape[-1]
    about = {"image": RAW_INPUT, "channel": choice.channel, "is_whole": True, "is_unfinished": is_unfinished}
    about |= {
        "en_face": {"first": en_face.first, "positions": positions},
        "shift": [0, 0],
        "shape": [positions, columns],
    }
    aspect = columns * across / (positions * between) if between and across else 1.0
    return Panel(about | {"aspect": aspect, "width_um": across and across * columns}, len(en_face), render)
