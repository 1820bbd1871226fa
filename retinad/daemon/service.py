"""Start the daemon's parts, run them until a signal comes, and stop them in order."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from retinad.daemon.config import Config, ZmqSource
from retinad.daemon.monitoring.activity import Activity
from retinad.daemon.monitoring.health import Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.daemon.monitoring.server import WebServer
from retinad.daemon.recording.catalogue import Catalogue
from retinad.daemon.recording.inbox import Inbox
from retinad.daemon.recording.output import OutputFolder
from retinad.daemon.recording.recorder import Recorder
from retinad.daemon.recording.recording import Recorded
from retinad.daemon.scheduling.scheduler import Scheduler
from retinad.daemon.signals import STOP_SIGNALS
from retinad.daemon.sources.watcher import Watcher
from retinad.daemon.sources.zeromq import ZmqReceiver
from retinad.errors import InputError, RetinadError, UsageError, cause_of
from retinad.store import layout
from retinad.store.attributes import RawInfo, read_info

log = logging.getLogger("retinad")


def serve(config: Config) -> None:
    """Run until SIGTERM or Ctrl-C. The frames in hand are stored; the backlog waits on disk."""
    stopping = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    failures: list[RetinadError] = []

    def start(name: str, run: Callable[[], None], stop: Callable[[], None]) -> None:
        """A part that dies takes the daemon with it: half a daemon would look healthy and record nothing."""

        def guarded() -> None:
            try:
                run()
            except UsageError as error:
                failures.append(error)
            except Exception as error:
                log.exception("the %s failed", name)
                failures.append(RetinadError(f"the {name} failed: {cause_of(error)}"))
            if failures:
                stopping.set()

        thread = threading.Thread(target=guarded, name=name)
        thread.start()
        parts.callback(thread.join)
        parts.callback(stop)

    metrics, health, inbox = Metrics((source.name for source in config.sources), config.routes), Health(), Inbox()
    activity = Activity(config.output.path)
    with ExitStack() as parts:
        output = parts.enter_context(closing(OutputFolder(config.output.path)))
        web = parts.enter_context(closing(WebServer(config, metrics, health, activity)))
        scheduler = Scheduler(config, output, metrics, health, activity)
        catalogue = Catalogue(output, scheduler.steps)
        scans = _recover(config, catalogue, scheduler)
        for folder, info in scans:
            activity.index.note(folder.name, info)
        sources: list[ZmqReceiver | Watcher] = []
        for source in config.sources:
            if isinstance(source, ZmqSource):
                sources.append(ZmqReceiver(source, inbox, metrics, health))
            else:
                sources.append(Watcher(source, output.path, scans, inbox, metrics, health))
            parts.callback(sources[-1].close)
        del scans
        recorder = Recorder(inbox, catalogue, output, scheduler.announce, metrics, health, activity)
        recorder.tick()
        start("scheduler", scheduler.run, scheduler.stop)
        start("recorder", recorder.run, recorder.stop)
        for each in sources:
            start(f"source {each.source.name}", each.run, each.stop)
            log.info("taking frames from %s", each.source.name)
        health.listening = True
        log.info("recording into %s; the live page is at %s", output.path, web.url)
        while not stopping.wait(0.5):  # Windows delivers no signal to an endless wait
            pass
        log.info("stopping")
    if failures:
        raise failures[0]


def _recover(config: Config, catalogue: Catalogue, scheduler: Scheduler) -> list[tuple[Path, RawInfo]]:
    """Read the output folder: the scans that may carry on, and the backlog."""
    idle_s = {source.name: source.idle_s for source in config.sources}
    scans = []
    for folder in layout.scan_folders(config.output.path):
        try:
            info = read_info(RawInfo, folder / layout.RAW)
            catalogue.remember(folder, info, idle_s.get(info.source, 0.0))
            scans.append((folder, info))
            if not layout.is_route_done(folder, info):
                scheduler.announce(Recorded(folder, info, [], info.frames or 0, time.time()))
        except (InputError, OSError) as error:
            log.warning("%s is left as it is: %s", folder.name, cause_of(error))
    return scans
