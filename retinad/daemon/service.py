"""Start the daemon's parts, run them until a signal comes, and stop them in order."""

import logging
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing

from retinad.daemon.config import Config, ZmqSource
from retinad.daemon.monitoring.activity import Activity
from retinad.daemon.monitoring.health import Health
from retinad.daemon.monitoring.metrics import Metrics
from retinad.daemon.monitoring.server import WebServer
from retinad.daemon.recording.catalogue import Catalogue
from retinad.daemon.recording.inbox import Inbox
from retinad.daemon.recording.output import OutputFolder
from retinad.daemon.recording.recorder import Recorder
from retinad.daemon.recording.survey import Survey
from retinad.daemon.scheduling.scheduler import Scheduler
from retinad.daemon.signals import STOP_SIGNALS
from retinad.daemon.sources.watcher import Watcher
from retinad.daemon.sources.zeromq import ZmqReceiver
from retinad.errors import RetinadError, UsageError, cause_of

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
        catalogue = Catalogue(output, scheduler.steps, {source.name: source.idle_s for source in config.sources})
        recorder = Recorder(inbox, catalogue, output, scheduler.announce, metrics, health, activity)
        survey = Survey(output.path, activity.index, recorder.resume)
        sources: list[ZmqReceiver | Watcher] = []
        for source in config.sources:
            if isinstance(source, ZmqSource):
                sources.append(ZmqReceiver(source, inbox, metrics, health))
            else:
                sources.append(Watcher(source, output.path, survey, inbox, metrics, health))
            parts.callback(sources[-1].close)
        recorder.tick()
        start("scheduler", scheduler.run, scheduler.stop)
        start("recorder", recorder.run, recorder.stop)
        start("survey of the output folder", survey.run, survey.stop)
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
