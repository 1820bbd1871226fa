"""Prometheus metrics. Labels name a source or a route, never a scan or a subject."""

from collections import defaultdict
from collections.abc import Iterable
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from retinad.transport.header import Reason

MOST_GAUGES = 100  # of one route, so that a name made from a number cannot fill Prometheus
SECONDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Metrics:
    def __init__(self, sources: Iterable[str], routes: Iterable[str]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, namespace="retinad", registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, namespace="retinad", registry=registry)

        def histogram(name: str, text: str) -> Histogram:
            return Histogram(name, text, ["route"], namespace="retinad", registry=registry, buckets=SECONDS)

        self.received = counter("frames_received", "Frames stored and synced.", "source")
        self.received_bytes = counter("received_bytes", "Pixel bytes stored and synced.", "source")
        self.duplicates = counter("frames_duplicate", "Frames sent again after they were stored.", "source")
        self.missing = counter("frames_missing", "Frames whose index was skipped.", "source")
        self.rejected = counter("frames_rejected", "Messages and files that were refused.", "source", "reason")
        self.connections = gauge("source_connections", "Senders connected to a ZeroMQ source.", "source")
        self.source_up = gauge("source_up", "0 while a watched folder, or a sender to connect to, is gone.", "source")
        self.files_held = gauge("files_held", "Watched files that are unfinished or cannot be read.", "source")
        self.restored = counter("frames_restored", "Frames restored and stored.", "route")
        self.failed = counter("frames_failed", "Frames that the processor failed on twice.", "route")
        self.backlog = gauge("backlog_frames", "Frames recorded and not yet restored.", "route")
        self.restore_seconds = histogram("restore_seconds", "Time to restore one frame, on one thread.")
        self.latency = histogram("frame_latency_seconds", "Time from a frame's arrival to its stored result.")
        self.processor = gauge("processor_info", "Each route's processor and device.", "route", "processor", "device")
        self.route_up = gauge("route_up", "0 while a route is loading, cannot load, or has hung.", "route")
        self._other_gauges = gauge("gauge", "The other gauges that processors give.", "route", "name")
        self._gauge_names: dict[str, set[str]] = defaultdict(set)
        self._own_gauges = {
            "noise_level": gauge("noise_level", "Noise of the latest frame, in its own units.", "route"),
            "sharpness": gauge("sharpness", "No-reference sharpness of the latest raw frame.", "route"),
        }
        self.worker_restarts = counter("worker_restarts", "Times that a route's process died or hung.")
        self.disk_free = gauge("disk_free_bytes", "Free space in the output folder.")
        self.recording_ok = gauge("recording_ok", "0 while frames cannot be stored.")
        self.restoration_paused = gauge("restoration_paused", "1 while restoration waits for the disk.")

        for source in sources:  # a counter that starts at 0 lets rate() see its first step
            for by_source in (self.received, self.received_bytes, self.duplicates, self.missing):
                by_source.labels(source)
            for reason in get_args(Reason):
                self.rejected.labels(source, reason)
        for route in routes:
            for by_route in (self.restored, self.failed, self.backlog, self.restore_seconds, self.latency):
                by_route.labels(route)

    def set_gauge(self, route: str, name: str, value: float) -> None:
        if name in self._own_gauges:
            self._own_gauges[name].labels(route).set(value)
        elif name in self._gauge_names[route] or len(self._gauge_names[route]) < MOST_GAUGES:
            self._gauge_names[route].add(name)
            self._other_gauges.labels(route, name).set(value)
