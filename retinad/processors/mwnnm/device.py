"""Choose between the CPU and a GPU. A GPU is used only once it has restored a test frame as the CPU does."""

import logging
from functools import cache
from importlib.util import find_spec

import numpy as np

from retinad.arrays import Image
from retinad.errors import NO_CUDA, UsageError
from retinad.imaging.oct.b_scan import prepare_b_scan
from retinad.imaging.oct.rules import load_fitted
from retinad.kernels.backend import CPU, Backend
from retinad.kernels.driver import has_cuda_driver
from retinad.processors.b_scans import trial_frames
from retinad.processors.mwnnm import fast
from retinad.settings import Device

log = logging.getLogger("retinad")

_TOLERANCE = 1e-4  # for pixels no larger than 1


def choose_backend(device: Device) -> Backend:
    if device == "cpu":
        return CPU
    if not (has_cuda_driver() and find_spec("numba_cuda")):
        if device == "cuda":
            raise UsageError(NO_CUDA)
        if has_cuda_driver():
            log.warning("mwnnm runs on the CPU, because the extra gpu is not installed")
        return CPU
    try:
        return _checked_gpu()
    except Exception as error:  # CUDA's errors share no other base class
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        if device == "cuda":
            raise UsageError(f"{NO_CUDA} ({reason})") from None
        log.warning("mwnnm runs on the CPU, because the GPU cannot be used: %s", reason)
        return CPU


def try_out(backend: Backend) -> Image:
    target, other = (prepare_b_scan(frame, load_fitted()).sent_to(backend) for frame in trial_frames())
    return fast.restore(target, [other], load_fitted(), backend).copy()


@cache
def _checked_gpu() -> Backend:
    from retinad.kernels.cuda import Cuda

    gpu = Cuda()
    if not np.allclose(try_out(gpu), try_out(CPU), rtol=0, atol=_TOLERANCE):
        raise ArithmeticError("its result differs from the CPU's")
    return gpu
