"""The precision in which a pass computes."""

import torch


def product_dtype(operand: torch.Tensor) -> torch.dtype:
    """That of a matrix product with `operand`: autocast's where it is on, and otherwise its own."""
    device = operand.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else operand.dtype
