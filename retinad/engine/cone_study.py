"""From a raw AO video to its average, its cones and their pictures, saved as files."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from retinad.arrays import Table
from retinad.engine.calls import chosen_channels
from retinad.engine.in_memory import process
from retinad.engine.recipes import load_chain, with_keys
from retinad.errors import InputError
from retinad.formats.channel_files import without_channel
from retinad.formats.csv_tables import write_csv
from retinad.formats.names import is_image, is_zarr
from retinad.formats.options import ReadOptions
from retinad.formats.pieces import piece_of
from retinad.formats.writers import Outgoing, write_tiff
from retinad.frames.sequence import Frames
from retinad.frames.tables import joined, labelled, with_first_column
from retinad.processors.cones import ConeCounter
from retinad.quality import save_density_map, save_voronoi
from retinad.store.attributes import RawInfo, Step, read_info
from retinad.store.inputs import open_series
from retinad.store.layout import RAW, is_scan, safe_name, scan_folders
from retinad.store.outputs import whole_or_nothing

AO_CHAIN = ("ao-average", "ao-cnn", "cones")
SCALE_LABELS = ("pixels_per_degree", "axial_length_mm")  # they differ from one eye or scan to the next


def study_steps(keys: Mapping[str, Any], restore: bool) -> list[Step]:
    """A key that names no step is for `cones`."""
    steps = [Step(processor=name) for name in AO_CHAIN if restore or name != "ao-cnn"]
    steps = with_keys(steps, {key if "." in key else f"cones.{key}": value for key, value in keys.items()})
    settings = steps[-1].settings
    scale = (
        dict.fromkeys(SCALE_LABELS, 24) if settings.keys() & set(SCALE_LABELS) else {}
    )  # the labels may hold the rest
    load_chain([*steps[:-1], Step(processor="cones", settings=scale | settings)])  # a mistake shows before any work
    return steps


def videos_in(paths: Sequence[Path], options: ReadOptions) -> list[list[Path]]:
    """The paths of each video. A folder of scans stands for those that are not OCT, and one of videos for its files."""
    found: list[Path] = []
    for path in paths:
        is_plain_folder = path.is_dir() and not is_scan(path) and not is_zarr(path)
        if is_plain_folder and (scans := list(scan_folders(path))):
            found += [folder for folder in scans if "oct" not in read_info(RawInfo, folder / RAW).modality]
        elif is_plain_folder and (files := sorted(filter(is_image, path.iterdir()))) and _is_video(files[0], options):
            found += files
        else:
            found.append(path)
    groups: dict[str | Path, list[Path]] = {}
    for path in dict.fromkeys(found):
        groups.setdefault(without_channel(path.as_posix(), options) or path, []).append(path)
    return list(groups.values())


def _is_video(path: Path, options: ReadOptions) -> bool:
    try:
        with open_series(path, options) as series:
            return piece_of(path, series) is None and not any(frames.files for frames in series)
    except InputError:
        return True  # then each file has its own line, and its own cause


def unused_stem(name: str, used: set[str]) -> str:
    stems = (safe_name(name, 100) + f"-{number}" * (number > 1) for number in count(1))
    stem = next(stem for stem in stems if stem.casefold() not in used)
    used.add(stem.casefold())
    return stem


def measure_video(
    name: str, frames: Frames, steps: list[Step], stem: Path, overwrite: bool, threads: int | None
) -> Table:
    """Save the files whose names start with `stem`. Returns the mosaic's statistics, a line for each channel."""
    *imaging, counting = steps
    scale = (
        {}
        if counting.settings.get("pixel_um")
        else {key: frames.labels[key] for key in SCALE_LABELS if key in frames.labels}
    )
    (loaded,) = load_chain([counting.model_copy(update={"settings": counting.settings | scale})])
    counter = loaded.processor
    assert isinstance(counter, ConeCounter)
    chain = [{"processor": step.processor, "channels": step.channels, **step.settings} for step in imaging]
    result, names = process(frames, chain, threads=threads), frames.geometry.channels
    assert result.image is not None
    geometry = replace(
        frames.geometry, shape=result.image.shape, dtype=result.image.dtype, repeats=1, frames_per_volume=None
    )
    planes, pixel_um = result.image.reshape(-1, *result.image.shape[-2:]), counter.pixel_um(geometry)
    geometry = geometry.with_pitches(None if pixel_um is None else np.broadcast_to(pixel_um, 2).tolist(), None)
    average = np.asarray(result.steps["ao-average"].image)
    averages = average.reshape(planes.shape) if average.shape == result.image.shape else planes  # a network may enlarge
    with ExitStack() as drafts:

        def draft(ending: str) -> Path:
            return drafts.enter_context(whole_or_nothing(stem.with_name(f"{stem.name}.{ending}"), overwrite))

        for ending, made in zip(("average", "restored"), result.steps.values(), strict=False):
            assert made.image is not None
            described = {"scan": name, "labels": frames.labels, "recipe": made.recipe.model_dump(mode="json")}
            write_tiff(draft(f"{ending}.ome.tif"), Outgoing([(0, made.image)], geometry, 1, described))
        parts = []
        for number in chosen_channels(loaded, geometry):
            channel = names[number] if names else str(number)
            image, suffix = planes[number], f".{safe_name(channel)}" * (len(planes) > 1)
            cones = counter.find(image, channel)
            if cones.detection == "split" and not np.array_equal(image, averages[number], equal_nan=True):
                cones = counter.find(image := averages[number], channel)  # ao-cnn did not know it by its name
            save_voronoi(draft(f"voronoi{suffix}.png"), image, cones, pixel_um)
            save_density_map(draft(f"density{suffix}.png"), cones, pixel_um, name)
            parts.append(
                {key: with_first_column(table, "channel", channel) for key, table in cones.tables(pixel_um).items()}
            )
        tables = joined(parts)
        write_csv(draft("cones.csv"), tables["cones"])
    averaging = {key: column.repeat(len(parts)) for key, column in result.tables["averaging"].items()}
    return summary_line(name, frames.labels, tables["mosaic"] | averaging)


def summary_line(name: str, labels: Mapping[str, Any], table: Table) -> Table:
    return labelled(
        table, {"scan": name} | {"label_scan" if key == "scan" else key: value for key, value in labels.items()}
    )
