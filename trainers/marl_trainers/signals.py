"""Signals: what credit needs to know about a turn that only a model can tell."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args

import numpy as np
from numpy.typing import ArrayLike

from marl_agents import Group, Turn
from marl_envs import UsageError
from marl_envs.core.views import Messages
from marl_envs.errors import unknown

if TYPE_CHECKING:
    from marl_agents.local.policy import LocalPolicy


class ValueHead(Protocol):
    """Learns a number for a turn from a chat that describes the moment before it. A new head predicts 0."""

    def predict(self, turns: Sequence[Turn], views: Sequence[Messages]) -> np.ndarray:
        """(turns,): the value of each turn's view."""

    def fit(self, turns: Sequence[Turn], views: Sequence[Messages], targets: ArrayLike) -> float:
        """Move the predictions toward the targets, and return the mean squared error that they had before."""


Trunk = Literal["copy", "policy"]
MakeHead = Callable[[str | None, Trunk, float | None], ValueHead]
"""From the role, the trunk and the learning rate of `Models.value_head` to a new head."""


class Models:
    """The local models of a team, as a signal may use them. Nothing here changes the policies."""

    def __init__(
        self, now: Mapping[str, "LocalPolicy"], at_start: Mapping[str, "LocalPolicy"], make_head: MakeHead | None = None
    ) -> None:
        self._now, self._at_start, self._make_head = now, at_start, make_head
        self.heads: dict[str, ValueHead] = {}

    def value_head(
        self, name: str, *, role: str | None = None, trunk: Trunk = "copy", learning_rate: float | None = None
    ) -> ValueHead:
        """The run's value head of this name. The first call makes it, and checkpoints keep it.

        Args:
            role: Whose model it is put on. By default, that of the first trained role.
            trunk: With `copy`, a copy of the model learns along with the head. With `policy`, the head reads the
                policy's own hidden states and learns alone, which needs no more memory.
            learning_rate: By default, one that suits the model and the trunk.
        """
        if trunk not in get_args(Trunk):
            raise unknown("trunk", trunk, get_args(Trunk))
        if self._make_head is None:
            raise UsageError("a value head needs a model in training")
        if name not in self.heads:
            self.heads[name] = self._make_head(role, trunk, learning_rate)
        return self.heads[name]

    def logprobs(self, turns: Sequence[Turn], views: Sequence[Messages]) -> np.ndarray:
        """(turns,): the mean token log-probability of each turn's sampled ids, had its agent seen that view.

        It is NaN for a turn that no local model played, and for a view over the context length.
        """
        by_role = defaultdict(list)
        for index, turn in enumerate(turns):
            if turn.token_ids and turn.role in self._now:
                by_role[turn.role].append(index)
        means = np.full(len(turns), np.nan)
        for role, own in by_role.items():
            means[own] = self._now[role].mean_logprobs([views[i] for i in own], [turns[i].token_ids for i in own])
        return means

    def embed(self, role: str, texts: Sequence[str]) -> np.ndarray:
        """(texts, width): mean last hidden states at unit length, from the role's model as RL found it."""
        return self._at_start[role].embed(texts)


class Signal:
    """Gives every turn a number. It may learn, and its state goes into checkpoints."""

    embeds: bool = True
    """Whether it calls `models.embed`, for which the trainer keeps a copy of the starting weights."""
    whole_step: bool = False
    """Whether `measure` needs the groups of all processes, as to standardise over a step. Each measures them all."""

    def measure(self, groups: Sequence[Group], models: Models) -> Sequence[ArrayLike]:
        """For each group, a number for each of its turns, or NaN where there is none."""
        raise NotImplementedError

    def learn(self, groups: Sequence[Group], models: Models) -> Mapping[str, float] | None:
        """Called once a rollout, after `measure`, with the groups of all processes. It may return metrics."""
        return None

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain Python values."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
