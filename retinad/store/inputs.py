"""Open what a command or the watcher is given: one of the store's own images, somebody's file, or a folder of them."""

import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from retinad.errors import InputError, UsageError
from retinad.formats.base import BLOCK_BYTES
from retinad.formats.channel_files import as_channels, without_channel
from retinad.formats.descriptions import describe
from retinad.formats.files import SERIES_LABEL, blaming, open_file
from retinad.formats.names import ending, is_hidden, is_image, is_zarr, natural_order
from retinad.formats.numbering import grouped
from retinad.formats.options import ReadOptions
from retinad.formats.pieces import Piece, assemble_all, piece_of
from retinad.frames.sequence import Frames
from retinad.store.attributes import is_foreign
from retinad.store.layout import RAW, is_scan
from retinad.store.scan import Scan, StoredFrames

OnError = Callable[[InputError], None]
MOST_LISTED = 20
NO_OPTIONS = ReadOptions()


class _Found(NamedTuple):
    source: str  # the name of its file or folder
    frames: Frames
    files: Sequence[Path] = ()  # those that must be open while it is read
    number: int = 0  # among their series


def _raise(error: InputError) -> None:
    raise error


@contextmanager
def open_series(path: Path, options: ReadOptions, shown_path: str | None = None) -> Iterator[list[Frames]]:
    """The series of a file or a Zarr store. A scan's folder stands for its raw frames."""
    if path.is_file() or is_foreign(image := path / RAW if is_scan(path) else path):
        with open_file(path, options, shown_path) as series:
            yield series
        return
    stored = StoredFrames(image)
    labels = Scan(image.parent).labels if is_scan(image.parent) else stored.metadata.get("labels", {})
    yield [describe(path, options, shown_path).applied_to(stored.frames(labels))]


@contextmanager
def open_input(path: Path | Sequence[Path], options: ReadOptions = NO_OPTIONS) -> Iterator[Frames]:
    """The one series that a file, a folder or some files hold, or that the option `series` chooses."""
    paths = [path] if isinstance(path, Path) else path
    where = str(paths[0]) if len(paths) == 1 else "the input"
    if len(paths) == 1 and not _is_folder(paths[0]):
        with open_series(paths[0], options) as series:
            yield _chosen([_Found("", frames) for frames in series], options.series, where).frames
        return
    found = _chosen(list(_find(paths, options, _raise)), options.series, where)
    with ExitStack() as stack:
        yield _open_together(found.files, options, stack)[found.number] if found.files else found.frames


def open_inputs(paths: list[Path], options: ReadOptions, on_error: OnError = _raise) -> Iterator[tuple[str, Frames]]:
    """Every series that some paths hold, each with its name, and open until the next is asked for.

    Numbered pictures and DICOM slices are put together, and so are files that the pattern makes channels. `on_error`
    hears of a file that cannot be opened.
    """
    if options.series is not None:
        for path in paths:
            with ExitStack() as stack:
                try:
                    frames = stack.enter_context(open_input(path, options))
                except InputError as error:
                    on_error(error)
                    continue
                yield f"{name_of(path)}_{options.series}", frames
        return
    has_any = False
    with closing(_find(paths, options, on_error)) as found:
        for each in found:
            has_any = True
            yield each.source, each.frames
    if not has_any:
        raise InputError(f"no image could be read from {', '.join(map(str, paths))}")


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_zarr(path) and not is_scan(path)


def _listed(paths: Sequence[Path], on_error: OnError) -> list[Path]:
    """A folder stands for its image files, or if it has none for those of its subfolders, as on a DICOM disc."""

    def within(folder: Path) -> list[Path]:
        with blaming(folder):
            entries = sorted(os.scandir(folder), key=lambda entry: natural_order(entry.name))
        images = [folder / entry.name for entry in entries if is_image(entry) or is_scan(folder / entry.name)]
        below = (entry for entry in entries if entry.is_dir() and not entry.is_symlink() and not is_hidden(entry.name))
        return images or [image for entry in below for image in within(folder / entry.name)]

    files = []
    for path in paths:
        files += (images := within(path) if _is_folder(path) else [path])
        if not images:
            on_error(InputError(f"there are no image files in {path}"))
    return list(dict.fromkeys(files))


def _open_together(files: Sequence[Path], options: ReadOptions, stack: ExitStack) -> list[Frames]:
    return as_channels([stack.enter_context(open_series(path, options)) for path in files], options)


def _find(given: Sequence[Path], options: ReadOptions, on_error: OnError) -> Generator[_Found, None, None]:
    paths, pieces, room = _listed(given, on_error), list[Piece](), BLOCK_BYTES
    covered: set[Path] = set()  # by a series that is spread over files
    for files in grouped(paths, lambda path: without_channel(path.as_posix(), options) or path):
        if files[0] in covered:
            continue
        with ExitStack() as stack:
            try:
                series = _open_together(files, options, stack)
                piece = piece_of(files[0], series) if len(files) == 1 and list(given) != files else None
                if piece and len(series[0]) == 1 and (room := room - piece.geometry.frame_bytes) >= 0:
                    piece = replace(piece, pixels=series[0].read(0))
            except InputError as error:
                on_error(error)
                continue
            if piece:
                pieces.append(piece)
                continue
            common = without_channel(files[0].as_posix(), options) if len(files) > 1 else None
            name = re.sub(r"[_. -]?\*", "", name_of(Path(common))) if common else name_of(files[0])
            for number, frames in enumerate(series):
                covered.update(frames.files)
                yield _Found(f"{name}_{frames.name}" if len(series) > 1 else name, frames, files, number)
    for together in grouped(assemble_all(pieces, options), lambda each: next(iter(each.indices)).parent):
        for number, each in enumerate(together, 1):
            first = next(iter(each.indices))
            name, part = name_of(first.parent), each.frames.name.replace("#", "").strip("_-. ") or str(number)
            is_lone = len(each.indices) == 1 and (len(together) > 1 or first in given)
            yield _Found(name_of(first) if is_lone else name if len(together) == 1 else f"{name}_{part}", each.frames)


def name_of(path: Path) -> str:
    name = path.resolve().name if path.is_dir() else path.name[: len(path.name) - len(ending(path.name))]
    return name.removesuffix(".zarr").removesuffix(".ome")


def _chosen(found: list[_Found], choice: int | str | None, where: str) -> _Found:
    if not found:
        raise InputError(f"there is no image in {where}")
    if choice is None and len(found) == 1:
        return found[0]
    if str(choice).isdecimal() and 1 <= int(choice or 0) <= len(found):
        return found[int(choice or 0) - 1]
    named = [each for each in found if choice in (each.frames.name, each.source, each.frames.labels.get("eye"))]
    if choice and len(named) == 1:
        return named[0]
    listed = [f"{number}: {_summary(each)}" for number, each in enumerate(found[:MOST_LISTED], 1)]
    problem = "choose one" if choice is None else f"{choice!r} does not name one of them, so choose one"
    more = ["..."] * (len(found) > MOST_LISTED)
    raise UsageError(
        "\n  ".join([f"{where} holds {len(found)} series; {problem} with --series NUMBER", *listed, *more])
    )


def _summary(found: _Found) -> str:
    frames = found.frames
    name, sizes = frames.name or found.source, "x".join(map(str, (len(frames), *frames.geometry.shape)))
    words = [repr(name)] * bool(name) + [f"{sizes} {frames.geometry.dtype.name}"]
    return ", ".join(words + [f"{key} {value!r}" for key, value in frames.labels.items() if key != SERIES_LABEL])
