"""Files that hold one channel each of the same frames, such as v1_confocal.avi and v1_split.avi."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from retinad.errors import InputError
from retinad.formats.descriptions import CHANNEL_GROUP
from retinad.formats.options import ReadOptions
from retinad.frames.sequence import Frames


def without_channel(shown_path: str, options: ReadOptions) -> str | None:
    """What the paths of one scan's files have in common, as in v1_*.avi. None if the file's name gives no channel."""
    found = re.search(options.pattern, shown_path) if options.pattern else None
    if not found or not found.groupdict().get(CHANNEL_GROUP) or "/" in shown_path[found.start(CHANNEL_GROUP) :]:
        return None
    return f"{shown_path[: found.start(CHANNEL_GROUP)]}*{shown_path[found.end(CHANNEL_GROUP) :]}"


def as_channels(files: Sequence[list[Frames]], options: ReadOptions) -> list[Frames]:
    """Pair the series of some files, in the order of the option `channels`, or else of the channels' names."""
    if len(set(map(len, files))) > 1:
        raise InputError("they hold different numbers of series")
    return files[0] if len(files) == 1 else [_paired(series, options) for series in zip(*files, strict=True)]


def _paired(files: Sequence[Frames], options: ReadOptions) -> Frames:
    listed = options.channels or ()
    files = sorted(files, key=lambda file: ([*listed, name := file.geometry.channels[0]].index(name), name))
    first, names = files[0], tuple(file.geometry.channels[0] for file in files)
    labels = {key: value for file in files for key, value in file.labels.items()}
    inverted_from = first.geometry.inverted_from
    for name, file in zip(names, files, strict=True):
        kinds = [f"{len(each)} frames of {each.geometry.shape} {each.geometry.dtype}" for each in (file, first)]
        if kinds[0] != kinds[1] or len(file.geometry.shape) > 2 or file.geometry.inverted_from != inverted_from:
            raise InputError(f"channel {name} has {kinds[0]}, and {names[0]} has {kinds[1]}")
        if list(file.present) != list(first.present):
            raise InputError(f"the channels {name} and {names[0]} lack different frames")
        if not file.labels.items() <= labels.items():
            raise InputError(f"channel {name} has the labels {file.labels}, and another has {labels}")
    geometry = replace(first.geometry, shape=(len(files), *first.geometry.shape), channels=names)
    return replace(
        first, geometry=geometry, labels=labels, read=lambda index: np.stack([file.read(index) for file in files])
    )
