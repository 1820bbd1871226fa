"""Choose between the CPU and a GPU. A GPU is used only once it has restored a test frame as the CPU does."""

import logging
from functools import cache

import numpy as np

from retinad.arrays import Image
from retinad.errors import NO_CUDA, UsageError
from retinad.imaging.b_scan import prepare_frame
from retinad.kernels.backend import CPU, Backend
from retinad.processors.mwnnm import fast
from retinad.settings import Device

log = logging.getLogger("retinad")

_TOLERANCE = 1e-4  # for pixels no larger than 1


def choose_backend(device: Device) -> Backend:
    if device == "cpu":
        return CPU
    try:
        return _checked_gpu()
    except Exception as error:  # CuPy's errors share no other base class
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        if device == "cuda":
            raise UsageError(f"{NO_CUDA} ({reason})") from None
        if not isinstance(error, ModuleNotFoundError):
            log.warning("mwnnm runs on the CPU, because the GPU cannot be used: %s", reason)
        return CPU


def try_out(backend: Backend) -> Image:
    """Restore noisy layers with a neighbour, which reaches every kernel. Kernels see only float32."""
    rows, columns = np.indices((64, 128))
    frames = np.sin((rows + 0.2 * columns) / 3) + np.random.default_rng(0).random((2, *rows.shape))
    target, other = (prepare_frame(frame, None).sent_to(backend) for frame in frames)
    return fast.restore(target, [other], backend).copy()


@cache
def _checked_gpu() -> Backend:
    from retinad.kernels.cuda import Cuda

    gpu = Cuda()
    if not np.allclose(try_out(gpu), try_out(CPU), rtol=0, atol=_TOLERANCE):
        raise ArithmeticError("its result differs from the CPU's")
    return gpu
