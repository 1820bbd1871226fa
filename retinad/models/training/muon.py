"""The Muon optimiser (Jordan et al., 2024) for convolutions. Torch's own takes only matrices, in bfloat16."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring every singular value near 1, by Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with each layer's step orthogonalised, and scaled to suit the learning rates of Adam."""

    def __init__(self, kernels: Iterable[Tensor], learning_rate: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for kernel in group["params"]:
                gradient = kernel.grad.flatten(1)
                if not self.state[kernel]:
                    self.state[kernel]["momentum"] = torch.zeros_like(gradient)
                momentum = self.state[kernel]["momentum"].lerp_(gradient, 1 - _MOMENTUM)
                direction = orthogonalise(gradient.lerp(momentum, _MOMENTUM)).reshape(kernel.shape)
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(direction, alpha=group["lr"] * 0.2 * max(gradient.shape) ** 0.5)
