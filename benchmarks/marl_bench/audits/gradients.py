"""Policy gradients of local models, to compare by their direction."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from marl_agents import Turn
from marl_agents.local.policy import LocalPolicy
from marl_agents.local.scoring import Scorer

Gradient = dict[torch.nn.Parameter, torch.Tensor]
"""Roles that share weights add up in the same entries."""


def policy_gradient(models: Mapping[str, LocalPolicy], turns: Sequence[Turn], factors: np.ndarray) -> Gradient:
    """Of the sum over turns of factor * log p(turn), in the weights that training would move."""
    gradient: Gradient = {}
    for role, policy in models.items():
        places = [place for place, turn in enumerate(turns) if turn.role == role and factors[place]]
        role_turns, role_factors = [turns[place] for place in places], factors[places]
        with policy.in_use(), torch.enable_grad():
            earlier = {parameter: parameter.grad for parameter in policy.model.parameters() if parameter.requires_grad}
            if not places or not earlier:
                continue
            try:
                policy.model.zero_grad()
                scorer = Scorer(policy.model, policy.sampling.temperature)
                for indices, logprobs, _ in scorer.passes(role_turns):
                    by_token = np.repeat(role_factors[list(indices)], [len(role_turns[i].token_ids) for i in indices])
                    (logprobs @ logprobs.new_tensor(by_token)).backward()
                for parameter in earlier:
                    if parameter.grad is not None:
                        gradient[parameter] = gradient.get(parameter, 0) + parameter.grad.float()
            finally:
                for parameter, grad in earlier.items():
                    parameter.grad = grad
    return gradient


def added(first: Gradient, second: Gradient) -> Gradient:
    return first | second | {key: first[key] + second[key] for key in first if key in second}


def cosine(first: Gradient, second: Gradient) -> float | None:
    def dot(a: Gradient, b: Gradient) -> float:
        return sum(float((a[key] * b[key]).sum()) for key in a if key in b)

    lengths = (dot(first, first) * dot(second, second)) ** 0.5
    return dot(first, second) / lengths if lengths else None
