"""The state of the daemon, for the live page."""

import time
from collections import defaultdict
from typing import Any

from retinad.daemon.config import Config, ZmqSource
from retinad.daemon.monitoring.activity import Activity
from retinad.daemon.monitoring.health import Health
from retinad.daemon.monitoring.metrics import Metrics

RECEIVING_S = 2.0


def status(config: Config, metrics: Metrics, health: Health, activity: Activity) -> dict[str, Any]:
    totals: dict[str, float] = defaultdict(float)
    devices = defaultdict(set)
    shown = (metrics.received, metrics.restored, metrics.backlog, metrics.disk_free, metrics.processor)
    for sample in (sample for metric in shown for family in metric.collect() for sample in family.samples):
        totals[sample.name.removeprefix("retinad_")] += sample.value
        if "device" in sample.labels:
            devices[sample.labels["route"]].add(sample.labels["device"])
    recent = (scan for scan in list(activity.scans.values()) if time.monotonic() < scan.changed_at + RECEIVING_S)
    receiving = {scan.info.modality for scan in recent if scan.info and not scan.info.complete}
    return {
        "ok": health.ok,
        "problems": health.problems() if health.listening else ["retinad is starting"],
        "totals": totals,
        "time": time.monotonic(),
        "list_version": activity.index.version,
        "routes": [
            {
                "modality": modality,
                "steps": [step.processor for step in config.routes[modality].steps]
                if modality in config.routes
                else [],
                "devices": sorted(devices[modality]),
                "is_receiving": modality in receiving,
            }
            for modality in [*config.routes, *sorted(activity.index.newest.keys() - config.routes.keys())]
        ],
        "sources": [
            {
                "socket": source.socket,
                "address": source.address,
                "binds": bool(source.bind),
                "modality": source.modality,
            }
            if isinstance(source, ZmqSource)
            else {"folder": str(source.path), "modality": source.modality}
            for source in config.sources
        ],
    }
