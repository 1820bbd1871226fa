"""`mwnnm`'s kernels in plain torch, so that their constants can be fitted. The tests hold the two to each other.

Images are (batch, rows, columns) and padded. Coefficients are (batch, patches down, patches across, 64).
"""

import math

import numpy as np
import torch
from scipy import fft
from torch import Tensor, nn
from torch.nn import functional

from retinad.imaging.oct import low_rank
from retinad.imaging.oct.cosines import BAND_MEANS, BAND_OF, BANDS, COEFFICIENTS, TALL, TAPER
from retinad.imaging.oct.grid import CELL, MARGIN, TILE
from retinad.imaging.oct.noise import UNSEEN
from retinad.imaging.oct.rules import CUES, INPUTS, LEAST_POWER, MOST_POWER, SURE_LOG, SURE_SLOPE, Rule
from retinad.imaging.oct.shrinkage import LEAST_OWN_POWER, MIDDLE_BAND
from retinad.kernels.vectors import PATCH

_COSINES = torch.tensor(np.kron(*2 * [fft.dct(np.eye(PATCH), axis=0, norm="ortho")]), dtype=torch.float32)
_BAND_MEANS, _BY_COEFFICIENT = torch.tensor(BAND_MEANS), torch.eye(BANDS)[:, BAND_OF]
_NOT_THE_MEAN = torch.arange(COEFFICIENTS) > 0


class LearntRule(nn.Module):
    def __init__(self, lines: int, outputs: int, context: int, offset: float) -> None:
        """At the start, the odds against noise are near those of a power's own logarithm, plus `offset`."""
        super().__init__()
        self.to_lines = nn.Parameter(0.15 * torch.randn(INPUTS, lines))
        self.to_bands = nn.Parameter(0.03 * torch.randn(lines, BANDS))
        self.own = nn.Parameter(torch.full((1, outputs), 0.7))
        start = torch.cat([0.1 * torch.randn(context, lines), torch.zeros(context, outputs)], 1)
        start[0, lines:] = offset
        self.context = nn.Parameter(start)
        self._pace = torch.tensor([1.0] + [0.25] * (context - 1))[:, None]  # the context's numbers move together

    def forward(self, inputs: Tensor, own_logs: Tensor, context: Tensor) -> Tensor:
        """The shares of noise."""
        sizes = len(self.to_bands), self.own.shape[1]
        line_offsets, offsets = (context @ (self.context * self._pace))[..., None, None, :].split(sizes, -1)
        evidence = (
            functional.relu(inputs.clamp(max=math.log2(MOST_POWER)) @ self.to_lines + line_offsets) @ self.to_bands
        )
        odds = own_logs * self.own + offsets + (evidence if sizes[1] == BANDS else evidence @ _BY_COEFFICIENT)
        return torch.sigmoid(-math.log(2) * torch.maximum(odds, SURE_SLOPE * (own_logs - SURE_LOG)))

    def as_arrays(self) -> Rule:
        parts = self.to_lines, self.to_bands, self.own, self.context * self._pace
        return Rule(*(part.detach().numpy().copy() for part in parts))


def transform(images: Tensor, step: int) -> tuple[Tensor, Tensor]:
    """The coefficients of the patches, and the 8 of each tall patch."""
    waves = images.unfold(-2, PATCH, step).unfold(-2, PATCH, step).flatten(-2) @ _COSINES.T
    rows = torch.arange(images.shape[-2])
    tops = (torch.arange(waves.shape[-3])[:, None] * step - PATCH).clamp(0, len(rows) - TALL)
    sums = ((tops <= rows) & (rows < tops + TALL)) / TALL**0.5 @ images
    return waves, sums.unfold(-1, PATCH, step) @ _COSINES[:PATCH, :PATCH].T * PATCH**0.5


def inverse(coefficients: Tensor, step: int) -> Tensor:
    overlap, window = PATCH // step, torch.tensor(np.outer(TAPER, TAPER).ravel()) if step == CELL else 1
    parts = (coefficients @ (_COSINES * window)).unflatten(-1, (overlap, step, overlap, step))
    placed = [
        functional.pad(
            parts[:, :, :, row, :, column], (0, 0, 0, 0, column, overlap - 1 - column, row, overlap - 1 - row)
        )
        for row, column in np.ndindex(overlap, overlap)
    ]
    return torch.stack(placed).sum(0).permute(0, 1, 3, 2, 4).flatten(3).flatten(1, 2)


def _log_powers(waves: Tensor, tall: Tensor, noise: Tensor) -> Tensor:
    powers = waves.square() / noise @ _BAND_MEANS, tall.square() / noise[..., :PATCH] @ _BAND_MEANS[:PATCH, :4]
    return torch.log2(torch.cat(powers, -1) + LEAST_POWER)


def by_cell(of_patches: Tensor) -> Tensor:
    return of_patches.repeat_interleave(2, -1).repeat_interleave(2, -2)


def _by_patch(of_cells: Tensor) -> Tensor:
    return functional.avg_pool2d(of_cells, 2, 1).movedim(1, -1)


def coefficient_variance(variance: Tensor, spectrum: Tensor) -> Tensor:
    """For the patch that starts at each cell."""
    return functional.avg_pool2d(variance, 2, 1)[..., None] * spectrum[:, None, None]


def fuse(
    rule: LearntRule, target: Tensor, differences: Tensor, noise: Tensor, cues: Tensor, contexts: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean, and the shares of each patch. `differences` and `contexts` have an axis for the neighbours."""
    waves, tall = transform(differences, PATCH)
    seen = waves[..., :1] < UNSEEN / 1e3
    waves, tall = waves * seen, tall * (tall[..., :1] < UNSEEN / 1e3)
    logs = _log_powers(waves, tall, 2 * noise[:, None, ::2, ::2])
    cells = functional.pad(functional.avg_pool2d(differences, CELL), (1, 1, 1, 1), "replicate")
    corners = PATCH * functional.avg_pool2d(cells, 2)
    most = functional.max_pool2d(corners.square() * (corners < UNSEEN / 1e3), 2, 1)
    logs[..., BANDS] = torch.log2(most / (2 * noise[:, None, ::2, ::2, 0]) + LEAST_POWER)
    cues = _by_patch(cues)[:, None, ::2, ::2].expand(*logs.shape[:-1], CUES)
    weights = rule(torch.cat([logs, cues], -1), logs[..., :BANDS], contexts) * seen
    part = 1 / (1 + weights.sum(1))
    mean = target + inverse((waves * (weights * part[:, None] @ _BY_COEFFICIENT)).sum(1), PATCH)
    return mean, (1 + weights.square().sum(1)) * part.square()


def shrink(
    rule: LearntRule,
    images: Tensor,
    noise: Tensor,
    cues: Tensor,
    context: Tensor,
    shares: Tensor | None = None,
    step: int = CELL,
) -> Tensor:
    waves, tall = transform(images, step)
    shares = torch.ones(*waves.shape[:-1], BANDS) if shares is None else _by_patch(by_cell(shares.movedim(-1, 1)))
    noise = noise[:, :: step // CELL, :: step // CELL] * (shares @ _BY_COEFFICIENT)
    logs, fused = _log_powers(waves, tall, noise), torch.log2(shares[..., [0, MIDDLE_BAND]])
    logs = torch.cat([fused[..., :1], logs[..., 1:BANDS], fused[..., 1:], logs[..., BANDS + 1 :]], -1)
    logs = torch.cat([logs, _by_patch(cues)[:, :: step // CELL, :: step // CELL]], -1)
    share = rule(logs, torch.log2(waves.square() / noise + LEAST_OWN_POWER), context)
    return images - inverse(waves * share * _NOT_THE_MEAN, step)


def shrink_cells(rule: LearntRule, images: Tensor, variance: Tensor, context: Tensor) -> Tensor:
    """The images' sides are multiples of 16."""

    def mirrored(cells: Tensor) -> Tensor:
        for axis in (1, 2):
            ends = cells.narrow(axis, 0, MARGIN).flip(axis), cells.narrow(axis, -MARGIN, MARGIN).flip(axis)
            cells = torch.cat([ends[0], cells, ends[1]], axis)
        return cells

    cells = mirrored(functional.avg_pool2d(images, CELL))
    noise = functional.avg_pool2d(mirrored(variance) / CELL**2, PATCH, CELL)[..., None]
    no_cues = torch.zeros(len(cells), CUES, noise.shape[1] + 1, noise.shape[2] + 1)
    change = (shrink(rule, cells, noise, no_cues, context) - cells)[:, None, MARGIN:-MARGIN, MARGIN:-MARGIN]
    return images + functional.interpolate(change, scale_factor=CELL, mode="bilinear")[:, 0]


def refine(constants: Tensor, pilots: Tensor, variance: Tensor) -> Tensor:
    tops, lefts = (torch.tensor(corners) for corners in low_rank.corners(*pilots.shape[1:]))
    noise = functional.avg_pool1d(variance[:, tops // CELL + 1], low_rank.GROUP, 1)[:, :, lefts // CELL, None, None]
    columns = lefts[:, None] + low_rank.SPACING * torch.arange(low_rank.GROUP)
    strays = torch.arange(-low_rank.REACH, low_rank.REACH + 1)
    with torch.no_grad():
        compared = pilots.unfold(1, PATCH, 1).unfold(2, PATCH, 1)[..., ::2, ::2]
        candidates = compared[:, tops[:, None, None, None] + strays, columns[..., None]]
        middle = candidates[:, :, :, low_rank.GROUP // 2, None, low_rank.REACH, None]
        distances = (candidates - middle).square().sum((-2, -1)) + low_rank.DETOUR * noise * strays.abs()
        bands = pilots.unfold(1, PATCH, 1).unfold(2, TILE + PATCH, 1)[:, tops[:, None], lefts]
        contrast = bands.var((-2, -1), correction=0, keepdim=True) / noise
        is_flat = contrast < low_rank.FLAT
        corners = (tops[:, None, None] + strays[distances.argmin(-1)] * ~is_flat[..., 0]) * pilots.shape[2] + columns
        places = corners[..., None] + (torch.arange(PATCH)[:, None] * pilots.shape[2] + torch.arange(PATCH)).flatten()
    groups = pilots.flatten(1).gather(1, places.flatten(1)).view(places.shape)
    groups = groups - groups.mean(-1, keepdim=True)
    grams = groups @ groups.mT / (constants[1] * low_rank.PIXELS * noise) + torch.eye(low_rank.GROUP)
    losses = torch.where(is_flat, groups * constants[1] / (constants[1] + contrast), torch.linalg.inv(grams) @ groups)
    changes = -constants[0] * losses * torch.tensor(low_rank.WINDOW).flatten()
    return pilots.flatten(1).scatter_add(1, places.flatten(1), changes.flatten(1)).view_as(pilots)
