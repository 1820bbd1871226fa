"""Read every chunk of a scan, and say what is wrong with it."""

from collections.abc import Iterator
from pathlib import Path

from retinad.errors import InputError, cause_of
from retinad.io.indices import Indices, spell
from retinad.io.scan import Scan, StoredFrames


def find_faults(folder: Path) -> Iterator[str]:
    try:
        scan = Scan(folder)
        yield from _faults("raw", scan.raw)
        for name, result in scan.results.items():
            yield from _faults(name, result)
            for index, cause in result.metadata["failed"].items():
                yield f"{name}: frame {index} could not be restored: {cause}"
        if scan.info.recipe and scan.complete and not scan.results:
            yield f"{scan.info.recipe.processor}: unfinished, with no frame restored yet"
    except (InputError, OSError) as error:
        yield cause_of(error)


def _faults(name: str, frames: StoredFrames) -> Iterator[str]:
    if not frames.complete and not frames.metadata.get("superseded"):
        last = f", the last of them frame {frames.present.stop - 1}" if frames.present else ""
        yield f"{name}: unfinished, with {len(frames.present)} frames{last}"
    if frames.complete or name == "raw":
        known = Indices.from_ranges(frames.metadata["missing"])
        length = len(frames)  # a scan may have grown since it was reprocessed
        if lost := Indices(index for index in frames.missing if index < length and index not in known):
            yield f"{name}: the chunk of frame {spell(lost.ranges())} is missing"
    for index in frames.present:
        try:
            frames.image.read(index)
        except InputError:
            yield f"{name}: frame {index} is damaged: its checksum does not match"
        except OSError as error:
            yield f"{name}: frame {index} cannot be read: {cause_of(error)}"
