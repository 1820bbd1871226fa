"""Fit the constants of `mwnnm` on simulated eyes. It takes about 10 minutes of one core.

python -m retinad.models.training.fit retinad/imaging/oct/fitted.npz
"""

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from retinad.arrays import Image
from retinad.imaging.oct.alignment import align, measure_agreement
from retinad.imaging.oct.b_scan import BScan, prepare_b_scan
from retinad.imaging.oct.cosines import BANDS, COEFFICIENTS
from retinad.imaging.oct.grid import CELL
from retinad.imaging.oct.noise import UNSEEN
from retinad.imaging.oct.rules import CUES, Fitted, save_fitted
from retinad.imaging.oct.shrinkage import MIDDLE_BAND
from retinad.kernels.vectors import PATCH
from retinad.models.training import rules
from retinad.models.training.b_scans import NEIGHBOURS, Truth, crop_corner, random_window
from retinad.models.training.losses import Emphasis, anatomy_loss
from retinad.models.training.rules import LearntRule

_SIDE, _BATCH, _BORDER = 80, 6, 8
_EMPHASIS = Emphasis(precious=13, shadows=2, detail=0)
_LEARNING_RATE, _WARM_UP_STEPS = 0.02, 50


class Scene(NamedTuple):
    """Images and maps of cells, and last what holds for the whole B-scan."""

    pixels: Image
    differences: Image
    truth: Image
    precious: Image
    variance: Image
    cues: Image
    spectrum: Image
    coarse: np.float32
    context: Image
    contexts: Image
    unit: np.float32


class Method(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = LearntRule(8, COEFFICIENTS, 2 * BANDS, -3)
        self.fusion = LearntRule(8, BANDS, 4 * BANDS, -1.5)
        self.fine, self.coarse = (LearntRule(16, COEFFICIENTS, 2 * BANDS, -3) for _ in range(2))
        self.log_low_rank = nn.Parameter(torch.tensor([0.7, 0.1]).log())

    def alone(self, scene: Sequence[Tensor]) -> Tensor:
        pixels, _, _, _, variance, cues, spectrum, _, context, _, _ = scene
        return rules.shrink(
            self.first, pixels, rules.coefficient_variance(variance, spectrum), cues, context, step=PATCH
        )

    def forward(self, scene: Sequence[Tensor]) -> Tensor:
        pixels, differences, _, _, variance, cues, spectrum, coarse, context, contexts, _ = scene
        noise = rules.coefficient_variance(variance, spectrum)
        fused, shares = rules.fuse(self.fusion, pixels, differences, noise, cues, contexts)
        left = variance * rules.by_cell(shares[..., MIDDLE_BAND]) * coarse[:, None, None]
        pilot = rules.shrink_cells(
            self.coarse, rules.shrink(self.fine, fused, noise, cues, context, shares), left, context
        )
        return rules.refine(self.log_low_rank.exp(), pilot, left)

    def as_arrays(self) -> Fitted:
        learnt = (rule.as_arrays() for rule in (self.first, self.fusion, self.fine, self.coarse))
        return Fitted._make([*learnt, self.log_low_rank.detach().exp().numpy()])


def make_scene(target: BScan, neighbours: Sequence[BScan], truth: Truth) -> Scene:
    """There is always room for all neighbours. Those that are absent are UNSEEN."""
    room, noise, (aligned, count) = 2 * NEIGHBOURS, target.local, align(target, neighbours)
    differences, contexts = (
        aligned.differences.reshape(room, *target.pixels.shape).copy(),
        np.zeros((room, 4 * BANDS), np.float32),
    )
    differences[count:], contexts[:count] = UNSEEN, measure_agreement(target, aligned, count)
    cues = noise.cues.reshape(CUES, -1, noise.variance.shape[1])
    whole = noise.spectrum, np.float32(target.noise.coarse), noise.context, contexts, truth.unit
    return Scene(target.pixels.copy(), differences, truth.pixels, truth.precious, noise.variance, cues, *whole)


def _batch(rng: np.random.Generator, scenes: Sequence[Scene]) -> list[Tensor]:
    crops = []
    for number in rng.integers(len(scenes), size=_BATCH):
        scene = scenes[number]
        top, left = crop_corner(rng, scene.truth, _SIDE)
        images = [image[..., top : top + _SIDE, left : left + _SIDE] for image in scene[:4]]
        cells = np.s_[..., top // CELL : (top + _SIDE) // CELL, left // CELL : (left + _SIDE) // CELL]
        crops.append((*images, scene.variance[cells], scene.cues[cells], *scene[6:]))
    return [torch.from_numpy(np.stack(parts)) for parts in zip(*crops, strict=True)]


def _descend(
    restore: Callable[[Sequence[Tensor]], Tensor],
    constants: Iterable[Tensor],
    scenes: Sequence[Scene],
    steps: int,
    seed: int,
) -> None:
    constants = list(constants)
    optimiser, losses = torch.optim.Adam(constants, betas=(0.9, 0.98), fused=True), []
    for step in range(steps):
        batch = _batch(np.random.default_rng([seed, step]), scenes)
        inner = np.s_[:, _BORDER:-_BORDER, _BORDER : -2 * _BORDER]
        unit = batch[-1][:, None, None]
        loss = anatomy_loss(restore(batch)[inner] / unit, batch[2][inner] / unit, batch[3][inner], _EMPHASIS)
        loss.backward()
        nn.utils.clip_grad_norm_(constants, 3.0)
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min((step + 1) / _WARM_UP_STEPS, 1 - step / steps)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    print(f"{steps} steps, to a loss of {np.mean(losses[-steps // 5 :]):.3f} dB", flush=True)


def fit(scenes: int, steps: int, seed: int) -> Fitted:
    """The first rule is fitted first, because the others see what it makes of each B-scan."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    method = Method()

    def simulate(stage: int, count: int, neighbours: int, as_recorded: bool) -> list[Scene]:
        fitted, rngs = method.as_arrays(), (np.random.default_rng([seed, stage, number]) for number in range(count))
        return [
            make_scene(
                *random_window(
                    rng, lambda frame: prepare_b_scan(frame, fitted, "log", as_recorded=as_recorded), neighbours
                )
            )
            for rng in rngs
        ]

    _descend(method.alone, method.first.parameters(), simulate(0, scenes // 3 + 1, 0, True), steps // 3 + 1, seed)
    others = [constant for name, constant in method.named_parameters() if not name.startswith("first.")]
    _descend(method, others, simulate(1, scenes, NEIGHBOURS, False), steps, seed)
    return method.as_arrays()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--scenes", type=int, default=2400)
    parser.add_argument("--steps", type=int, default=12_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    save_fitted(fit(options.scenes, options.steps, options.seed), options.output)
