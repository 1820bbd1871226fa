"""Open what a command is given: one of the store's own images, or else somebody's file."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from retinad.formats import open_frames, open_singles
from retinad.formats.channel_files import as_channels, without_channel
from retinad.formats.descriptions import describe
from retinad.formats.names import natural_order, numbering
from retinad.formats.options import ReadOptions
from retinad.frames.sequence import Frames
from retinad.store.attributes import is_foreign
from retinad.store.layout import RAW, is_scan
from retinad.store.scan import Scan, StoredFrames


@contextmanager
def open_input(path: Path, options: ReadOptions, shown_path: str | None = None) -> Iterator[Frames]:
    """A scan's folder stands for its raw frames."""
    image = path / RAW if is_scan(path) else path
    if is_foreign(image):
        with open_frames(path, options, shown_path) as frames:
            yield frames
        return
    stored = StoredFrames(image)
    labels = Scan(image.parent).labels if is_scan(image.parent) else stored.metadata.get("labels", {})
    frames = Frames(stored.image.geometry, len(stored), stored.image.read, only=stored.present, labels=labels)
    yield describe(path, options, shown_path).applied_to(frames)


def open_inputs(paths: list[Path], options: ReadOptions) -> Iterator[tuple[str, Frames]]:
    """The scans that some paths hold, each with its name, and open until the next is asked for.

    Single images of one folder are one scan, and so are files that the pattern makes channels.
    """
    if len({numbering(str(path)) for path in paths}) == 1:  # a shell lists 10.png before 2.png
        paths = sorted(paths, key=lambda path: (path.parent, natural_order(path.name)))
    groups: dict[str, list[Path]] = {}
    for number, path in enumerate(paths):
        groups.setdefault(without_channel(path.as_posix(), options) or str(number), []).append(path)
    are_alike = len(groups) == len(paths) > 1 and len({path.parent for path in paths}) == 1
    if are_alike and all(map(Path.is_file, paths)) and (singles := open_singles(paths, options)):
        yield paths[0].resolve().parent.name, singles
        return
    for common, files in groups.items():
        with ExitStack() as stack:
            frames = as_channels([stack.enter_context(open_input(path, options)) for path in files], options)
            path = files[0] if len(files) == 1 else Path(common)
            name = (
                path.resolve().name
                if path.is_dir()
                else re.sub(r"[_. -]?\*", "", path.stem)
                if len(files) > 1
                else path.stem
            )
            yield name.removesuffix(".zarr").removesuffix(".ome"), frames
