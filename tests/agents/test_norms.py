import pytest
import torch
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from marl_agents.local.norms import normalised


@pytest.fixture
def norm():
    torch.manual_seed(0)
    norm = LlamaRMSNorm(24, eps=1e-5)
    norm.weight.data.normal_()
    return norm


@pytest.mark.parametrize("size", [0, 1e-3, 1, 1e4], ids="inputs of {}".format)
def test_values_and_gradients_are_the_modules_own(norm, size):
    inputs, by_output = (torch.randn(7, 24) * size).requires_grad_(), torch.randn(7, 24)
    found, expected = (
        (output, *torch.autograd.grad(output, (inputs, norm.weight), by_output))
        for output in (normalised(inputs, norm), norm(inputs))
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() <= 1e-5 * theirs.norm()


def test_under_autocast_the_output_is_rounded_once(norm):
    inputs = torch.randn(7, 24)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(normalised(inputs, norm), norm(inputs).bfloat16())


def test_a_wrapped_norm_runs_as_it_is(norm):
    inputs = torch.randn(7, 24)
    assert torch.equal(normalised(inputs, torch.nn.Sequential(norm, torch.nn.ReLU())), norm(inputs).relu())
