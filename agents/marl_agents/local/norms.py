"""RMS normalisation as one operation. `transformers` takes six, and keeps most of their results for the gradient."""

from typing import Any

import torch

from marl_agents.local.precision import product_dtype


def is_rms_norm(norm: Any) -> bool:
    """Whether `norm` is the model's own, and not one that an adapter has wrapped."""
    return type(norm).__name__.endswith("RMSNorm")


def normalised(inputs: torch.Tensor, norm: Any) -> torch.Tensor:
    """What `norm` makes of (tokens, width), in the precision that the linear layers after it would cast it to."""
    if not is_rms_norm(norm):
        return norm(inputs)
    return _RMSNorm.apply(inputs.float(), norm.weight.float(), norm.variance_epsilon, product_dtype(inputs))


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, epsilon: float, dtype: torch.dtype) -> Any:
        mean_square = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True).square() / inputs.shape[-1]
        scale = torch.rsqrt(mean_square + epsilon)
        ctx.save_for_backward(inputs, weight, scale)
        return (inputs * scale).mul_(weight).to(dtype)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        inputs, weight, scale = ctx.saved_tensors
        by_input = grad.to(torch.float32, copy=True).mul_(scale)
        products = by_input * inputs
        by_weight = products.sum(0) if ctx.needs_input_grad[1] else None
        # Lengthening an input changes nothing, so the gradient loses its part along the input.
        along = products.mul_(weight).mean(-1, keepdim=True) * scale.square()
        return by_input.mul_(weight).addcmul_(inputs, along, value=-1), by_weight, None, None
