"""Record and restore OCT and adaptive-optics retinal images."""

from importlib import import_module
from importlib.util import find_spec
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
    "quality": "quality",
    "restore": "engine.in_memory",
}


def __getattr__(name: str) -> Any:
    """Load each public name on first use, so that `import retinad` stays quick."""
    if name not in _HOMES:
        raise AttributeError(f"module 'retinad' has no attribute {name!r}")
    if name != "Publisher" and not find_spec("retinad.engine"):
        raise ImportError(f"retinad.{name} needs the package retinad; retinad-sender holds only Publisher")
    home = import_module(f"retinad.{_HOMES[name]}")
    return home if name == "quality" else getattr(home, name)
