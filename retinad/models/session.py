"""Open an ONNX file on a device, once, and say what is wrong with one that cannot be opened."""

import hashlib
import io
import logging
import os
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from retinad.errors import NO_CPP_RUNTIME, NO_CUDA, RetinadError, UsageError
from retinad.kernels.driver import has_cuda_driver
from retinad.settings import Device, unknown, with_home

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import; this machine holds patient data

try:
    import onnxruntime
except ImportError as error:
    raise RetinadError(
        NO_CPP_RUNTIME if sys.platform == "win32" else f"ONNX Runtime cannot be loaded: {error}"
    ) from error

onnxruntime.disable_telemetry_events()  # on Windows the variable is ignored

log = logging.getLogger("retinad")

SHIPPED = {path.stem: path for path in Path(__file__).resolve().parent.glob("*.onnx")}
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL_ONLY = 4  # failures reach the user as our own errors


@dataclass(frozen=True)
class Session:
    runtime: onnxruntime.InferenceSession
    device: str
    sha256: str
    path: Path

    def runtime_for(self, rows: int, columns: int) -> onnxruntime.InferenceSession:
        """Told the size, ONNX Runtime fuses more steps on a CPU. A lab's file may have changed since it was hashed."""
        is_shipped = self.path in SHIPPED.values()
        return _sized_runtime(self.path, rows, columns) if is_shipped and self.device == "cpu" else self.runtime


@lru_cache(maxsize=2)
def _sized_runtime(path: Path, rows: int, columns: int) -> onnxruntime.InferenceSession:
    return _runtime(path, [_CPU], height=rows, width=columns)


def find_model(model: str) -> Path:
    """The file of a shipped name or a path."""
    path = SHIPPED.get(model) or with_home(model)
    if path.is_file():
        return path
    is_name = not path.suffix and len(path.parts) <= 1
    raise UsageError(unknown("model", model, SHIPPED) if is_name else f"model {model} is not a file")


def open_session(model: str, device: Device) -> Session:
    """The session of a model. It is shared between callers until the file changes."""
    try:
        path = find_model(model)
        # Torch's exporter keeps the weights beside the graph, in a second file.
        files = [file.resolve() for file in (path, path.with_name(f"{path.name}.data")) if file.is_file()]
        versions = [(status.st_mtime_ns, status.st_ctime_ns, status.st_size) for status in map(Path.stat, files)]
        return _open(tuple(files), tuple(versions), device)
    except OSError as error:
        raise UsageError(f"model {model} cannot be read: {error.strerror}") from None


def runtime_complaint(error: Exception) -> str:
    """ONNX Runtime's message on one line, without its codes."""
    return " ".join(str(error).split(" : ", 3)[-1].split()).rstrip(".")


def _cuda_runtime(path: Path) -> onnxruntime.InferenceSession | None:
    """Raises why there is none, on a machine that has a driver."""
    if not has_cuda_driver():
        return None
    if _CUDA not in onnxruntime.get_available_providers():
        raise RetinadError("this build of ONNX Runtime has no CUDA")
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    options = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}  # full precision, and no timing-based choices
    with redirect_stdout(io.StringIO()) as said:  # it prints what it cannot load
        onnxruntime.preload_dlls()
        runtime = _runtime(path, [(_CUDA, options), _CPU])
    if _CUDA not in runtime.get_providers():
        lines = [line for line in said.getvalue().splitlines() if line.strip("* ")]
        raise RetinadError(
            " ".join(lines[:2])[:300] or "its CUDA libraries cannot be loaded, or the GPU cannot be opened"
        )
    return runtime


def _runtime(path: Path, providers: list[object], **sizes: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # callers run a frame on each core
    options.log_severity_level = _FATAL_ONLY
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    runtime = onnxruntime.InferenceSession(str(path), options, providers=providers)
    runtime.disable_fallback()  # a silent move to the CPU would make the recorded device untrue
    return runtime


@lru_cache(maxsize=8)
def _open(files: tuple[Path, ...], versions: object, device: Device) -> Session:
    sha256 = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    reason = None
    try:
        if device != "cpu" and (runtime := _cuda_runtime(files[0])):
            return Session(runtime, "cuda", sha256, files[0])
    except Exception as error:  # ONNX Runtime's errors share no other base class
        reason = runtime_complaint(error)
    try:
        runtime = _runtime(files[0], [_CPU])
    except Exception as error:
        raise UsageError(f"model {files[0]} is not an ONNX file that can be run: {runtime_complaint(error)}") from None
    if device == "cuda":
        raise UsageError(NO_CUDA + (f" ({reason})" if reason else ""))
    if reason:
        log.warning("the network runs on the CPU, because the GPU cannot be used: %s", reason)
    return Session(runtime, "cpu", sha256, files[0])
