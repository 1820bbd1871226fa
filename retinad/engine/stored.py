"""Run steps over a stored scan, into results beside its raw frames: the daemon's route, and `reprocess`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from retinad.engine.feeds import RawFeed
from retinad.engine.job import Job
from retinad.engine.recipes import LoadedStep, check_trusted, load_chain, with_keys
from retinad.engine.runner import chain_jobs, run_job, thread_count
from retinad.errors import UsageError
from retinad.frames.geometry import Geometry
from retinad.frames.sequence import Frames
from retinad.processors.registry import DEFAULT_PROCESSORS
from retinad.store.attributes import RAW_INPUT, RawInfo, ResultInfo, Step, read_info
from retinad.store.export import Progress
from retinad.store.layout import RAW, REPROCESS_LOCK, read_results, result_name
from retinad.store.omezarr import OmeImage
from retinad.store.results import ResultWriter

log = logging.getLogger("retinad")


def open_raw(folder: Path) -> RawFeed:
    image = OmeImage.open(folder / RAW)
    present = image.indices()
    return RawFeed(Frames(image.geometry, present.stop, image.read, only=present))


class _Results:
    """Opens each step's result: an earlier one with its recipe and input, if `may_resume`, or else a new one."""

    def __init__(self, folder: Path, may_resume: Callable[[ResultInfo, ResultInfo], bool]) -> None:
        self._folder, self._may_resume = folder, may_resume
        self.earlier = read_results(folder)
        self.opened: list[ResultWriter] = []

    def open(self, step: LoadedStep, geometry: Geometry, info: ResultInfo) -> ResultWriter:
        source = None if step.source is None else self.opened[step.source]
        info = info.model_copy(update={"made_from": result_name(source.path) if source else RAW_INPUT})
        paths, taken = list(self.earlier), [each.path for each in self.opened]
        if source:  # what is older than its input was made from another of that name
            paths = paths[paths.index(source.path) :] if source.path in paths else []
        for path in reversed(paths):
            found = self.earlier[path]
            is_same = (found.recipe, found.made_by, found.made_from) == (info.recipe, info.made_by, info.made_from)
            if is_same and not found.superseded and path not in taken and self._may_resume(found, info):
                self.opened.append(ResultWriter(path, found))
                break
        else:
            self.opened.append(ResultWriter.create(self._folder, step.name, geometry, info))
        return self.opened[-1]


def open_route(folder: Path, raw: RawFeed, chain: Sequence[LoadedStep]) -> list[Job]:
    """The daemon's jobs. A result whose recipe can no longer be followed is left as it is, and a new one is made."""
    results = _Results(folder, lambda found, wanted: (found.step, found.steps) == (wanted.step, wanted.steps))
    jobs = list(chain_jobs(chain, raw, "daemon", results.open))
    for path, info in results.earlier.items():
        if info.made_by == "daemon" and not info.superseded and path not in [each.path for each in results.opened]:
            log.warning(
                "the code, model, device or retinad version of %s has changed, so it starts a new result", folder.name
            )
            ResultWriter(path, info).save(superseded=True)
    return jobs


@dataclass(frozen=True)
class Reprocessed:
    path: Path
    made: int  # frames, in this call
    problems: dict[int, str]  # by frame


def reprocess_scan(
    folder: Path,
    steps: Sequence[Step],
    keys: Mapping[str, Any],
    *,
    threads: int | None = None,
    again: bool = False,
    progress: Progress = lambda tasks, _: tasks,
) -> list[Reprocessed]:
    """Make a new result for each step. One call is one task on a cluster.

    Without `steps`, the scan's own are the start that `keys` change. An earlier call with the same recipe and the
    same raw frames is carried on, or if it finished is the answer, unless `again` is set.
    """
    raw_info = read_info(RawInfo, folder / RAW)
    if not steps:
        if not raw_info.steps and raw_info.modality not in DEFAULT_PROCESSORS:
            raise UsageError(f"{folder.name} was recorded without a processor, so name one with --processor")
        steps = raw_info.steps or [Step(processor=DEFAULT_PROCESSORS[raw_info.modality])]
        check_trusted(steps, ())
    chain, outcomes = load_chain(with_keys(steps, keys)), []
    with filelock.FileLock(folder / REPROCESS_LOCK):
        raw = open_raw(folder)
        results = _Results(
            folder, lambda found, _: found.raw_frames in (None, len(raw.present)) and not (again and found.complete)
        )
        for job in chain_jobs(chain, raw, "reprocess", results.open):
            tasks = run_job(job, thread_count(threads, chain))
            made = sum(task.product is not None for task in (progress(tasks, job.backlog) if job.backlog else tasks))
            outcomes.append(Reprocessed(results.opened[-1].path, made, job.left_out | job.failed))
    return outcomes
