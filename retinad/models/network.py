"""An image-to-image network that takes frames of any size, whatever sizes its ONNX file accepts."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import Field, PositiveFloat, field_validator

from retinad.errors import RetinadError, UsageError
from retinad.models.normalise import Mask, Method, Picture, local_mean, measure_levels
from retinad.models.session import open_session, runtime_complaint
from retinad.settings import Device, Settings, parse

Normalisation = Method | PositiveFloat
Margin = Annotated[int, Field(ge=0, le=512)]
Multiple = Annotated[int, Field(ge=1, le=256)]

Member = TypeVar("Member")

_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
_EXPECTED = (
    "expected one float input of shape (1, frames, height, width) with an odd number of frames, "
    "and a first output of one frame that is as large, or smaller by the same border on each side"
)
_MARGINS_PER_TILE = 10  # so that the overlaps cost little


class Usage(Settings):
    """How a network is to be fed. These are also the keys that are read from an ONNX file's metadata."""

    normalisation: Normalisation = "minmax"
    margin: Margin = 32
    multiple: Multiple = 16
    tile: int = Field(384, ge=64, le=4096)  # a longer side is cut into tiles, unless the margin asks for more
    keep_brightness: bool = False  # give the output the input's local mean
    inputs: Literal["frames", "pilot"] = "frames"  # "pilot" is for the networks that `retinad train` makes for OCT


class NetworkSettings(Settings):
    model: str = "default"  # a shipped name, or the path of an ONNX file
    device: Device = "auto"
    # Each of these, if set, overrides the file's metadata.
    normalisation: Normalisation | None = None
    margin: Margin | None = None
    multiple: Multiple | None = None
    keep_brightness: bool | None = None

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


def _is_stack_of_frames(sizes: list[int | None], has_middle: bool) -> bool:
    if len(sizes) != 4:
        return False
    batch, frames, _, width = sizes
    channels_come_last = width is not None and width < 8
    return batch in (None, 1) and ((frames or 1) % 2 == 1 or not has_middle) and not channels_come_last


class TiledNetwork:
    """Checks on creation that the file fits, by reading its signature and by running it."""

    def __init__(self, name: str, settings: NetworkSettings) -> None:
        session = open_session(name, settings.device)
        self._runtime, self._name, self.device, self.sha256 = session.runtime, name, session.device, session.sha256
        overrides = settings.model_dump(include=set(Usage.model_fields), exclude_none=True)
        metadata = self._runtime.get_modelmeta().custom_metadata_map
        stated = {key: metadata[key] for key in Usage.model_fields if key in metadata}
        self.usage = parse(Usage, stated | overrides, f"the metadata of model {name}")

        inputs = self._runtime.get_inputs()
        if len(inputs) != 1:
            raise self._misfit(f"it has {len(inputs)} inputs")
        sizes = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape]
        if inputs[0].type not in _DTYPES or not _is_stack_of_frames(sizes, self.usage.inputs == "frames"):
            raise self._misfit(f"its input is {inputs[0].type} of shape {inputs[0].shape}")
        self._input, self._dtype = inputs[0].name, _DTYPES[inputs[0].type]
        self.frames = sizes[1] or 1
        self._fixed_sizes = sizes[2:]
        self._border = self._probe()
        self._overlap = 2 * _round_up(max(self.usage.margin, self._border), self.usage.multiple)
        if any(size and size <= self._overlap for size in self._fixed_sizes):
            raise UsageError(f"model {name} takes only tiles of {sizes[2:]} pixels: set margin to under half of that")

    def _misfit(self, finding: str) -> UsageError:
        return UsageError(f"model {self._name} does not fit: {finding}; {_EXPECTED}")

    def _run(self, tile: Picture) -> Any:
        return self._runtime.run(None, {self._input: np.ascontiguousarray(tile[None], self._dtype)})[0]

    def _probe(self) -> int:
        """The border that the output lacks on each side. Odd multiples show up a wrong `multiple`."""
        step = self.usage.multiple
        free = ((64 // step | 1) * step, ((64 // step | 1) + 2) * step)
        shape = (self.frames, *(fixed or size for fixed, size in zip(self._fixed_sizes, free, strict=True)))
        try:
            output = np.asarray(self._run(np.linspace(0, 1, np.prod(shape), dtype=np.float32).reshape(shape)))
        except Exception as error:
            raise UsageError(
                f"model {self._name} fails on an input of shape {(1, *shape)}; if it needs sizes that divide by more "
                f"than {step}, set multiple: {runtime_complaint(error)}"
            ) from None
        border = (shape[-1] - output.shape[-1]) // 2 if output.ndim else -1
        size = (shape[1] - 2 * border, shape[2] - 2 * border)
        if border < 0 or output.shape not in [(1, 1, *size), (1, self.frames, *size)] or output.dtype.kind != "f":
            raise self._misfit(f"an input of shape {(1, *shape)} gives {output.dtype} of shape {output.shape}")
        return border

    def _tiles(self, length: int, fixed: int | None) -> list[slice]:
        """Overlapping tiles of one size that cover an axis with its borders. The last may reach beyond it."""
        length = _round_up(length + 2 * self._border, self.usage.multiple)
        largest = fixed or max(self.usage.tile, _MARGINS_PER_TILE * self._overlap // 2)
        count = max(1, -(-(length - self._overlap) // (largest - self._overlap)))
        size = fixed or _round_up(-(-(length - self._overlap) // count) + self._overlap, self.usage.multiple)
        starts = (max(0, min(index * (size - self._overlap), length - size)) for index in range(count))
        return [slice(start, start + size) for start in starts]

    def restore(self, frames: Sequence[Picture], blanks: Sequence[Mask | None]) -> Picture:
        """Normalise finite frames by the middle one's levels, run the network, and return to their units."""
        middle, blank = frames[len(frames) // 2], blanks[len(frames) // 2]
        levels = measure_levels(middle, self.usage.normalisation, blank)
        normalised = np.stack([levels.apply(frame) for frame in frames])
        for channel, mask in zip(normalised, blanks, strict=True):
            if mask is not None:
                channel[mask] = 0
        restored = levels.undo(self(normalised))
        if self.usage.keep_brightness:
            restored += local_mean(middle - restored, blank)
        if not np.isfinite(restored).all():
            raise RetinadError("the network's output holds NaN or infinity; check the model's normalisation")
        return restored

    def __call__(self, frames: Picture) -> Picture:
        """Map normalised frames of shape (frames, rows, columns) to one of shape (rows, columns)."""
        shape, border = frames.shape[1:], self._border
        tiles = [self._tiles(length, fixed) for length, fixed in zip(shape, self._fixed_sizes, strict=True)]
        padding = [(border, axis[-1].stop - length - border) for axis, length in zip(tiles, shape, strict=True)]
        padded = np.pad(frames, [(0, 0), *padding], "symmetric") if np.any(padding) else frames
        restored = np.empty(np.subtract(padded.shape[1:], 2 * border), np.float32)
        for rows, columns in product(*tiles):
            try:
                output = self._run(padded[:, rows, columns])[0]
                place = restored[rows.start : rows.stop - 2 * border, columns.start : columns.stop - 2 * border]
                # Each tile overwrites the unreliable end of the one before it, and leaves out its own start.
                top, left = (self._overlap // 2 - border if span.start else 0 for span in (rows, columns))
                place[top:, left:] = output[len(output) // 2, top:, left:]
            except Exception as error:
                raise RetinadError(
                    f"model {self._name} fails on a frame of shape {shape}: {runtime_complaint(error)}"
                ) from None
        return restored[: shape[0], : shape[1]]
