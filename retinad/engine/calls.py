"""Call a processor on the chosen channels of a scan's frames, and check all that it gives back."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from retinad.arrays import Image, Pixels, Table, converted, native
from retinad.engine.recipes import LoadedStep
from retinad.errors import RetinadError, UsageError
from retinad.frames.geometry import Geometry
from retinad.frames.limits import check_frame
from retinad.frames.tables import as_table, joined, with_first_column
from retinad.processors.base import Output, Stream, has_own
from retinad.processors.registry import BUILT_IN
from retinad.settings import unknown
from retinad.store.attributes import checked_name

MOST_GAUGES = 32


@dataclass(frozen=True)
class Product:
    """An output that has been checked, with all its channels."""

    image: Image | None
    tables: dict[str, Table] = field(default_factory=dict)
    gauges: dict[str, float] = field(default_factory=dict)
    maps: dict[str, Pixels] = field(default_factory=dict)


@dataclass(frozen=True)
class PreparedFrame:
    parts: list[Any]  # one for each call
    planes: Pixels | None  # the frame itself, if any of its channels pass through


def chosen_channels(step: LoadedStep, given: Geometry) -> list[int]:
    names, every = given.channels, range(given.channel_count)
    if step.recipe.channels is None:
        return [channel for channel in every if not names or step.processor.takes_channel(names[channel])]
    for channel in step.recipe.channels:
        if isinstance(channel, str) and channel not in names:
            cause = unknown("channel", channel, names) if names else f"no channel has a name, so none is {channel!r}"
            raise UsageError(f"step {step.name}: {cause}")
        if isinstance(channel, int) and channel not in every:
            raise UsageError(
                f"step {step.name}: there is no channel {channel}; a frame has {len(every)}, counted from 0"
            )
    return list(dict.fromkeys(names.index(each) if isinstance(each, str) else each for each in step.recipe.channels))


class Calls:
    """A step fitted to frames of one geometry. The processor is called once for each group of channels."""

    def __init__(self, step: LoadedStep, given: Geometry, raw_dtype: np.dtype[Any], is_live: bool) -> None:
        self._dtype = raw_dtype if step.recipe.dtype == "input" else np.dtype(np.float32)
        self.step, self.given, self._processor, self._kind = step, given, step.processor, step.recipe.kind
        self._is_built_in = step.recipe.processor in BUILT_IN  # other code gets copies, and may reuse its own buffers
        self.is_live = is_live
        self._misfit: Exception | None = None
        try:
            chosen = chosen_channels(step, given)
            if not chosen and self._kind != "windowed":
                raise UsageError(
                    f"step {step.name} takes none of the channels {', '.join(given.channels)}; set channels"
                )
        except Exception as error:
            chosen, self._misfit = [0], error
        self.passed = [channel for channel in range(given.channel_count) if channel not in chosen]
        self._groups = [chosen] if chosen and step.processor.channels_together else [[channel] for channel in chosen]
        self.combines = self._kind == "windowed" and given.repeats > 1 and has_own(step.processor, "combine")
        self._layout = self._lay_out_channels()
        self.geometry = self.geometry_at(np.multiply(given.shape[-2:], step.recipe.upsample).tolist())

    @property
    def unsuited(self) -> list[str]:
        """The names of the channels that the processor itself has declined."""
        is_its_choice = self.step.recipe.channels is None and not self._misfit
        return [self.given.channels[channel] for channel in self.passed if is_its_choice]

    def _planes_made(self, group: list[int]) -> int:
        return self._processor.output_channels or len(group)

    def _lay_out_channels(self) -> list[tuple[int | None, int, str]]:
        """For each output channel: its call, or None if it passes through; its plane there; and its name."""
        names = self.given.channels or [""] * self.given.channel_count
        placed: dict[int, list[tuple[int | None, int, str]]] = {}
        if self._kind == "windowed":
            placed = {channel: [(None, channel, names[channel])] for channel in self.passed}
        for call, group in enumerate(self._groups):
            if (made := self._planes_made(group)) == len(group):
                placed |= {channel: [(call, plane, names[channel])] for plane, channel in enumerate(group)}
            else:
                stem = "+".join(names[channel] for channel in group)
                placed[group[0]] = [(call, plane, f"{stem}-{plane}" if made > 1 else stem) for plane in range(made)]
        return [each for channel in sorted(placed) for each in placed[channel]]

    def geometry_at(self, sides: Sequence[int]) -> Geometry:
        """Of outputs with these rows and columns."""
        given, (down, across) = self.given, self.step.recipe.upsample
        between, height, width = given.spacing_um
        made = replace(
            given,
            shape=(len(self._layout), *sides) if len(self._layout) > 1 else tuple(sides),
            dtype=self._dtype,
            spacing_um=(between, height and height / down, width and width / across),
            channels=tuple(name for *_, name in self._layout) if given.channels else (),
        )
        if self._kind == "reducing":
            return replace(made, repeats=1, frames_per_volume=None)
        if self.combines:
            positions = given.frames_per_volume and given.frames_per_volume // given.repeats
            return replace(made, repeats=1, frames_per_volume=positions, interval_s=None)
        return made

    def _geometry_of(self, group: list[int]) -> Geometry:
        shape = (len(group),) * self._processor.channels_together + self.given.shape[-2:]
        return replace(
            self.given, shape=shape, channels=self.given.channels and tuple(self.given.channels[c] for c in group)
        )

    def _prepare_group(self, group: list[int], frame: Pixels) -> Any:
        planes = frame.reshape(-1, *frame.shape[-2:])
        is_all = group == list(range(len(planes)))
        part = native((planes if is_all else planes[group]) if self._processor.channels_together else planes[group[0]])
        return self._processor.prepare(part if self._is_built_in else part.copy())

    def prepare(self, frame: Pixels) -> PreparedFrame:
        if self._misfit:
            raise self._misfit
        planes = frame.reshape(-1, *frame.shape[-2:]) if self.passed else None
        return PreparedFrame([self._prepare_group(group, frame) for group in self._groups], planes)

    def on_window(self, window: Sequence[PreparedFrame | None]) -> Product:
        """The window is a frame between its neighbours, or the repeats of a position."""
        present = [frame for frame in window if frame is not None]
        own = present[len(present) // 2] if self.combines else window[len(window) // 2]
        assert own is not None
        products = []
        for call, group in enumerate(self._groups):
            if self._kind == "measuring":
                answer: Any = self._processor.measure(own.parts[call], self._geometry_of(group))
                answer = answer if isinstance(answer, Output) else Output(tables=answer)
            elif self.combines:
                answer = self._processor.combine([frame.parts[call] for frame in present])
            else:
                answer = self._processor.restore([frame.parts[call] if frame else None for frame in window])
            products.append(self._checked(answer, group))
        is_gauged = own.parts and (self.is_live or not self._is_built_in)  # a lab's gauges are always checked
        gauges = self._checked_gauges(self._processor.gauges(own.parts[0])) if is_gauged else {}
        return self._assembled(products, own.planes, gauges)

    def on_scan(
        self,
        numbered: Callable[[Callable[[Pixels], Any]], Iterator[tuple[int, Any]]],
        threads: int,
        show: Callable[[Callable[[], Product]], None],
    ) -> Product:
        """`numbered(prepare)` starts a pass over the scan."""
        if self._misfit:
            raise self._misfit
        products = []
        for group in self._groups:

            def offer(preview: Callable[[], Output], group: list[int] = group) -> None:
                show(lambda: self._checked(preview(), group, is_preview=True))

            frames = partial(numbered, partial(self._prepare_group, group))
            products.append(
                self._checked(self._processor.reduce(Stream(self._geometry_of(group), threads, frames, offer)), group)
            )
        if len({product.image.shape[-2:] for product in products if product.image is not None}) > 1:
            raise self._mistake("gave images of different sizes for the channels; set channels_together")
        return self._assembled(products, None, {})

    def _mistake(self, what: str) -> RetinadError:
        return RetinadError(f"processor {self.step.recipe.processor} {what}")

    def _checked(self, answer: Any, group: list[int], is_preview: bool = False) -> Product:
        output = answer if isinstance(answer, Output) else Output(answer)
        if output.image is not None and self._kind == "measuring":
            raise self._mistake("gave an image, and measure gives only tables")
        if not isinstance(output.tables, Mapping):
            raise self._mistake(f"gave {type(output.tables).__name__}, and not a dict of tables by name")
        if output.maps and self._kind != "reducing":
            raise self._mistake("gave maps, which only reduce can")
        try:
            tables = {checked_name(name): as_table(name, columns) for name, columns in output.tables.items()}
            maps = {checked_name(name): np.asarray(pixels) for name, pixels in output.maps.items()}
            for pixels in maps.values():
                check_frame(pixels.shape, pixels.dtype)
        except (ValueError, TypeError) as error:
            raise self._mistake(f"gave a table or a map that cannot be stored: {error}") from None
        has_image = self._kind != "measuring" and not (is_preview and output.image is None)
        image = self._checked_image(output.image, group, is_preview) if has_image else None
        return Product(image, tables, self._checked_gauges(output.gauges), maps)

    def _checked_image(self, given: Any, group: list[int], is_preview: bool) -> Image:
        """As (planes, rows, columns)."""
        image, planes = np.asarray(given), self._planes_made(group)
        if image.ndim not in (2, 3) or image.dtype.kind not in "buif":
            found = f"{image.dtype} of shape {image.shape}" if image.ndim else type(given).__name__
            raise self._mistake(f"gave {found}, and not an image of real numbers")
        sides = image.shape[-2:] if self._kind == "reducing" else self.geometry.shape[-2:]
        if image.shape not in ((planes, *sides), sides if planes == 1 or is_preview else None):
            expected = (planes, *sides) if planes > 1 else sides
            raise self._mistake(f"gave an image of shape {image.shape}, where {expected} is expected")
        if self._kind == "reducing":
            check_frame(image.shape, np.dtype(np.float32))
        return image.astype(np.float32, copy=not self._is_built_in).reshape(-1, *sides)

    def _checked_gauges(self, gauges: Any) -> dict[str, float]:
        if not isinstance(gauges, Mapping) or len(gauges) > MOST_GAUGES:
            raise self._mistake(f"must give its gauges as a dict of up to {MOST_GAUGES} numbers")
        for name, value in gauges.items():
            if not isinstance(name, str) or not re.fullmatch(r"[\w .-]{1,64}", name) or not isinstance(value, Real):
                raise self._mistake(
                    f"gave the gauge {name!r:.80} = {value!r:.80}; a gauge is a short name and a number"
                )
        return {name: float(value) for name, value in gauges.items()}

    def _assembled(self, products: list[Product], planes: Pixels | None, gauges: dict[str, float]) -> Product:
        """One product of all the calls. Where each took one of several channels, tables and maps say which."""
        tables, maps = [], dict[str, Pixels]()
        for product, group in zip(products, self._groups, strict=True):
            is_part = self.given.channel_count > 1 and not self._processor.channels_together
            channel = self.given.channels[group[0]] if self.given.channels else group[0]
            tables.append(
                {
                    name: with_first_column(table, "channel", channel) if is_part else table
                    for name, table in product.tables.items()
                }
            )
            maps |= {f"{name}-{group[0]}" if len(products) > 1 else name: each for name, each in product.maps.items()}
        gauges = gauges | (products[0].gauges if products else {})
        if self._kind == "measuring":
            return Product(None, joined(tables), gauges)
        (down, across), images = self.step.recipe.upsample, []
        for call, plane, _ in self._layout:
            held = planes if call is None else products[call].image
            assert held is not None
            images.append(
                held[plane].repeat(down, 0).repeat(across, 1).astype(np.float32) if call is None else held[plane]
            )
        image = converted(images[0] if len(images) == 1 else np.stack(images), self._dtype)
        return Product(image, joined(tables), gauges, maps)
