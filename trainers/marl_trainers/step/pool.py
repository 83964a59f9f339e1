"""Earlier weights of the trained roles, for them to play against. Self-play alone can forget how to beat its past."""

from random import Random
from typing import Any

import torch

from marl_agents import Policy
from marl_trainers.models.roster import Roster
from marl_trainers.settings.plan import Part


class Pool:
    """The weights of a `roster` at every `pool_interval`-th rollout, of which the last `pool_size` are kept."""

    def __init__(self, roster: Roster, rollouts: Part, seed: int | str) -> None:
        self._roster, self._rollouts, self._seed = roster, rollouts, seed
        self.members: list[dict[str, list[torch.Tensor]]] = []
        """Oldest first, each by role."""

    def add_if_due(self, number: int) -> None:
        """Called before the `number`-th rollout."""
        if self._rollouts.pool_share and number % self._rollouts.pool_interval == 0:
            weights = {role: self._roster.weights.of(role) for role in self._roster.trained}
            copies = {each: each.snapshot() for each in set(weights.values())}
            self.members.append({role: copies[each] for role, each in weights.items()})
            del self.members[: -self._rollouts.pool_size]

    def draw(self, number: int) -> dict[str, Policy]:
        """The role that the pool plays in the `number`-th rollout, with its policy. The roles take turns."""
        role = self._roster.trained[number % len(self._roster.trained)]
        member = Random(f"pool/{self._seed}/{number}").choice(self.members)
        return {role: self._roster.earlier_policy(role, member[role])}

    def load(self, members: Any) -> None:
        """Take on `members` from a checkpoint, which were read onto the CPU."""
        device = self._roster.weights.trained[0].device
        moved = {id(t): t.to(device) for member in members for tensors in member.values() for t in tensors}
        self.members = [{role: [moved[id(t)] for t in tensors] for role, tensors in each.items()} for each in members]
