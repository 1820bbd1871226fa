"""Share the cores among the routes by time. This is the one place that decides it.

Of the routes that compete, the one that has had the least time lately may use every core. Each of the others is
confined to an equal share, whatever its frames cost and however many threads it starts.
"""

import math
import time
from collections.abc import Mapping
from contextlib import suppress

import psutil

MEMORY_S = 5.0  # how long time that was used counts against a route
BUSY_CORES = 0.4  # a route competes if it uses this much; or if it is behind, and not asleep
AWAKE_CORES, BEHIND_FRAMES = 0.05, 8


def allot(cores: list[int], used_s: Mapping[str, float]) -> dict[str, list[int]]:
    """The cores of each competing route."""
    least, *others = sorted(used_s, key=used_s.__getitem__) or [""]
    share = max(1, len(cores) // max(1, len(used_s)))
    confined = {
        name: [cores[(place * share + step) % len(cores)] for step in range(share)]
        for place, name in enumerate(sorted(others))
    }
    return confined | ({least: cores} if used_s else {})


class CoreSharing:
    def __init__(self) -> None:
        own = psutil.Process()
        self._cores: list[int] = own.cpu_affinity() if hasattr(own, "cpu_affinity") else []  # macOS shares by itself
        self._measured_at = time.monotonic()
        self._total_s: dict[psutil.Process, float] = {}
        self._used_s: dict[str, float] = {}
        self._allotted: dict[psutil.Process, list[int]] = {}

    def update(self, routes: Mapping[str, tuple[psutil.Process, int]]) -> None:
        """Given each route's process and backlog."""
        elapsed, totals, competing = time.monotonic() - self._measured_at, {}, {}
        self._measured_at += elapsed
        for name, (process, backlog) in routes.items():
            with suppress(psutil.Error):
                totals[process] = sum(process.cpu_times()[:2])
                used_s = totals[process] - self._total_s.get(process, totals[process])
                self._used_s[name] = self._used_s.get(name, 0.0) * math.exp(-elapsed / MEMORY_S) + used_s
                if used_s >= elapsed * (AWAKE_CORES if backlog >= BEHIND_FRAMES else BUSY_CORES):
                    competing[name] = self._used_s[name]
        allotted = allot(self._cores, competing) if self._cores else {}
        wanted = {process: allotted.get(name, self._cores) for name, (process, _) in routes.items()}
        for process, cores in wanted.items():
            if cores != self._allotted.get(process, self._cores):
                _confine(process, cores)
        self._total_s, self._allotted = totals, wanted


def _confine(process: psutil.Process, cores: list[int]) -> None:
    """Linux confines each thread by itself."""
    with suppress(psutil.Error):
        for thread in process.threads() if psutil.LINUX else [None]:
            with suppress(psutil.Error):
                (psutil.Process(thread.id) if thread else process).cpu_affinity(cores)
