"""What is wrong right now, in plain words, for the log, /healthz and the live page."""

import logging
import threading

log = logging.getLogger("retinad")

RECORDING = "recording"  # the one subject whose problem makes the daemon unhealthy
RESTORATION = "restoration"
ROUTE = "route "  # starts the subject of each route
PUBLIC = (RECORDING, RESTORATION, ROUTE)


class Health:
    def __init__(self) -> None:
        self.listening = False
        self._problems: dict[str, str] = {}
        self._lock = threading.Lock()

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
            subjects = sorted(self._problems, key=lambda subject: (subject != RECORDING, subject))
            return [self._problems[subject] for subject in subjects if subject.startswith(about)]

    @property
    def ok(self) -> bool:
        return self.listening and RECORDING not in self._problems

    def summary(self) -> str:
        """For /healthz, which anyone may read: the paths after each colon could name a subject, and are left out."""
        return "\n".join(problem.split(": ")[0] for problem in self.problems(PUBLIC)) or (
            "ok" if self.ok else "starting"
        )
