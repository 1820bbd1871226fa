"""Register a scanned adaptive-optics video row by row, and average it."""

import logging
from collections.abc import Iterator

import numpy as np
from pydantic import Field, NonNegativeInt

from retinad.arrays import Pixels
from retinad.errors import InputError, UsageError
from retinad.frames.geometry import Geometry
from retinad.frames.labels import may_be_confocal
from retinad.imaging.aoslo.average import Preview, average_video
from retinad.imaging.aoslo.desinusoid import Matrix, matrix_from_ruling
from retinad.processors.array_settings import ArrayOrPath, load_array, sha256_of
from retinad.processors.base import Output, Processor, Stream
from retinad.quality.spectrum import sharpness
from retinad.settings import Settings, unknown
from retinad.simulate.aoslo import Eye, Scanner, cone_retina, film

log = logging.getLogger("retinad")

REASONS = ("blink", "defocus", "no match")
_FULLEST_MATRIX = 0.08  # its mean weight over its largest; a ruling is far more evenly bright


class AoAverageSettings(Settings):
    motion_channel: NonNegativeInt | str | None = Field(None, description="by default the first confocal one")
    desinusoid: ArrayOrPath = Field(None, description="a picture or video of a ruling, or a resampling matrix")
    desinusoid_variable: str | None = Field(None, description="in a MATLAB file that holds several arrays")


def _as_matrix(array: Pixels) -> Matrix:
    if array.ndim < 2 or array.dtype.kind not in "buif":
        raise UsageError("desinusoid must be a picture of a ruling or a matrix, or the path of a file that holds one")
    weights = np.abs(array.astype(float))
    if array.ndim == 2 and not weights.mean() > _FULLEST_MATRIX * weights.max():
        return np.asarray(array, np.float32)
    try:
        return matrix_from_ruling(array)
    except InputError as error:
        raise UsageError(f"desinusoid: {error}") from None


class _Video:
    """The stream as `average_video` takes it. It remembers the latest frame, for the gauge of the focus."""

    def __init__(self, frames: Stream[Pixels]) -> None:
        self._frames = frames

    def __iter__(self) -> Iterator[tuple[int, Pixels]]:
        for index, self.latest in self._frames.numbered():  # noqa: B020
            yield index, self.latest


class AoAverage(Processor[Pixels]):
    settings_type = AoAverageSettings
    settings: AoAverageSettings
    channels_together = True
    timeout_s = 300.0

    def __init__(self, settings: AoAverageSettings) -> None:
        super().__init__(settings)
        self._matrix = None
        if settings.desinusoid is not None:
            self._matrix = _as_matrix(load_array("desinusoid", settings.desinusoid, settings.desinusoid_variable))
            self.model_sha256 = sha256_of(self._matrix)

    def _motion_channel(self, geometry: Geometry) -> int:
        chosen, names = self.settings.motion_channel, geometry.channels
        if chosen is None:
            return next((number for number, name in enumerate(names) if may_be_confocal(name)), 0)
        if chosen not in (*names, *range(geometry.channel_count)):
            known = [*names, *map(str, range(geometry.channel_count))]
            raise UsageError(unknown("motion_channel", str(chosen), known))
        return names.index(chosen) if isinstance(chosen, str) else chosen

    def prepare(self, frame: Pixels) -> Pixels:
        return frame

    def reduce(self, frames: Stream[Pixels]) -> Output:
        video, channel = _Video(frames), self._motion_channel(frames.geometry)

        def show(preview: Preview) -> None:
            gauges = {"eye_x": preview.x, "eye_y": preview.y, "frames_kept": preview.kept}
            frames.show(
                lambda: Output(
                    preview.image, gauges=gauges | {"sharpness": sharpness(np.nan_to_num(video.latest[channel]))}
                )
            )

        average = average_video(
            video,
            threads=frames.threads,
            motion_channel=channel,
            interval_s=frames.geometry.interval_s,
            desinusoid=self._matrix,
            show=show,
        )
        kept, reasons = average.frames["used"] > 0, average.frames["dropped"]
        dropped = {reason: int(np.count_nonzero(reasons == reason)) for reason in REASONS}
        why = "".join(f"; {reason}: {count}" for reason, count in dropped.items() if count)
        log.info("ao-average kept %d of %d frames%s", kept.sum(), len(kept), why)
        summary = {
            "frames": len(kept),
            "frames_kept": kept.sum(),
            "rows_used_percent": 100 * average.frames["used"].mean(),
        }
        summary |= {f"frames_{reason.replace(' ', '_')}": count for reason, count in dropped.items()}
        tables = {"motion": average.motion, "frames": average.frames, "averaging": summary}
        return Output(average.image, tables, {"frames_kept": kept.mean()}, {"counts": average.counts})

    def warm_up(self) -> None:
        average_video(film(cone_retina((128, 128))[0], 12, Eye(saccade=3), Scanner(96, 96, odd_lag=0.5)), threads=1)
