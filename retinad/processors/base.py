"""What every processor is: pure arithmetic on frames. docs/own-processors.md shows how to write one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from retinad.arrays import Pixels
from retinad.errors import InputError
from retinad.frames.geometry import Geometry
from retinad.settings import Settings
from retinad.store.attributes import Kind

Prepared = TypeVar("Prepared")


@dataclass(frozen=True)
class Output:
    """What a processor gives, where it gives more than an image."""

    image: Any = None
    tables: Mapping[str, Any] = field(default_factory=dict)  # each a dict of columns, or a pandas DataFrame
    gauges: Mapping[str, float] = field(default_factory=dict)  # for the metrics
    maps: Mapping[str, Any] = field(
        default_factory=dict
    )  # of `reduce`: more 2-D arrays, such as a count for each pixel


@dataclass(frozen=True)
class Stream(Generic[Prepared]):
    """The frames of a scan, in order. Each loop over them reads them anew, and live it waits for the rig."""

    geometry: Geometry
    threads: int  # how many the processor may use
    numbered: Callable[[], Iterator[tuple[int, Prepared]]]  # the same frames, each with its index
    show: Callable[[Callable[[], Output]], None]  # offers a preview and gauges, which are made only if they are wanted

    def __iter__(self) -> Iterator[Prepared]:
        return (frame for _, frame in self.numbered())


class Processor(Generic[Prepared]):
    """Subclass this, and write `restore` or `combine` (windowed), `reduce` (reducing) or `measure` (measuring).

    Several frames are worked on at once, on threads, so the methods must not change what they are given or keep
    anything between calls. An output depends only on its input and the settings. Images are in the input's units.
    """

    settings_type: ClassVar[type[Settings]] = Settings

    neighbours: int = 0  # frames used on each side of the restored one
    upsample: tuple[int, int] = (1, 1)  # output size over input size, for rows and columns
    channels_together: bool = False  # a frame is (channels, rows, columns), and not one channel at a time
    output_channels: int | None = None  # that one call gives; by default as many as it takes
    timeout_s: float = 30.0  # the daemon takes a call that lasts longer as hung
    device: str = "cpu"  # the device really in use
    model_sha256: str | None = None

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = self.settings_type() if settings is None else settings

    def prepare(self, frame: Pixels) -> Prepared:
        """Do the work on one frame that the windows around it share. By default, make it float32.

        `frame` is C-contiguous, of any real dtype in native byte order, and may be read-only.
        """
        return frame.astype(np.float32)  # type: ignore[return-value]

    def restore(self, window: Sequence[Prepared | None]) -> Pixels | Output:
        """Restore the middle of `2 * neighbours + 1` frames. One that is missing, or beyond the volume, is None."""
        raise InputError("this processor combines the repeats of a position, and the scan has none; set repeats")

    def combine(self, repeats: Sequence[Prepared]) -> Pixels | Output:
        """Make one frame from the repeats of a position. For a scan with repeats, this takes the place of `restore`."""
        raise NotImplementedError

    def reduce(self, frames: Stream[Prepared]) -> Pixels | Output:
        """Make one image, of any size, from a whole scan."""
        raise NotImplementedError

    def measure(self, image: Prepared, geometry: Geometry) -> Mapping[str, Any] | Output:
        """Make tables, by name, from one frame. `geometry` has its spacing and the names of its channels."""
        raise NotImplementedError

    def gauges(self, prepared: Prepared) -> Mapping[str, float]:
        """Cheap measures of an input frame, by name, for the metrics."""
        return {}

    def takes_channel(self, name: str) -> bool:
        """Whether a channel of this name is worked on when the step does not choose."""
        return True

    def warm_up(self) -> None:
        """Compile or load all that the first real frame would otherwise wait for."""


def has_own(processor: Processor[Any], method: str) -> bool:
    return getattr(type(processor), method) is not getattr(Processor, method)


def kind_of(processor: Processor[Any]) -> Kind | None:
    """None if it has the methods of no kind, or of several."""
    methods: dict[str, Kind] = {
        "restore": "windowed",
        "combine": "windowed",
        "reduce": "reducing",
        "measure": "measuring",
    }
    kinds = {kind for method, kind in methods.items() if has_own(processor, method)}
    return kinds.pop() if len(kinds) == 1 else None


def restore_noise(processor: Processor[Any]) -> None:
    """A `warm_up` that suits most windowed processors."""
    frame = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    processor.restore([processor.prepare(frame) for _ in range(2 * processor.neighbours + 1)])
