"""The trainers inside the actors. Each has a run folder of its own, and resumes from its own checkpoint."""

import os
import pickle
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
import torch
from transformers import TrainerCallback

from marl_agents import Group, Turn
from marl_agents.teams import read_json, write_json
from marl_trainers.batches import Example, assign_credit
from marl_trainers.cotraining.mailbox import Batch, Delivery
from marl_trainers.experience import Rollout
from marl_trainers.stages import step_of
from marl_trainers.trainer import MultiAgentGRPOTrainer


class _Learner(MultiAgentGRPOTrainer):
    def __init__(self, mailbox: Any, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._mailbox, (self._role,) = mailbox, self._roster.trained

    def learn(self) -> dict[str, Any]:
        """The role's last weights, and how far it got."""
        checkpoint = self._begin((self._stages.folder.path / "config.json").exists())
        place = {"node": ray.get_runtime_context().get_node_id(), "pid": os.getpid()}
        write_json(self._stages.folder.path / "actor.json", place)
        steps = self._reinforce(checkpoint).global_step
        return {"weights": self._state(), "steps": steps, "tokens": self._experience.generated_tokens}

    def training_step(self, *arguments: Any, **options: Any) -> torch.Tensor:
        loss = super().training_step(*arguments, **options)
        self.record({"time/clock": time.time()})  # the update took the `time/update` seconds before this
        return loss

    def _state(self) -> dict[str, torch.Tensor]:
        return {name: value.cpu() for name, value in self._roster.weights.of(self._role).model.state_dict().items()}


class Explorer(_Learner):
    """To this trainer the adapters are frozen roles, whose weights are replaced before each rollout."""

    def __init__(self, mailbox: Any, adapters: list[str], **arguments: Any) -> None:
        super().__init__(mailbox, **arguments)
        self._versions = dict.fromkeys(adapters, -1)

    def learn(self) -> dict[str, Any]:
        outcome = super().learn()
        ray.get(self._mailbox.close.remote())
        return outcome

    def _collect(self, number: int) -> list[Example]:
        began = time.perf_counter()
        for role, known in self._versions.items():
            version, (weights,) = ray.get(self._mailbox.latest.remote(role))
            if version != known:
                self._roster.weights.of(role).model.load_state_dict(ray.get(weights))
                self._roster.local[role].version = self._versions[role] = version
            self.record({f"{role}/version": version})
        self.record({"time/idle": time.perf_counter() - began})
        return super()._collect(number)

    def _report(self, rollout: Rollout) -> None:
        step = self.state.global_step
        for role, version in self._versions.items():
            groups = pickle.dumps([_for_role(group, role) for group in rollout.groups])
            ray.get(self._mailbox.put.remote(role, Batch(step // self.args.num_iterations, version, groups)))
        done = self._experience.generated_tokens if self.args.max_generated_tokens else step + self.args.num_iterations
        self._mailbox.report.remote(done, f"success {rollout.metrics.get('success', 0):.2f}")
        super()._report(rollout)


def _for_role(group: Group, role: str) -> Group:
    """The group as that role trains on it, without environments and the other roles' token ids."""

    def light(turn: Turn) -> Turn:
        own = turn.role == role
        return replace(turn, trained=True) if own else replace(turn, trained=False, prompt_ids=(), logprobs=())

    episodes = (replace(episode, turns=tuple(map(light, episode.turns)), forks=()) for episode in group.episodes)
    return replace(group, episodes=tuple(episodes))


class Adapter(_Learner):
    """Learns from the queue, one update a batch, and plays nothing itself."""

    _next: Delivery
    _idle = 0.0

    def _reinforce(self, checkpoint: Path | None) -> Any:
        self._marks["rollout"] = read_json(checkpoint / "progress.json")["rollout"] if checkpoint else -1
        if checkpoint is not None:
            self._roster.load(checkpoint)
        if not self.exchange(step_of(checkpoint)):
            return self._no_steps(checkpoint)
        self.add_callback(_Exchanging(self))
        return super()._reinforce(checkpoint)

    def exchange(self, version: int) -> bool:
        """Hand out the weights, and wait for the next batch, if there is to be one."""
        ray.get(self._mailbox.publish.remote(self._role, version, [ray.put(self._state())]))
        began = time.perf_counter()
        self._next = ray.get(self._mailbox.take.remote(self._role, version, self._marks["rollout"]))
        self._idle = time.perf_counter() - began
        if self._next.batch is None:
            self.record({f"queue/dropped_{why}": count for why, count in self._next.dropped.items() if count})
        return self._next.batch is not None

    def _collect(self, number: int) -> list[Example]:
        batch, depth, dropped = self._next
        assert batch is not None
        self._marks["rollout"] = batch.number  # a checkpoint's weights hold no later batch, and take no earlier one
        self.record({"queue/rollout": batch.number, "queue/depth": depth, "queue/lag": number - batch.version})
        self.record({"time/idle": self._idle, **{f"queue/dropped_{why}": count for why, count in dropped.items()}})
        return assign_credit(pickle.loads(batch.groups), self.algorithm)


class _Exchanging(TrainerCallback):
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._adapter.exchange(state.global_step):
            self._adapter._stop(control)
