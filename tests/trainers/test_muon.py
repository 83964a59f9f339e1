import pytest
import torch

from marl_trainers.models.muon import Muon


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_its_steps_are_those_of_torchs_own_but_for_bfloat16s_rounding(dtype):
    torch.manual_seed(0)
    starts = [torch.randn(shape) for shape in [(8, 24), (8, 24), (24, 8)]]
    ours, theirs = ([torch.nn.Parameter(start.clone()) for start in starts] for _ in range(2))
    reference = torch.optim.Muon(theirs, 0.1, weight_decay=0.01, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimisers = Muon(ours, 0.1, dtype), reference
    for _ in range(3):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for start, own, other in zip(starts, ours, theirs, strict=True):
        assert (own - other).norm() < 0.05 * (other - start).norm()
