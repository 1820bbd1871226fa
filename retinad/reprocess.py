"""Restore a stored scan into a new result beside its others. One call is one task on a cluster."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import filelock

from retinad.errors import UsageError
from retinad.io import store
from retinad.io.omezarr import OmeImage
from retinad.io.store import RawInfo, ResultInfo
from retinad.io.writers import fill_image, finish_result
from retinad.processors import DEFAULT_PROCESSORS, load_processor, recipe_of
from retinad.processors.windows import outputs_of, restore_each

LOCK = ".reprocess.lock"


def reprocess_scan(
    folder: Path,
    processor: str | None,
    settings: dict[str, Any],
    *,
    threads: int | None = None,
    again: bool = False,
    progress: Callable[[Iterable[Any], int], Iterable[Any]] = lambda frames, _: frames,
) -> tuple[Path, int]:
    """Return the result, and how many frames this call restored.

    Without `processor`, the scan's own recipe is the start that `settings` change. An earlier call with the same
    recipe and the same raw frames is carried on, or if it finished is the answer, unless `again` is set.
    """
    raw_info = store.read_info(RawInfo, folder / store.RAW)
    if processor is None and raw_info.recipe:
        processor, settings = raw_info.recipe.processor, raw_info.recipe.settings | settings
    processor = processor or DEFAULT_PROCESSORS.get(raw_info.modality)
    if processor is None:
        raise UsageError(f"{folder.name} was recorded without a processor, so name one with --processor")
    restorer = load_processor(processor, settings)
    with filelock.FileLock(folder / LOCK):
        raw = OmeImage.open(folder / store.RAW)
        present = raw.indices()
        info = ResultInfo(recipe=recipe_of(processor, restorer), made_by="reprocess", raw_frames=len(present))
        for path in reversed(store.result_paths(folder)):
            earlier = store.read_info(ResultInfo, path)
            if (earlier.recipe, earlier.made_by, earlier.raw_frames) == (info.recipe, info.made_by, info.raw_frames):
                if not earlier.complete:
                    result = OmeImage.open(path)
                    break
                if not again:
                    return path, 0
        else:
            result = store.create_result(folder, raw.geometry, info)
        done = result.recover()
        wanted = [index for index in outputs_of(restorer, present) if index not in done]
        fill_image(result, progress(restore_each(restorer, raw.read, present, wanted, threads), len(wanted)))
        finish_result(result, info, info.recipe.length(present.stop))
    return result.path, len(wanted)
