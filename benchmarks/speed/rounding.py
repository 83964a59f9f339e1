"""How far each 16-bit precision is from float32 on a CPU: python benchmarks/speed/rounding.py [MODEL]

It compares the log-probabilities and the policy gradient of the first group of the `math` workload.
"""

import sys
from typing import Any

import subjects
import torch
from workloads import WORKLOADS, Script, advantages, trained_turns

from marl_agents import Group
from marl_agents.local.forward import takes_integers
from marl_agents.local.scoring import Scorer
from marl_agents.local.switches import allow_integer_products


def logprobs_and_gradient(model: Any, group: Group, *, bfloat16: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    turns, credits, found = [turn for (turn,) in trained_turns(group)], advantages(group), []
    model.zero_grad()
    for scored in Scorer(model, autocast=lambda: torch.autocast("cpu", torch.bfloat16, bfloat16)).passes(turns):
        by_token = torch.tensor([credits[index] for index in scored.indices for _ in turns[index].token_ids])
        (by_token * scored.logprobs).sum().backward()
        found.append(scored.logprobs.detach())
    return torch.cat(found), torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


if __name__ == "__main__":
    name = sys.argv[1] if len(sys.argv) > 1 else subjects.DEFAULT
    tokenizer = subjects.load_tokenizer(name)
    model, group = subjects.load_model(name, tokenizer, None).cpu(), Script(WORKLOADS["math"], tokenizer).groups[0]
    exact_logprobs, exact_gradient = logprobs_and_gradient(model, group)
    results = {"bfloat16": logprobs_and_gradient(model, group, bfloat16=True)}
    allow_integer_products(model)
    if takes_integers(model):
        results["16-bit integers"] = logprobs_and_gradient(model, group)
    print("| Precision | Mean error of a log-probability | Error of the gradient, by length |\n|---|---|---|")
    for precision, (logprobs, gradient) in results.items():
        share = (gradient - exact_gradient).double().norm() / exact_gradient.double().norm()
        print(f"| {precision} | {(logprobs - exact_logprobs).abs().mean():.4f} | {share:.1%} |")
