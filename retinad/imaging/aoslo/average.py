"""Average a scanned video in three passes, each of which holds only a batch of frames.

1. While the frames arrive, match them to a reference that grows with them.
2. Match every frame to the finished reference. Then drop the poor ones, and take out the reference's distortion.
3. Lay the rows that are left on the retina, and add them up.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from retinad.arrays import Image, Pixels, Table
from retinad.errors import InputError
from retinad.frames.limits import check_frame
from retinad.imaging.aoslo.canvas import Canvas, Patch, lay
from retinad.imaging.aoslo.desinusoid import Matrix, checked_matrix
from retinad.imaging.aoslo.detail import Passband, choose_passband
from retinad.imaging.aoslo.distortion import scans_upwards, undistort
from retinad.imaging.aoslo.jitter import line_jitter
from retinad.imaging.aoslo.pattern import fixed_pattern, without_retina
from retinad.imaging.aoslo.raster import Looks, Raster, as_float, looks, survey, with_mask
from retinad.imaging.aoslo.reference import Mapper, Reference
from retinad.imaging.aoslo.refine import pursue
from retinad.imaging.aoslo.search import STRIP, search
from retinad.imaging.aoslo.selection import frame_table, motion_table, select
from retinad.imaging.aoslo.track import Numbers, Track, at_rest, widen

Video = Iterable[tuple[int, Pixels]]

BATCH = 10
SMALLEST_SIDE = 24
_SAMPLE = 16  # the most frames, spread over the video, that are kept to review the first pass by


@dataclass(frozen=True)
class Preview:
    """How the first pass stands. `x` and `y` are the latest frame's place, in pixels from the best early frame's.

    `image` is the running average of the motion channel, or the latest frame while none has matched.
    """

    image: Image
    x: float
    y: float
    kept: float


@dataclass(frozen=True)
class Average:
    """docs/ao-average.md describes the tables' columns."""

    image: Image
    counts: NDArray[np.int32]
    motion: Table
    frames: Table


def average_video(
    video: Video,
    *,
    threads: int,
    motion_channel: int = 0,
    interval_s: float | None = None,
    desinusoid: Matrix | None = None,
    show: Callable[[Preview], None] | None = None,
) -> Average:
    """Register and average (index, frame) pairs, in rising order of index. They are read three or four times.

    Frames are held a batch at a time, so the video must not write into one that it has handed over.
    """
    with ThreadPoolExecutor(max(threads, 1), "ao-average") as pool:
        job = _Job(video, motion_channel, desinusoid, pool.map if threads > 1 else map)
        reference = job.build_reference(show)
        if len(job.indices) == 1:
            raster, upwards, quality = job.lone_raster(), False, np.ones(1, np.float32)
            tracks = {0: replace(at_rest(*raster.shape), correlation=1.0)}
        elif reference is None:
            raise InputError(job.why_nothing_matches())
        else:
            reference = job.reviewed(reference)
            tracks, row_matches = job.match_again(reference)
            quality = select(tracks, row_matches, reference.view(), len(job.indices))
            if not tracks:
                raise InputError(job.why_nothing_matches())
            upwards = scans_upwards(tracks, job.indices)
            undistort(tracks, job.indices, upwards)
            raster = with_mask(reference.raster, [frame[motion_channel] for frame in job.sample.values()])
            _centre(tracks, raster.shape[1] % 8 / 2)  # the detail lacks these last columns
        image, counts, top, left = job.add_up(raster, tracks)

    rows = job.shape[-2]
    frames = frame_table(job.indices, tracks, quality, np.array(job.looks), rows)
    _centre(tracks, (raster.width - raster.columns.start - raster.columns.stop) / 2)  # the borders may differ
    times = np.arange(rows)[:: -1 if upwards else 1] / rows
    motion = motion_table(job.indices, tracks, raster.rows.start, (left, top), times, interval_s)
    return Average(image if len(job.shape) == 3 else image[0], counts, motion, frames)


def _centre(tracks: dict[int, Track], right: float) -> None:
    """Make the tracks follow the point of each row that is so far right of the one that they follow now."""
    for position, track in tracks.items() if right else ():
        tracks[position] = replace(
            track, x=track.x + (1 + track.stretch) * right, y=track.y + np.float32(track.tilt * right)
        )


class _Job:
    """The passes over one video. Frames are known by their position in it, and all have a channel axis."""

    def __init__(self, video: Video, channel: int, desinusoid: Matrix | None, each: Mapper) -> None:
        self.video, self.channel, self.desinusoid, self.each = video, channel, desinusoid, each
        self.shape: tuple[int, ...] = ()
        self.indices: list[int] = []
        self.looks: list[Looks] = []
        self.sample: dict[int, Pixels] = {}

    def batches(self) -> Iterator[tuple[int, list[Pixels]]]:
        """Each batch, after the position of its first frame. A later pass takes only the frames that the first saw."""
        is_first = not self.indices
        positions = {index: position for position, index in enumerate(self.indices)}
        if is_first:
            frames = (self._admit(index, frame) for index, frame in self.video)
        else:
            frames = (frame for index, frame in self.video if index in positions)
        first = 0
        while batch := [frame.reshape(-1, *self.shape[-2:]) for frame in islice(frames, BATCH)]:
            yield first, batch
            first += len(batch)
        if not self.indices:
            raise InputError("the video has no frames")
        if first != len(self.indices):
            raise InputError(f"the video had {len(self.indices)} frames, but gave {first} of them when read again")

    def _admit(self, index: int, frame: Pixels) -> Pixels:
        if not self.shape:
            self._check(frame)
        if frame.shape != self.shape:
            raise InputError(f"frame {index} has shape {frame.shape}, but the video began with {self.shape}")
        position, planes = len(self.indices), frame.reshape(-1, *self.shape[-2:])
        self.indices.append(index)
        self.looks.append(looks(planes[self.channel]))
        stride = 1 << (position // _SAMPLE).bit_length()
        if position % stride == 0:
            self.sample = {at: kept for at, kept in self.sample.items() if at % stride == 0} | {position: planes}
        return frame

    def _check(self, frame: Pixels) -> None:
        if frame.ndim not in (2, 3):
            raise InputError(f"a frame of shape {frame.shape} is not (rows, columns) or (channels, rows, columns)")
        check_frame(frame.shape, frame.dtype)
        channels = len(frame) if frame.ndim == 3 else 1
        if not 0 <= self.channel < channels:
            raise InputError(f"there is no channel {self.channel} to follow: the video has {channels}, counted from 0")
        if self.desinusoid is not None:
            self.desinusoid = checked_matrix(self.desinusoid, frame.shape[-1])
        if min(*frame.shape[-2:], frame.shape[-1] if self.desinusoid is None else len(self.desinusoid)) < SMALLEST_SIDE:
            raise InputError(
                f"frames of shape {frame.shape} are too small to register: it takes {SMALLEST_SIDE} pixels a side"
            )
        self.shape = frame.shape

    def build_reference(
        self, show: Callable[[Preview], None] | None, known: tuple[Raster, Passband] | None = None
    ) -> Reference | None:
        """The first pass. Batches that find no place start a rival reference, which takes over if it grows larger."""
        best: Reference | None = None
        rival: Reference | None = None
        for first, batch in self.batches():
            if not (best and best.add(first, batch)) and not (rival and rival.add(first, batch)):
                rival = self._start(first, batch, known) or rival
            if rival and (not best or len(rival.tracks) > len(best.tracks)):
                best, rival = rival, best
            if show and best:
                x, y = np.subtract(best.latest.gaze(), best.first.gaze()).tolist()
                show(Preview(best.running_average(), x, y, len(best.tracks) / (first + len(batch))))
            elif show:
                show(Preview(as_float(batch[-1][self.channel]), 0.0, 0.0, 0.0))
        return best

    def _start(self, first: int, batch: Sequence[Pixels], known: tuple[Raster, Passband] | None) -> Reference | None:
        if known and self._is_poor(range(first, first + len(batch))):
            return None
        known = known or (self._measure(self._clear(dict(enumerate(batch, first)))) if len(batch) > 1 else None)
        reference = known and Reference(*known, self.channel, self.each)
        return reference if reference and reference.add(first, batch) else None

    def _texture(self, positions: Iterable[int]) -> float:
        """That of the better frames among these. The very best may be a flash or a glint."""
        return float(np.quantile([self.looks[position].texture for position in positions], 0.8, method="lower"))

    def _is_poor(self, positions: Iterable[int]) -> bool:
        return self._texture(positions) < self._texture(self.sample) / 2

    def _clear(self, frames: dict[int, Pixels]) -> list[Pixels]:
        usual = self._texture(frames)
        return [frame for position, frame in frames.items() if usual / 2 <= self.looks[position].texture <= 2 * usual]

    def _measure(self, frames: Sequence[Pixels]) -> tuple[Raster, Passband] | None:
        raster = survey(frames[:: len(frames) // 6 + 1], self.channel, self.desinusoid)
        if min(raster.shape) < STRIP:
            return None
        return raster, choose_passband([raster.straighten(frame, self.channel) for frame in frames[:2]])

    def reviewed(self, reference: Reference) -> Reference:
        """Do the first pass again if it began on blurred or empty frames, or may have followed a fixed pattern."""
        clear, first = self._clear(self.sample), min(reference.tracks)
        began_badly = self._is_poor(range(first, min(first // BATCH * BATCH + BATCH, len(self.looks))))
        raster, passband = (began_badly and self._measure(clear)) or (reference.raster, reference.passband)
        pattern = fixed_pattern([raster.straighten(frame, self.channel) for frame in clear], passband, self.each)
        if pattern is None and not began_badly:
            return reference
        again = self.build_reference(None, (raster, replace(passband, pattern=pattern)))
        if again and pattern is not None:
            again.passband = without_retina(
                again, {at: raster.straighten(frame, self.channel) for at, frame in self.sample.items()}
            )
        return again or reference

    def lone_raster(self) -> Raster:
        if not self.looks[0].spread:
            raise InputError(self.why_nothing_matches())
        return survey([self.sample[0]], self.channel, self.desinusoid)

    def why_nothing_matches(self) -> str:
        planes = [as_float(frame[self.channel]) for frame in self.sample.values()]
        if not any((plane[np.isfinite(plane)] != plane[np.isfinite(plane)][:1]).any() for plane in planes):
            return "there is nothing to match: the frames are blank"
        return f"there is nothing to match: no two of the {len(self.indices)} frames share detail above their noise"

    def match_again(self, reference: Reference) -> tuple[dict[int, Track], Numbers]:
        """The second pass. Also returns each row's mean correlation, as a share of its frame's."""
        view, earlier, passband = reference.view(), reference.tracks, reference.passband
        tracks: dict[int, Track] = {}
        matches, hint = np.zeros((2, reference.raster.shape[0])), next(iter(earlier.values()))

        def match(hint: Track, frame: Pixels, track: Track | None) -> tuple[Track, Image] | None:
            plane = reference.raster.straighten(frame, self.channel)
            detail, rough = passband.detail(plane), track.only(widen(track.placed, STRIP)) if track else None
            if not rough or not rough.placed.all():
                rough = search(detail, view, track or hint) or rough
            found = pursue(detail, view, rough) if rough else None
            if not found or passband.pattern is not None:
                return found
            jitter = line_jitter(passband.detail(plane, rows_apart=True).pixels, view.patch, found[0])
            return replace(found[0], jitter=jitter), found[1]

        for first, batch in self.batches():
            known = [earlier.pop(position, None) for position in range(first, first + len(batch))]
            for position, found in enumerate(self.each(partial(match, hint), batch, known), first):
                if found:
                    tracks[position] = hint = found[0]
                    matches += np.nan_to_num(found[1]) / hint.correlation, np.isfinite(found[1])
        with np.errstate(invalid="ignore"):
            return tracks, matches[0] / matches[1]

    def add_up(self, raster: Raster, tracks: dict[int, Track]) -> tuple[Image, NDArray[np.int32], int, int]:
        """The third pass: the average, the counts of the motion channel, and the top and left of both."""
        canvases = [Canvas() for _ in self.sample[0]]

        def laid(position: int, frame: Pixels) -> list[Patch]:
            channels = range(len(frame) if position in tracks else 0)
            return [lay(raster.straighten(frame, channel), tracks[position]) for channel in channels]

        for first, batch in self.batches():
            for patches in self.each(laid, range(first, first + len(batch)), batch):
                for canvas, patch in zip(canvases, patches, strict=False):
                    canvas.add(patch)
        followed = canvases[self.channel]
        if not followed.counts.any():
            raise InputError("there is nothing to average: too many pixels are NaN or infinite")
        rows, columns = (np.flatnonzero(followed.counts.any(axis=axis)) for axis in (1, 0))
        seen = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        image = np.array([canvas.mean().pixels[seen] for canvas in canvases])
        return (
            image,
            followed.counts[seen].astype(np.int32),
            followed.top + int(rows[0]),
            followed.left + int(columns[0]),
        )
