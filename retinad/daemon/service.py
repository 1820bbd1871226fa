"""Start the daemon's parts, run them until a signal comes, and stop them in order."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from retinad.daemon.activity import Activity
from retinad.daemon.catalogue import Catalogue
from retinad.daemon.config import Config, ZmqSource
from retinad.daemon.health import Health
from retinad.daemon.inbox import Inbox
from retinad.daemon.job import is_restored
from retinad.daemon.metrics import Metrics
from retinad.daemon.output import OutputFolder
from retinad.daemon.recorder import Recorder
from retinad.daemon.scheduler import Scheduler
from retinad.daemon.signals import STOP_SIGNALS
from retinad.daemon.tasks import Recorded
from retinad.daemon.watch.watcher import Watcher
from retinad.daemon.web.server import WebServer
from retinad.daemon.zmq_source import ZmqReceiver
from retinad.errors import InputError, RetinadError, cause_of
from retinad.io import store
from retinad.io.store import RawInfo

log = logging.getLogger("retinad")


def serve(config: Config) -> None:
    """Run until SIGTERM or Ctrl-C. The frames in hand are stored; the backlog waits on disk."""
    stopping = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    failures: list[str] = []

    def start(name: str, run: Callable[[], None], stop: Callable[[], None]) -> None:
        """A part that dies takes the daemon with it: half a daemon would look healthy and record nothing."""

        def guarded() -> None:
            try:
                run()
            except Exception as error:
                log.exception("the %s failed", name)
                failures.append(f"the {name} failed: {cause_of(error)}")
                stopping.set()

        thread = threading.Thread(target=guarded, name=name)
        thread.start()
        parts.callback(thread.join)
        parts.callback(stop)

    metrics, health, inbox = Metrics((source.name for source in config.sources), config.routes), Health(), Inbox()
    activity = Activity()
    with ExitStack() as parts:
        output = parts.enter_context(closing(OutputFolder(config.output.path)))
        web = parts.enter_context(closing(WebServer(config, metrics, health, activity)))
        scheduler = parts.enter_context(closing(Scheduler(config, output, metrics, health, activity)))
        catalogue = Catalogue(output, scheduler.recipes)
        scans = _recover(config, catalogue, scheduler)
        scheduler.wait_until_ready(stopping)
        if stopping.is_set():
            return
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
        raise RetinadError(failures[0])


def _recover(config: Config, catalogue: Catalogue, scheduler: Scheduler) -> list[tuple[Path, RawInfo]]:
    """Read the output folder: the scans that may carry on, and the backlog."""
    idle_s = {source.name: source.idle_s for source in config.sources}
    scans = []
    for folder in store.scan_folders(config.output.path):
        try:
            info = store.read_info(RawInfo, folder / store.RAW)
            catalogue.remember(folder, info, idle_s.get(info.source, 0.0))
            scans.append((folder, info))
            if not is_restored(folder, info):
                scheduler.announce(Recorded(folder, info, [], time.time()))
        except (InputError, OSError) as error:
            log.warning("%s is left as it is: %s", folder.name, cause_of(error))
    return scans
