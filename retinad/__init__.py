"""Record and restore OCT and adaptive-optics retinal images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from retinad.errors import DeliveryError, InputError, RetinadError, UsageError
from retinad.version import __version__

if TYPE_CHECKING:
    from retinad import quality
    from retinad.engine.in_memory import process, restore
    from retinad.processors.base import Output, Processor
    from retinad.settings import Settings
    from retinad.store.scan import open_scan
    from retinad.transport.publisher import Publisher

__all__ = [
    "DeliveryError",
    "InputError",
    "Output",
    "Processor",
    "Publisher",
    "RetinadError",
    "Settings",
    "UsageError",
    "__version__",
    "open_scan",
    "process",
    "quality",
    "restore",
]

_HOMES = {
    "Output": "processors.base",
    "Processor": "processors.base",
    "Publisher": "transport.publisher",
    "Settings": "settings",
    "open_scan": "store.scan",
    "process": "engine.in_memory",
    "restore": "engine.in_memory",
}


def __getattr__(name: str) -> Any:
    """Load each public name on first use, so that `import retinad` stays quick."""
    if name == "quality":
        return import_module("retinad.quality")
    if name not in _HOMES:
        raise AttributeError(f"module 'retinad' has no attribute {name!r}")
    return getattr(import_module(f"retinad.{_HOMES[name]}"), name)
