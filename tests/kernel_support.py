"""Models and sequences that would show a fault in a kernel."""

from random import Random

import torch

from marl_agents.local.kernels.model import CompiledModel
from marl_agents.local.stores import Cache
from marl_agents.local.tree import Run, TokenTree
from support import small_model


def disturbed(tokenizer, kind, shape):
    """A new model's biases are 0 and its gains 1, which would hide a kernel that ignored them."""
    model = small_model(tokenizer, kind, **shape)
    for parameter in model.parameters():
        scale = 0.3 if parameter.ndim == 1 else parameter.shape[1] ** -0.5
        parameter.data = parameter.data * (parameter.ndim == 1) + scale * torch.randn_like(parameter)
    return model


def forest(vocabulary):
    """Long and short trunks with branches at several depths, and sequences of their own."""
    rng = Random(0)

    def tokens(count):
        return tuple(rng.choices(range(vocabulary), k=count))

    trunks = [tokens(201), tokens(7)]
    branches = [
        trunk[: len(trunk) - cut] + tokens(length) for trunk in trunks for cut, length in [(0, 9), (0, 2), (5, 30)]
    ]
    return sorted([*branches, tokens(2), tokens(97)])


def decode(model, sequences):
    """The logits of each sequence's last two tokens: one from a long pass, and one from a step on its cache."""
    tree, cache, compiled = TokenTree(), Cache(), CompiledModel(model)
    runs = [tree.add(ids[:-1]) for ids in sequences]
    cache.reserve(1000, 1000)
    prompts = [Run(path, min(start, stop - 1), stop) for path, start, stop in runs]
    ends = torch.tensor([stop - start for _, start, stop in prompts]).cumsum(0) - 1
    first = compiled.logits(tree, prompts, ends.tolist(), cache)
    steps = [Run(tree.add(ids).path, len(ids) - 1, len(ids)) for ids in sequences]
    return torch.stack([first, compiled.logits(tree, steps, range(len(steps)), cache)], dim=1)
