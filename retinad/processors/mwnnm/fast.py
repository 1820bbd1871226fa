"""The default method. The thesis denoises five frames and then averages them; this averages, then denoises once."""

from collections.abc import Sequence
from typing import NamedTuple

from retinad.arrays import Image
from retinad.imaging.oct.b_scan import BScan
from retinad.imaging.oct.low_rank import refine
from retinad.imaging.oct.pilot import estimate_pilot
from retinad.imaging.oct.rules import Fitted
from retinad.kernels.backend import Backend
from retinad.kernels.workspace import Allocate


class _Workspace(NamedTuple):
    refined: Image

    @staticmethod
    def of_size(allocate: Allocate, rows: int, columns: int) -> "_Workspace":
        return _Workspace(allocate((rows, columns)))


def restore(target: BScan, neighbours: Sequence[BScan], fitted: Fitted, backend: Backend) -> Image:
    """The estimate of `target.pixels`, in the host's memory until this thread's next one."""
    pilot = estimate_pilot(target, neighbours, fitted, backend)
    (refined,) = backend.workspace(_Workspace.of_size, *target.pixels.shape)
    refine(pilot.estimate, pilot.variance, fitted.low_rank, refined, backend)
    return backend.fetch(refined)[0]
