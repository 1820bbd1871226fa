"""The restorers, by name."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from retinad import __version__
from retinad.errors import UsageError
from retinad.processors.base import Processor
from retinad.recipe import Recipe
from retinad.settings import parse, unknown

RECORD_ONLY = "none"
DEFAULT_PROCESSORS = {"oct": "mwnnm", "ao": "ao-cnn"}  # by modality
_CLASSES = {
    "mwnnm": ("retinad.processors.mwnnm", "Mwnnm"),
    "oct-cnn": ("retinad.processors.oct_cnn", "OctCnn"),
    "ao-cnn": ("retinad.processors.ao_cnn", "AoCnn"),
    "oct-sparse": ("retinad.processors.oct_sparse", "OctSparse"),
    "sparse-code": ("retinad.processors.sparse_code", "SparseCode"),
    "fundus-sr": ("retinad.processors.fundus_sr", "FundusSr"),
    "blind-deconv": ("retinad.processors.blind_deconv", "BlindDeconv"),
    RECORD_ONLY: ("retinad.processors.unchanged", "Unchanged"),
}


def load_processor(name: str, settings: Mapping[str, Any]) -> Processor[Any]:
    """Import and build a processor, or raise a UsageError that names the wrong name or setting."""
    if name not in _CLASSES:
        raise UsageError(unknown("processor", name, _CLASSES))
    module, class_name = _CLASSES[name]
    processor_type: type[Processor[Any]] = getattr(import_module(module), class_name)
    return processor_type(parse(processor_type.settings_type, settings, f"processor {name}"))


def recipe_of(name: str, processor: Processor[Any]) -> Recipe:
    return Recipe(
        processor=name,
        settings=processor.settings.model_dump(mode="json"),
        model_sha256=processor.model_sha256,
        device=processor.device,
        retinad_version=__version__,
        neighbours=processor.neighbours,
        upsample=processor.upsample,
        whole_scan=processor.whole_scan,
    )
