"""Spread work over Dask's distributed scheduler, one task for each scan."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from retinad.engine.runner import thread_count
from retinad.errors import RetinadError, UsageError, cause_of

Outcome = TypeVar("Outcome")
CONNECT_PATIENCE_S = 10
_QUICKER = {  # by default Dask samples its workers all the time, and has them give back each frame's memory
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


@contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    import dask
    import distributed

    loopback = "127.0.0.1:0"  # Dask's status pages listen on every interface unless told otherwise
    with (
        dask.config.set(_QUICKER),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=loopback,
            worker_dashboard_address=loopback,
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
    ):
        yield cluster


def map_on_cluster(
    address: str, work: Callable[[Path], Outcome], folders: Sequence[Path]
) -> Iterator[tuple[Path, Callable[[], Outcome]]]:
    """Yield each folder as it finishes, with a call that returns its outcome or raises its error."""
    try:
        import distributed
    except ImportError:
        raise UsageError(
            "--cluster needs Dask: install retinad with its extra, as in pip install '.[cluster]'"
        ) from None
    with ExitStack() as stack:
        if address == "local":
            address = stack.enter_context(local_cluster(min(len(folders), thread_count(None)))).scheduler_address
        try:
            client = stack.enter_context(distributed.Client(address, timeout=CONNECT_PATIENCE_S))
        except (OSError, ValueError) as error:
            raise RetinadError(f"no Dask scheduler answers at {address}: {cause_of(error)}") from None
        tasks = {client.submit(work, folder.absolute(), pure=False): folder for folder in folders}
        for task in distributed.as_completed(tasks):
            yield tasks[task], task.result
