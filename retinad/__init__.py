"""Record and restore OCT and adaptive-optics retinal images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from retinad.errors import DeliveryError, InputError, RetinadError, UsageError

if TYPE_CHECKING:
    from retinad.io.publisher import Publisher
    from retinad.io.scan import open_scan
    from retinad.processors.offline import restore

__version__ = "0.2.0"
__all__ = ["DeliveryError", "InputError", "Publisher", "RetinadError", "UsageError", "open_scan", "restore"]

_HOMES = {"Publisher": "retinad.io.publisher", "open_scan": "retinad.io.scan", "restore": "retinad.processors.offline"}


def __getattr__(name: str) -> Any:
    """Load each public name on first use, so that `import retinad` stays quick."""
    if name not in _HOMES:
        raise AttributeError(f"module 'retinad' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
