"""The reference: it starts as the best frame, and becomes the average of all that match it.

A frame that sees past its edge lends it those rows for a moment. What other frames then match there is added, so
every part of the reference was seen twice, and a frame torn by a microsaccade leaves nothing behind.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from retinad.arrays import Image, Mask, Pixels
from retinad.imaging.aoslo.canvas import Canvas, Patch, lay
from retinad.imaging.aoslo.detail import Detail, Passband, correlate, peak, spectrum
from retinad.imaging.aoslo.raster import Raster
from retinad.imaging.aoslo.refine import pursue
from retinad.imaging.aoslo.search import PIECES, STRIP, View, search
from retinad.imaging.aoslo.track import Track, at_rest, through, widen

Mapper = Callable[..., Iterator[Any]]  # `map`, perhaps over threads
_CANDIDATES = 3
_FAILED_LOANS = 2  # in one batch


def _locate(view: View, detail: Detail, hint: Track, pieces: int = PIECES) -> Track | None:
    rough = search(detail, view, hint, pieces)
    found = pursue(detail, view, rough) if rough else None
    return found[0] if found else None


def _locate_on_loan(view: View, detail: Detail, hint: Track | None) -> Track | None:
    """In one piece only, so that a tear in the lent rows is not copied."""
    return _locate(view, detail, hint, pieces=1) if hint else None


class Reference:
    def __init__(self, raster: Raster, passband: Passband, channel: int, each: Mapper) -> None:
        self.raster, self.passband, self._channel, self._each = raster, passband, channel, each
        self.canvas, self._picture = Canvas(), Canvas()
        self._unshown: list[tuple[Pixels, Track]] = []
        self.tracks: dict[int, Track] = {}  # by the frame's position in the video
        self._unit = 0.0  # the first frame's strength
        self.first = self.latest = at_rest(raster.shape[0], raster.shape[1] // 8 * 8)

    def view(self, loan: Patch | None = None, gain: float = 1.0) -> View:
        """The mean so far, with a loan wherever that is blank."""
        if loan:
            self.canvas.cover(loan)
        patch = self.canvas.mean()
        if loan:
            under = patch.pixels[loan.top - patch.top :, loan.left - patch.left :]
            under = under[: len(loan.pixels), : loan.pixels.shape[1]]
            np.copyto(under, loan.pixels * np.float32(gain), where=np.isnan(under))
        return View(patch, self.passband)

    def add(self, first: int, frames: Sequence[Pixels]) -> bool:
        """Match a batch whose first frame has that position, and say whether any of it matched.

        All its frames see the same reference, so the result does not depend on the threads.
        """
        details = list(self._each(self.detail, frames))
        if self.tracks:
            view = self.view()
            tracks = list(self._each(lambda detail: _locate(view, detail, self.latest), details))
        else:
            tracks = self._start(details)
        self._paint(details, tracks)
        if any(tracks) and not self.tracks:
            self._retry(details, tracks)
        while any(tracks) and self._extend(details, tracks) and self._retry(details, tracks):
            pass
        for position, track in enumerate(tracks, first):
            if track:
                self.tracks[position] = self.latest = track
        self._unshown = [(frame, track) for frame, track in zip(frames, tracks, strict=True) if track][::-3]
        return any(tracks)

    def detail(self, frame: Pixels) -> Detail:
        return self.passband.detail(self.raster.straighten(frame, self._channel))

    def running_average(self) -> Image:
        """Of the frames themselves rather than their detail, and of every third one only, to save time."""
        while self._unshown:
            frame, track = self._unshown.pop()
            self._picture.add(lay(self.raster.straighten(frame, self._channel), track))
        return self._picture.mean().pixels

    def _paint(self, details: Sequence[Detail], tracks: Sequence[Track | None]) -> None:
        """Add the placed rows at their own strength, so that a dim part of the retina is dim in the reference too."""
        found = [(detail, track) for detail, track in zip(details, tracks, strict=True) if track]
        for (detail, _), patch in zip(found, self._each(lambda pair: lay(pair[0].pixels, pair[1]), found), strict=True):
            self._unit = self._unit or detail.strength
            self.canvas.add(patch, detail.strength / self._unit)

    def _start(self, details: Sequence[Detail]) -> list[Track | None]:
        """Try the frames that are most like two others: those are sharp, and the eye was calm in them."""
        spectra = [spectrum(detail.coarse, detail.coarse.shape) for detail in details]
        likeness = np.zeros((len(details), len(details) + 1))
        for one in range(len(details)):
            for other in range(max(one - 2, 0), one) if len(details) > 5 else range(one):
                likeness[one, other] = likeness[other, one] = peak(correlate(spectra[one], spectra[other]))[0]
        merit = np.sort(likeness)[:, -2:].sum(axis=1) * np.sqrt([detail.strength for detail in details])

        best: list[Track | None] = [None] * len(details)
        for candidate in np.argsort(-merit, kind="stable")[:_CANDIDATES]:
            view = self.view(lay(details[candidate].pixels, self.latest))
            hints = [None if at == candidate else self.latest for at in range(len(details))]
            tracks = list(self._each(partial(_locate_on_loan, view), details, hints))
            best = max(best, tracks, key=lambda tracks: sum(track.placed.sum() for track in tracks if track))
            shares = [track.placed.sum() / max((~view.is_blank(track)).sum(), 1) for track in tracks if track]
            if 2 * len(shares) >= len(details) and np.median(shares) > 0.85:
                break
        return best

    def _extend(self, details: Sequence[Detail], tracks: list[Track | None]) -> bool:
        """Grow by what the batch saw past the edge, and add those rows to its tracks. Says whether there were any."""
        lenders: set[int] = set()
        failures = 0
        while failures < _FAILED_LOANS:
            view = self.view()
            beyond = {at: ~track.placed & view.is_blank(track) for at, track in enumerate(tracks) if track}
            beyond = {at: rows for at, rows in beyond.items() if rows.sum() >= STRIP}
            if len(beyond) < 2 or not beyond.keys() - lenders:
                break
            lender = max(beyond.keys() - lenders, key=lambda at: (beyond[at].sum(), at))
            lenders.add(lender)
            lent = tracks[lender]
            assert lent
            loan = lay(details[lender].pixels, lent.only(widen(beyond.pop(lender), 6)))
            view = self.view(loan, details[lender].strength / self._unit)
            asked = [track if at in beyond else None for at, track in enumerate(tracks)]
            again = list(self._each(partial(_locate_on_loan, view), details, asked))
            gained = [_gained(old, new) for old, new in zip(tracks, again, strict=True)]
            self._paint(details, gained)
            failures += sum(track.placed.sum() for track in gained if track) < STRIP
            for at, (old, new) in enumerate(zip(tracks, gained, strict=True)):
                if old and new:
                    tracks[at] = _joined(old, new)
        return len(lenders) > failures

    def _retry(self, details: Sequence[Detail], tracks: list[Track | None]) -> bool:
        """Look again for the frames that were lost, and say whether any was found."""
        lost = [at for at, track in enumerate(tracks) if not track]
        if not lost:
            return False
        view, hint = self.view(), next(track for track in reversed(tracks) if track)
        found = list(self._each(lambda at: _locate(view, details[at], hint), lost))
        self._paint([details[at] for at in lost], found)
        for at, track in zip(lost, found, strict=True):
            tracks[at] = track
        return any(found)


def _gained(old: Track | None, new: Track | None) -> Track | None:
    """The rows that only the new track placed."""
    if not old or not new:
        return None
    rows: Mask = new.placed & ~old.placed
    return new.only(new.placed & widen(rows, 1)) if rows.any() else None


def _joined(old: Track, new: Track) -> Track:
    placed = old.placed | new.placed
    places = np.where(new.placed, [new.x, new.y], [old.x, old.y])
    return replace(through(places, placed, old.tilt, placed), stretch=old.stretch)
