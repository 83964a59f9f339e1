"""A learned baseline for each turn: marl train math_hier-v0 --algo critic.py:actor_critic --set forgetting=0.8"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from marl_trainers import Algorithm, Group, Models, Signal


def returns(group: Group) -> np.ndarray:
    return group.spread({agent: group.returns(agent) for agent in group.agents})


def features(group: Group, models: Models) -> dict[str, tuple[list[int], torch.Tensor]]:
    """By role: the places of its turns, and an embedding of what it had seen before each, with a constant."""
    views = {turn.id: episode.view(turn) for episode in group.episodes for turn in episode.turns}
    found = {}
    for role in dict.fromkeys(turn.role for turn in group.judged):
        places = [place for place, turn in enumerate(group.turns) if turn.role == role]
        texts = ["\n".join(message["content"] for message in views[group.turns[place].id][1:]) for place in places]
        found[role] = places, torch.tensor(np.c_[models.embed(role, texts), np.ones(len(texts))])
    return found


class Critic(Signal):
    """Ridge regression from a role's view to its return, in which older rollouts fade."""

    def __init__(self, forgetting: float) -> None:
        self.forgetting = forgetting
        self.sums: dict[str, torch.Tensor] = {}  # by role, X'[X y]

    def measure(self, groups: Sequence[Group], models: Models) -> list[np.ndarray]:
        weights = {r: torch.linalg.solve(s[:, :-1] + 0.1 * torch.eye(len(s)), s[:, -1]) for r, s in self.sums.items()}
        values = [np.zeros(len(group.turns)) for group in groups]
        for group, own in zip(groups, values, strict=True):
            for role, (places, x) in features(group, models).items():
                own[places] = (x @ weights[role]).numpy() if role in weights else returns(group)[places].mean()
        return values

    def learn(self, groups: Sequence[Group], models: Models) -> dict[str, float]:
        self.sums = {role: self.forgetting * sums for role, sums in self.sums.items()}
        errors = []
        for group in groups:
            for role, (places, x) in features(group, models).items():
                y = returns(group)[places]
                self.sums[role] = self.sums.get(role, 0) + x.T @ torch.column_stack([x, torch.tensor(y)])
                errors += list((y - group.signals["value"][places]) ** 2)
        return {"error": float(np.mean(errors))} if errors else {}

    def state_dict(self) -> dict[str, Any]:
        return self.sums

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sums = state


def actor_critic(forgetting: float = 0.9) -> Algorithm:
    return Algorithm(
        credit=lambda group: returns(group) - group.signals["value"], signals={"value": Critic(forgetting)}
    )
