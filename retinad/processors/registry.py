"""Find a processor: a built-in one, one that an installed package registers, or a lab's own by `module:name`."""

import functools
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Any

from retinad.errors import UsageError
from retinad.processors.base import Processor, kind_of
from retinad.processors.function import Function
from retinad.settings import parse, unknown

ProcessorLike = str | Callable[..., Any] | type[Processor[Any]] | Processor[Any]

ENTRY_POINT_GROUP = "retinad.processors"
RECORD_ONLY = "none"
DEFAULT_PROCESSORS = {"oct": "mwnnm", "ao": "ao-cnn"}  # by modality
FILE_SETTINGS = ("desinusoid", "mask")  # of built-in processors: paths, which a recipe must hold in full
BUILT_IN = {
    "mwnnm": "retinad.processors.mwnnm:Mwnnm",
    "oct-cnn": "retinad.processors.oct_cnn:OctCnn",
    "ao-cnn": "retinad.processors.ao_cnn:AoCnn",
    "ao-average": "retinad.processors.ao_average:AoAverage",
    "cones": "retinad.processors.cones:ConeCounter",
    "oct-sparse": "retinad.processors.oct_sparse:OctSparse",
    "sparse-code": "retinad.processors.sparse_code:SparseCode",
    "fundus-sr": "retinad.processors.fundus_sr:FundusSr",
    "blind-deconv": "retinad.processors.blind_deconv:BlindDeconv",
    RECORD_ONLY: "retinad.processors.unchanged:Unchanged",
}


def installed() -> EntryPoints:
    return entry_points(group=ENTRY_POINT_GROUP)


def look_for_code_in(folder: Path) -> None:
    """Let `module:name` find a file in this folder, in this process and those it starts. It is searched last."""
    if str(folder.absolute()) not in sys.path:
        sys.path.append(str(folder.absolute()))


def names_code(name: str) -> bool:
    """Whether loading this name imports a module that it chooses. A stored scan is never trusted with such a name."""
    return ":" in name


def defining_object(processor: Any) -> Any:
    """The function or class that holds the code."""
    if isinstance(processor, Function | functools.partial):
        return defining_object(processor.function if isinstance(processor, Function) else processor.func)
    return processor if hasattr(processor, "__qualname__") else type(processor)


def name_of(processor: ProcessorLike) -> str:
    if isinstance(processor, str):
        return processor
    defined = defining_object(processor)
    return f"{getattr(defined, '__module__', '')}:{defined.__qualname__}"


def _find(name: str) -> Any:
    if name in BUILT_IN:
        return pkgutil.resolve_name(BUILT_IN[name])
    if not names_code(name):
        if name not in (registered := installed()).names:
            advice = "; a lab's own is written module:function" if "." in name else ""
            raise UsageError(unknown("processor", name, [*BUILT_IN, *registered.names]) + advice)
        return registered[name].load()
    module_name, _, attribute = name.partition(":")
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name) or module_name.endswith(".py"):
        raise UsageError(f"processor {name!r} must be written module:function, as in filters:denoise for filters.py")
    try:
        module = pkgutil.resolve_name(f"{module_name}:")
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"processor {name!r}: there is no module {module_name!r}; install it, or put it beside the config"
            " or in the current folder"
        ) from None
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise UsageError(f"processor {name!r}: {unknown('function', attribute, known)}") from None


def load_processor(given: ProcessorLike, settings: Mapping[str, Any]) -> Processor[Any]:
    """Import and build a processor, or raise a UsageError that names the wrong name or setting."""
    found, where = _find(given) if isinstance(given, str) else given, f"processor {name_of(given)}"
    if isinstance(found, type) and issubclass(found, Processor):
        processor = found(parse(found.settings_type, settings, where))
    elif isinstance(found, Processor):
        if settings:
            raise UsageError(f"{where} is built already, so it takes no settings; give its class")
        processor = found
    elif callable(found):
        processor = Function(found, settings, where)
    else:
        raise UsageError(f"{where} is neither a function nor a subclass of retinad.Processor")
    if kind_of(processor) is None:
        raise UsageError(f"{where} must have one kind of method: restore or combine, or reduce, or measure")
    return processor
