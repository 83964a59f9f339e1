"""Who plays each role in a run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from marl_agents import Policy
from marl_agents.local.policy import LocalPolicy
from marl_agents.memory import Memory, MemorySettings, remembering
from marl_agents.settings import called_with
from marl_agents.specs import PolicyLoader, Spec, check_roles, make_sampling
from marl_envs import GameEnv, UsageError
from marl_envs.errors import unknown
from marl_trainers.models.loading import Base
from marl_trainers.models.value_head import ModelValueHead
from marl_trainers.models.weights import SeparateWeights, Weights
from marl_trainers.settings.plan import Plan
from marl_trainers.settings.request import FROZEN, TRAIN
from marl_trainers.signals import Models, Trunk

_SAMPLING = ("temperature", "max_completion_length", "chat_template_kwargs", "context_length")
_VALUE_RATE = 5  # times the policy's learning rate


class Roster:
    """Every role's policy: `sampled` for rollouts and `greedy` for scores. `local` has those on the run's weights."""

    def __init__(
        self,
        env: GameEnv,
        specs: Mapping[str, Spec],
        bases: Sequence[Base],
        weights: Weights | SeparateWeights,
        plan: Plan,
    ) -> None:
        check_roles(env, plan.start.roles)
        self.env, self.specs, self.bases, self.weights = env, specs, bases, weights
        self._start, self._update, self._place = plan.start, plan.update, plan.place
        self.trained = [role for role, spec in specs.items() if spec == TRAIN]
        self.frozen = [role for role, spec in specs.items() if spec == FROZEN]
        self.tokenizers = {role: base.tokenizer for base in bases for role in base.roles}
        self.dtype = weights.of(self.trained[0]).dtype
        self.local = {role: self._local_policy(role, role in self.frozen) for role in self.trained + self.frozen}
        for role in self.trained:
            if self.local[role].sampling.temperature == 0:
                raise UsageError(f"{role} is trained, so it needs a temperature above 0")
        self._head_arguments: list[dict[str, Any]] = []
        self.at_start = {role: self._local_policy(role, True) for role in self.local}
        self.models = Models(self.local, self.at_start, self._value_head)
        self.memory_settings = called_with(MemorySettings, plan.start.memory_kwargs, "memory setting")
        self.memories = {role: Memory(self.memory_settings) for role in self.trained if plan.start.memory}
        self.sampled, self.greedy = (remembering(policies, self.memories) for policies in self._policies())

    def sampling(self, role: str) -> dict[str, Any]:
        """The fields of `Sampling` for a `role` on the run's weights."""
        shared = {name: self._start[name] for name in _SAMPLING}
        shared["chat_template_kwargs"] = shared["chat_template_kwargs"] or {}
        return shared | self._role_sampling(role)

    def remember_start(self) -> None:
        """Keep a copy of the trained weights as they are now, where RL begins."""
        for weights in {self.weights.of(role) for role in self.trained}:
            weights.remember_start()

    def earlier_policy(self, role: str, snapshot: Sequence[torch.Tensor]) -> LocalPolicy:
        """The policy of a `role` on a `snapshot` of its weights."""
        return self._local_policy(role, False, snapshot)

    def value_heads_state(self) -> dict[str, Any]:
        """By name, what `load_value_heads` needs to make each value head again."""
        heads: dict[str, Any] = self.models.heads
        made = zip(heads.items(), self._head_arguments, strict=True)
        return {name: {"arguments": arguments, "state": head.state_dict()} for (name, head), arguments in made}

    def load_value_heads(self, saved: Mapping[str, Any]) -> None:
        """Replace the value heads by those `saved` from `value_heads_state`."""
        self.models.heads.clear()
        self._head_arguments.clear()
        for name, entry in saved.items():
            head: Any = self.models.value_head(name, **entry["arguments"])
            head.load_state_dict(entry["state"])

    def _value_head(self, role: str | None, trunk: Trunk, learning_rate: float | None) -> ModelValueHead:
        role = role or self.trained[0]
        if role not in self.local:
            raise unknown("trained or frozen role", role, self.local)
        if trunk == "copy" and learning_rate is None:
            learning_rate = _VALUE_RATE * self._update.learning_rate
        self._head_arguments.append({"role": role, "trunk": trunk, "learning_rate": learning_rate})
        budget = self._place.micro_batch_tokens
        return ModelValueHead(self.local[role], self.weights.of(role), trunk, learning_rate, budget)

    def _role_sampling(self, role: str) -> dict[str, Any]:
        return {name: value for name, value in self._start.roles.get(role, {}).items() if name in _SAMPLING}

    def _policies(self) -> tuple[dict[str, Policy], dict[str, Policy]]:
        sampled: dict[str, Policy] = dict(self.local)
        greedy: dict[str, Policy] = {r: self._local_policy(r, r in self.frozen, temperature=0) for r in self.local}
        loader = PolicyLoader(self.env)
        for role, spec in self.specs.items():
            if role not in self.local:
                settings = self._place.server_kwargs | self._role_sampling(role)
                sampled[role] = loader.load(spec, role, {"temperature": self._start.temperature} | settings)
                greedy[role] = loader.load(spec, role, settings | {"temperature": 0})
        return sampled, greedy

    def _local_policy(
        self, role: str, at_start: bool, snapshot: Sequence[torch.Tensor] = (), **changes: Any
    ) -> LocalPolicy:
        weights, sampling = self.weights.of(role), make_sampling(self.sampling(role) | changes)
        activate = partial(_playing, weights, role, at_start, snapshot)
        return LocalPolicy(weights.model, self.tokenizers[role], sampling, activate, self._place.micro_batch_tokens)


@contextmanager
def _playing(weights: Weights, role: str, at_start: bool, snapshot: Sequence[torch.Tensor]) -> Iterator[None]:
    with weights.use(role, at_start=at_start), weights.replaced_by(snapshot), weights.autocast():
        yield
