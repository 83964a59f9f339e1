"""How much a model's reply leans on part of its view, measured by hiding that part from attention."""

from collections.abc import Sequence

import torch

from marl_agents.local.policy import LocalPolicy
from marl_agents.local.tree import shared_length
from marl_envs.core.views import Messages


def suppression_kl(policy: LocalPolicy, view: Messages, blanked: Sequence[Messages], reply: tuple[int, ...]) -> float:
    """KL(p || p with no attention to some tokens), a mean over the reply's tokens. All tokens keep their positions.

    Each of `blanked` is the view with one passage emptied, and the tokens that it lacks are those hidden.
    """
    prompt, *others = policy.codec.prompts([view, *blanked])
    ids = torch.tensor(prompt + reply[:-1], device=policy.model.device).repeat(2, 1)
    mask = torch.ones_like(ids)
    for other in others:
        first = shared_length(prompt, other)
        mask[1, first : len(prompt) - shared_length(prompt[first:][::-1], other[first:][::-1])] = 0
    if mask.all():
        return 0.0
    positions = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
    with policy.in_use():
        options = {"use_cache": False, "logits_to_keep": len(reply)}
        logits = policy.model(input_ids=ids, attention_mask=mask, position_ids=positions, **options).logits
    full, hidden = (logits[:, -len(reply) :].float() / (policy.sampling.temperature or 1.0)).log_softmax(-1)
    return (full.exp() * (full - hidden)).sum(-1).mean().item()
