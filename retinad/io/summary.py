"""A scan in a few fields, for `retinad ls` and the live page."""

from pathlib import Path
from typing import Any

from retinad.io.scan import Scan


def summarise(folder: Path) -> dict[str, Any]:
    scan = Scan(folder)
    info, raw = scan.info, scan.raw
    results = [
        {
            "name": name,
            "restored": len(result.present),
            "failed": sorted(map(int, result.metadata["failed"])),
            "complete": result.complete,
            "device": result.metadata["recipe"]["device"],
            "shown": result is scan.restored,
        }
        for name, result in scan.results.items()
    ]
    return {
        "name": folder.name,
        "path": str(folder),
        "scan": info.scan,
        "started": info.started.isoformat(),
        "modality": info.modality,
        "shape": raw.shape,
        "dtype": raw.dtype.name,
        "received": len(raw.present),
        "expected": info.count,
        "missing": raw.gaps,
        "loss": info.loss,
        "complete": info.complete,
        "results": results,
    }
