"""Linear layers and their gradients in 16-bit integers, as `products.c` computes them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from marl_agents.local.attention import one_by_one
from marl_agents.local.kernels.build import call, library

LEAST_WIDTH = 128
"""Of a matrix. For a narrower one, turning numbers into integers takes longer than it saves."""


def product_kernels() -> Any:
    """The compiled functions, or `None` where they cannot be had."""
    return library("products.c", {}, torch.int16)


class IntegerProducts(TorchFunctionMode):
    """While it is entered, it takes over torch's `linear`. So it reaches the large matrix in an adapter's layer too."""

    def __init__(self) -> None:
        super().__init__()
        self._kernels = product_kernels()
        self._scratch = torch.empty(self._kernels.scratch_bytes(), dtype=torch.uint8)

    def project(self, inputs: torch.Tensor, linears: Sequence[Any], norm: Any = None) -> Sequence[torch.Tensor]:
        """What `one_by_one` returns."""
        with self:
            return one_by_one(inputs, linears, norm)

    def multiply(self, left: torch.Tensor, right: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
        """The product of two float32 matrices, in `out` if it is given."""
        out = left.new_empty(len(left), right.shape[1]) if out is None else out
        assert left.shape[1] == len(right) > 0  # C checks none of this
        assert left.dtype == right.dtype == torch.float32
        left, right = (each if 1 in each.stride() else each.contiguous() for each in (left.detach(), right.detach()))
        sizes = *left.shape, right.shape[1], torch.get_num_threads()
        call(self._kernels.product, left, *left.stride(), right, *right.stride(), out, self._scratch, *sizes)
        return out

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.linear and not kwargs and _suit(*args[:2]):
            return self._linear(*args)
        return function(*args, **(kwargs or {}))

    def _linear(self, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        outputs = _Linear.apply(self, inputs, weight)
        self.multiply(inputs, weight.T, outputs)
        return outputs if bias is None else outputs + bias


def _suit(inputs: torch.Tensor, weight: torch.Tensor) -> bool:
    """Whether C can read both, and gains by it."""
    plain = (
        type(each) in (torch.Tensor, torch.nn.Parameter)
        and each.dtype == torch.float32
        and each.is_cpu
        and each.ndim == 2
        for each in (inputs, weight)
    )
    return all(plain) and len(inputs) > 0 and min(weight.shape) >= LEAST_WIDTH


class _Linear(torch.autograd.Function):
    """Its caller fills in the outputs. So a checkpoint, which recomputes until all is saved, stops before the work."""

    @staticmethod
    def forward(ctx: Any, products: IntegerProducts, inputs: torch.Tensor, weight: torch.Tensor) -> Any:
        ctx.products = products
        ctx.save_for_backward(inputs if ctx.needs_input_grad[2] else None, weight)
        return inputs.new_empty(len(inputs), len(weight))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        inputs, weight = ctx.saved_tensors
        by_input = ctx.products.multiply(grad, weight) if ctx.needs_input_grad[1] else None
        by_weight = ctx.products.multiply(grad.T, inputs) if ctx.needs_input_grad[2] else None
        return None, by_input, by_weight
