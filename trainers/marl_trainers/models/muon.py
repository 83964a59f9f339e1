"""Muon, the optimiser with which `nano`'s layers learn their warm start in fewer steps than with AdamW.

It is momentum, with each matrix's update made nearly orthogonal (Jordan et al., 2024), and scaled so that it takes
AdamW's learning rate (Liu et al., 2025). torch's own computes in bfloat16 even where that is emulated.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

_MOMENTUM, _WEIGHT_DECAY = 0.9, 0.01
_UPDATE_SIZE = 0.2  # the root mean square of an update, over the learning rate
_ITERATIONS, _COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    """Optimises `matrices` at the rate `learning_rate`. Updates are made orthogonal in `dtype`."""

    def __init__(self, matrices: Sequence[torch.nn.Parameter], learning_rate: float, dtype: torch.dtype) -> None:
        self._dtype = torch.float32 if dtype == torch.float16 else dtype  # small gradients would vanish in float16
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        # Matrices of one shape form a group, whose arithmetic is done in one batch.
        super().__init__([{"params": alike} for alike in by_shape.values()], {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - _MOMENTUM)
            ahead = gradients.lerp_(momentum, _MOMENTUM)  # Nesterov's look ahead
            updates = orthogonalised(ahead.to(self._dtype))
            size = _UPDATE_SIZE * max(matrices[0].shape) ** 0.5
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - rate * _WEIGHT_DECAY).sub_(update, alpha=rate * size)


def orthogonalised(matrices: torch.Tensor) -> torch.Tensor:
    """A batch of `matrices` with their singular values moved near 1, by Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = _COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
