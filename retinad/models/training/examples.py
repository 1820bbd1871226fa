"""Batches of simulated examples. Each depends only on the seed and the step, so a resumed run goes on unchanged."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from retinad.arrays import Image

SIDE = 96  # of an example, in pixels
EXAMPLES = 10  # of each scene
_POOLED_BATCHES = 128


class Scenes(Dataset[Tensor], ABC):
    """For each number, the examples of one scene."""

    planes: ClassVar[int]  # of an example
    is_isotropic: ClassVar[bool]  # so that an example may be turned and mirrored

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def __getitem__(self, number: int) -> Tensor:
        return torch.from_numpy(np.stack(self.simulate(np.random.default_rng([self.seed, 0, number]))))

    @abstractmethod
    def simulate(self, rng: np.random.Generator) -> list[Image]: ...


def batches(scenes: Scenes, steps: range, size: int, device: str, processes: int) -> Iterator[Tensor]:
    """A batch of shape (size, planes, SIDE, SIDE) for each step. With no `processes`, this one simulates.

    Simulating costs more than learning, so batches are drawn from a pool of the latest examples, which renews slowly.
    """
    uses, pooled = max(math.isqrt(size), 3), _POOLED_BATCHES * size

    def pool_at(step: int) -> range:
        stop = 4 * size + step * size // uses
        return range(max(stop - pooled, 0), stop)

    numbers = range(pool_at(steps.start).start // EXAMPLES, pool_at(steps.stop).stop // EXAMPLES + 1)
    simulated = iter(DataLoader(scenes, None, sampler=numbers, num_workers=processes))
    pool = torch.empty((pooled // EXAMPLES + 2) * EXAMPLES, scenes.planes, SIDE, SIDE, device=device)
    made = numbers.start * EXAMPLES
    for step in steps:
        while made < pool_at(step).stop:
            pool[made % len(pool) :][:EXAMPLES] = next(simulated)
            made += EXAMPLES
        rng = np.random.default_rng([scenes.seed, 1, step])
        batch = pool[torch.from_numpy(rng.integers(pool_at(step).start, pool_at(step).stop, size) % len(pool))]
        first, second, third = torch.from_numpy(rng.random((3, size, 1, 1, 1)) < 0.5).to(device)
        if scenes.is_isotropic:  # together, one of the eight symmetries
            batch = torch.where(first, batch.flip(2), batch)
            batch = torch.where(second, batch.flip(3), batch)
            batch = torch.where(third, batch.mT, batch)
        yield batch
