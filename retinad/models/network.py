"""An image-to-image network that takes frames of any size, whatever sizes its ONNX file accepts."""

from collections.abc import Sequence
from itertools import product, repeat
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, field_validator

from retinad.arrays import Image, Mask
from retinad.errors import RetinadError, UsageError
from retinad.models.normalise import Method, local_mean, measure_levels
from retinad.models.session import open_session, runtime_complaint
from retinad.settings import Device, Settings, parse

Normalisation = Method | PositiveFloat
Margin = Annotated[int, Field(ge=0, le=512)]
Multiple = Annotated[int, Field(ge=1, le=256)]

Member = TypeVar("Member")

_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
_EXPECTED = (
    "expected one float input of shape (1, planes, height, width) or (1, height, width, planes), and a first output"
    " like it that is as large or a whole number of times larger, less the same border on each side"
)
_NARROWEST = 8  # an axis of a fixed size under this is not a side of the image
_MARGINS_PER_TILE = 10  # so that the overlaps cost little


class Usage(Settings):
    """How a network is to be fed. These are also the keys that are read from an ONNX file's metadata."""

    normalisation: Normalisation = "minmax"
    margin: Margin = 32
    multiple: Multiple = 16
    tile: int = Field(384, ge=64, le=4096)  # a longer side is cut into tiles, unless the margin asks for more
    keep_brightness: bool = False  # give the output the input's local mean
    # What the input's planes are. "pilot" is for the networks that `retinad train` makes for OCT.
    inputs: Literal["frames", "channels", "pilot"] | None = None
    rescale: bool = True  # undo the normalisation on the output; false for probabilities and the like


class NetworkSettings(Settings):
    model: str = "default"  # a shipped name, or the path of an ONNX file
    device: Device = "auto"
    # Each of these, if set, overrides the file's metadata.
    normalisation: Normalisation | None = None
    margin: Margin | None = None
    multiple: Multiple | None = None
    keep_brightness: bool | None = None
    inputs: Literal["frames", "channels"] | None = None
    rescale: bool | None = None

    @field_validator("model", mode="before")
    @classmethod
    def _path_as_text(cls, model: object) -> object:
        return str(model) if isinstance(model, Path) else model


def fill_window(window: Sequence[Member | None]) -> list[Member]:
    """Stand in for a missing neighbour with the one opposite, or else with the middle frame."""
    choices = zip(window, reversed(window), [window[len(window) // 2]] * len(window), strict=True)
    return [next(frame for frame in frames if frame is not None) for frames in choices]


def _round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple


def _has_planes_last(sizes: list[int | None]) -> bool:
    first, last = sizes[1], sizes[3]
    return (
        last is not None and (first is None or last < min(first, _NARROWEST)) and (sizes[2] is None or last < sizes[2])
    )


def enlarged(planes: NDArray[Any], factors: tuple[int, int]) -> NDArray[Any]:
    """Each pixel as a block."""
    return planes if factors == (1, 1) else planes.repeat(factors[0], -2).repeat(factors[1], -1)


class TiledNetwork:
    """Checks on creation that the file fits, by reading its signature and by running it."""

    def __init__(self, name: str, settings: NetworkSettings) -> None:
        session = open_session(name, settings.device)
        self._session, self._name, self.device, self.sha256 = session, name, session.device, session.sha256
        overrides = settings.model_dump(include=set(Usage.model_fields), exclude_none=True)
        metadata = session.runtime.get_modelmeta().custom_metadata_map
        stated = {key: metadata[key] for key in Usage.model_fields if key in metadata}
        self.usage = parse(Usage, stated | overrides, f"the metadata of model {name}")

        inputs = session.runtime.get_inputs()
        if len(inputs) != 1:
            raise self._misfit(f"it has {len(inputs)} inputs")
        sizes = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape]
        if inputs[0].type not in _DTYPES or len(sizes) != 4 or sizes[0] not in (None, 1):
            raise self._misfit(f"its input is {inputs[0].type} of shape {inputs[0].shape}")
        self._input, self._dtype, self._planes_last = inputs[0].name, _DTYPES[inputs[0].type], _has_planes_last(sizes)
        planes, *self._fixed_sizes = [sizes[3], *sizes[1:3]] if self._planes_last else sizes[1:]
        self.planes = planes or 1
        made, self.upsample, self._border = self._probe()
        is_colour = self.planes % 2 == 0 or (self._planes_last and made == self.planes > 1)
        self.inputs = self.usage.inputs or ("channels" if is_colour else "frames")
        if self.inputs == "frames" and self.planes % 2 == 0:
            raise self._misfit(f"its {self.planes} planes are no odd number of frames")
        # A network that restores all of its frames is asked for the middle one.
        self._kept = slice(made // 2, made // 2 + 1) if self.inputs == "frames" and made == self.planes else slice(made)
        self.output_planes = len(range(made)[self._kept])
        self._overlap = 2 * _round_up(max(self.usage.margin, self._border), self.usage.multiple)
        if any(size and size <= self._overlap for size in self._fixed_sizes):
            raise UsageError(
                f"model {name} takes only tiles of {self._fixed_sizes} pixels: set margin to under half of that"
            )

    def _misfit(self, finding: str) -> UsageError:
        return UsageError(f"model {self._name} does not fit: {finding}; {_EXPECTED}")

    def _run(self, tile: Image) -> Any:
        batch = np.moveaxis(tile[None], 1, 3) if self._planes_last else tile[None]
        runtime = self._session.runtime_for(*tile.shape[1:])
        output = np.asarray(runtime.run(None, {self._input: np.ascontiguousarray(batch, self._dtype)})[0])
        return np.moveaxis(output, 3, 1) if self._planes_last and output.ndim == 4 else output

    def _probe(self) -> tuple[int, tuple[int, int], int]:
        """The output's planes, its enlargement, and the border that it lacks. Odd multiples show a wrong `multiple`."""
        step = self.usage.multiple
        free = ((64 // step | 1) * step, ((64 // step | 1) + 2) * step)
        shape = (self.planes, *(fixed or size for fixed, size in zip(self._fixed_sizes, free, strict=True)))
        try:
            output = self._run(np.linspace(0, 1, np.prod(shape), dtype=np.float32).reshape(shape))
        except Exception as error:
            raise UsageError(
                f"model {self._name} fails on an input of shape {(1, *shape)}; if it needs sizes that divide by more "
                f"than {step}, set multiple: {runtime_complaint(error)}"
            ) from None
        if output.ndim == 4 and len(output) == 1 and output.size and output.dtype.kind == "f":
            down, across = (-(-made // given) for made, given in zip(output.shape[2:], shape[1:], strict=True))
            border = (shape[2] - output.shape[3] // across) // 2
            if output.shape[2:] == (down * (shape[1] - 2 * border), across * (shape[2] - 2 * border)):
                return output.shape[1], (down, across), border
        raise self._misfit(f"an input of shape {(1, *shape)} gives {output.dtype} of shape {output.shape}")

    def _tiles(self, length: int, fixed: int | None) -> list[slice]:
        """Overlapping tiles of one size that cover an axis with its borders. The last may reach beyond it."""
        length = _round_up(length + 2 * self._border, self.usage.multiple)
        largest = fixed or max(self.usage.tile, _MARGINS_PER_TILE * self._overlap // 2)
        count = max(1, -(-(length - self._overlap) // (largest - self._overlap)))
        size = fixed or _round_up(-(-(length - self._overlap) // count) + self._overlap, self.usage.multiple)
        starts = (max(0, min(index * (size - self._overlap), length - size)) for index in range(count))
        return [slice(start, start + size) for start in starts]

    def restore(self, planes: Sequence[Image], blanks: Sequence[Mask | None]) -> Image:
        """Normalise finite planes, run the network, and return to their units.

        Frames share the middle one's levels. Channels have their own, and so do outputs that are as many.
        """
        own = range(len(planes)) if self.inputs == "channels" else [len(planes) // 2] * len(planes)
        levels = {
            source: measure_levels(planes[source], self.usage.normalisation, blanks[source]) for source in set(own)
        }
        normalised = np.stack([levels[source].apply(plane) for source, plane in zip(own, planes, strict=True)])
        for plane, mask in zip(normalised, blanks, strict=True):
            if mask is not None:
                plane[mask] = 0
        restored = self(normalised)
        for plane, source in zip(restored, own if len(restored) == len(planes) else repeat(own[0]), strict=False):
            blocks = plane.reshape(len(planes[0]), self.upsample[0], -1, self.upsample[1]).transpose(1, 3, 0, 2)
            if self.usage.rescale:
                levels[source].undo(blocks)
            if self.usage.keep_brightness:
                blocks += local_mean(planes[source] - blocks[0, 0], blanks[source])
        if not np.isfinite(restored).all():
            raise RetinadError("the network's output holds NaN or infinity; check the model's normalisation")
        return restored

    def __call__(self, planes: Image) -> Image:
        """Map normalised planes, of shape (planes, rows, columns), to the output's."""
        shape, border, (down, across) = planes.shape[1:], self._border, self.upsample
        tiles = [self._tiles(length, fixed) for length, fixed in zip(shape, self._fixed_sizes, strict=True)]
        padding = [(border, axis[-1].stop - length - border) for axis, length in zip(tiles, shape, strict=True)]
        padded = np.pad(planes, [(0, 0), *padding], "symmetric") if np.any(padding) else planes
        restored = np.empty((self.output_planes, down * shape[0], across * shape[1]), np.float32)
        for rows, columns in product(*tiles):
            try:
                output = self._run(padded[:, rows, columns])[0, self._kept]
                # Each tile overwrites the unreliable end of the one before it, and leaves out its own start.
                top, left = (self._overlap // 2 - border if span.start else 0 for span in (rows, columns))
                place = restored[
                    :,
                    down * (rows.start + top) : down * (rows.stop - 2 * border),
                    across * (columns.start + left) : across * (columns.stop - 2 * border),
                ]
                place[:] = output[:, down * top :, across * left :][:, : place.shape[1], : place.shape[2]]
            except Exception as error:
                raise RetinadError(
                    f"model {self._name} fails on a frame of shape {shape}: {runtime_complaint(error)}"
                ) from None
        return restored
