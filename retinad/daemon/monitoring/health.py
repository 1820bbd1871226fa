"""What is wrong right now, in plain words, for the log, /healthz and the live page."""

import logging
import threading
import time
from collections.abc import Iterator

log = logging.getLogger("retinad")

RECORDING = "recording"  # starts the subjects whose problems make the daemon unhealthy
RESTORATION = "restoration"
ROUTE = "route "  # starts the subject of each route
STALLED_S = 10.0
PUBLIC = (RECORDING, RESTORATION, ROUTE)


class Health:
    def __init__(self) -> None:
        self.listening = False
        self._problems: dict[str, str] = {}
        self._lock = threading.Lock()
        self._beats: dict[str, tuple[float, float, bool]] = {}

    def beat(self, part: str, patience_s: float = STALLED_S, records: bool = False) -> None:
        """A part says that it is still going. If one that `records` falls silent, the daemon is unhealthy."""
        self._beats[part] = time.monotonic(), patience_s, records

    def _stalled(self) -> Iterator[tuple[str, str]]:
        for part, (beat_at, patience_s, records) in list(self._beats.items()):
            if (silent_s := time.monotonic() - beat_at) > patience_s:
                kind, colon, name = part.partition(": ")
                yield (
                    f"{RECORDING if records else RESTORATION} {part}",
                    f"{kind} has stalled for {silent_s:.0f} s{colon}{name}",
                )

    def show(self, subject: str, problem: str | None) -> str | None:
        """Set or clear a subject's problem, and return the one before it."""
        with self._lock:
            before = self._problems.pop(subject, None)
            if problem:
                self._problems[subject] = problem
        return before

    def report(self, subject: str, problem: str | None, again: bool = False) -> None:
        """As `show`, and log the problem when it begins, or with `again` whenever it changes."""
        before = self.show(subject, problem)
        if problem and (not before or (again and problem != before)):
            log.warning("%s", problem)
        elif before and not problem and subject.startswith(PUBLIC):
            log.info("%s works again", subject)

    def problems(self, about: str | tuple[str, ...] = "") -> list[str]:
        with self._lock:
            problems = self._problems | dict(self._stalled())
        subjects = sorted(problems, key=lambda subject: (not subject.startswith(RECORDING), subject))
        return [problems[subject] for subject in subjects if subject.startswith(about)]

    @property
    def ok(self) -> bool:
        return self.listening and not self.problems(RECORDING)

    def summary(self) -> str:
        """For /healthz, which anyone may read: the paths after each colon could name a subject, and are left out."""
        return "\n".join(problem.split(": ")[0] for problem in self.problems(PUBLIC)) or (
            "ok" if self.ok else "starting"
        )
