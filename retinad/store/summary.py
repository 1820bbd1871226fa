"""A scan in a few fields, for `retinad ls` and the live page."""

from pathlib import Path
from typing import Any

from retinad.store.scan import Scan, StoredFrames


def summarise(folder: Path) -> dict[str, Any]:
    scan = Scan(folder)
    info, raw = scan.info, scan.raw
    results = [
        {
            "name": result.name,
            "created": made.created and made.created.isoformat(),
            **made.recipe.model_dump(mode="json", exclude={"name", "input"}),
            "made_from": made.made_from,
            "restored": len(result.present) if isinstance(result, StoredFrames) else None,
            "tables": list(result.tables),
            "failed": sorted(made.failed),
            "complete": result.complete,
            "shown": result is scan.restored,
        }
        for result, made in zip(scan.results.values(), scan.result_infos.values(), strict=True)
    ]
    return {
        "name": folder.name,
        "path": str(folder),
        "scan": info.scan,
        "labels": scan.labels,
        "channels": scan.channels,
        "repeats": raw.repeats,
        "frames_per_volume": raw.frames_per_volume,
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
