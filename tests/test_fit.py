"""The constants of mwnnm: the plain torch that fits them computes what the kernels do."""

import subprocess
import sys

import numpy as np
import pytest

from retinad.imaging.oct.b_scan import prepare_b_scan
from retinad.imaging.oct.rules import load_fitted
from retinad.kernels.backend import CPU
from retinad.processors.mwnnm import fast
from retinad.simulate.oct_rigs import random_exposure

torch = pytest.importorskip("torch", reason="fitting needs torch: pip install '.[train]'")

from retinad.models.training import fit  # noqa: E402
from retinad.models.training.b_scans import Truth  # noqa: E402


@pytest.mark.parametrize(("seed", "neighbours"), [(0, 2), (1, 1), (2, 0)])
def test_the_kernels_agree_with_the_plain_method(seed, neighbours):
    torch.manual_seed(seed)
    method = fit.Method()
    fitted, frames = method.as_arrays(), random_exposure(np.random.default_rng(seed), (144, 184), neighbours).frames
    others = [prepare_b_scan(frame, fitted) for frame in frames]
    target = others.pop(neighbours)
    scene = fit.make_scene(target, others, Truth(target.pixels, target.pixels, np.float32(1)))
    plain = method([torch.tensor(part)[None] for part in scene])[0].detach().numpy()
    restored, inner = fast.restore(target, others, fitted, CPU), np.s_[16:-16, 16:-32]
    assert (restored - plain)[inner].std() < 0.03 * (restored - target.pixels)[inner].std()


def test_the_command_fits_constants_that_despeckle(tmp_path):
    command = [sys.executable, "-m", "retinad.models.training.fit", tmp_path / "fitted.npz", "--scenes=6", "--steps=60"]
    subprocess.run(command, check=True)
    fitted = load_fitted(tmp_path / "fitted.npz")
    truth = np.sin(np.indices((128, 128))[0] / 5)
    noisy = prepare_b_scan(truth + 0.5 * np.random.default_rng(0).standard_normal(truth.shape), fitted)
    assert (fast.restore(noisy, [], fitted, CPU)[noisy.inside] * noisy.unit - truth).std() < 0.2
