"""The RL loops inside the actors. Each has its own source of examples and its own run folder, which it resumes from."""

import os
import pickle
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
import torch
import transformers

from marl_agents import Group, Turn
from marl_agents.teams import write_json
from marl_trainers.cotraining.mailbox import Batch, Delivery
from marl_trainers.folder import read_progress
from marl_trainers.run.setup import Run, set_up
from marl_trainers.run.stages import Stages
from marl_trainers.settings.request import Request
from marl_trainers.step.collect import Experience, Record, Rollout, Source
from marl_trainers.step.examples import assign_credit
from marl_trainers.step.loop import RLLoop
from marl_trainers.step.metrics import progress_note


def learn(request: Request, callbacks: Any, mailbox: Any, adapters: Sequence[str]) -> dict[str, Any]:
    """Train the one role of a `request`: as the explorer for these `adapters`, or with none as an adapter."""
    transformers.logging.disable_progress_bar()
    run = set_up(request)
    stages = Stages(run)
    source: Source = _Explorer(run, mailbox, adapters) if adapters else _Adapter(run, mailbox)
    loop = RLLoop(
        run.roster, request.algorithm, run.plan, run.args, source, stages.scoring.validate, callbacks=callbacks
    )
    with stages.begun(run.continues) as standing:
        write_json(run.folder.actor, {"node": ray.get_runtime_context().get_node_id(), "pid": os.getpid()})
        steps = loop.reinforce(standing.checkpoint).global_step
    if adapters:
        ray.get(mailbox.close.remote())
    return {"weights": _trained_state(run), "steps": steps, "tokens": source.generated_tokens}


def _trained_state(run: Run) -> dict[str, torch.Tensor]:
    (role,) = run.roster.trained
    return {name: value.cpu() for name, value in run.roster.weights.of(role).model.state_dict().items()}


class _Explorer(Experience):
    """To this source the adapters are frozen roles, whose weights are replaced before each rollout."""

    def __init__(self, run: Run, mailbox: Any, adapters: Sequence[str]) -> None:
        super().__init__(run.request.algorithm, run.roster, run.plan)
        self._run, self._mailbox, self._versions = run, mailbox, dict.fromkeys(adapters, -1)

    def collect(self, number: int) -> Rollout:
        roster, plan, began = self._run.roster, self._run.plan, time.perf_counter()
        for role, known in self._versions.items():
            version, (weights,) = ray.get(self._mailbox.latest.remote(role))
            if version != known:
                roster.weights.of(role).model.load_state_dict(ray.get(weights))
                roster.local[role].version = self._versions[role] = version
        idle = time.perf_counter() - began
        rollout = super().collect(number)
        for role, version in self._versions.items():
            groups = pickle.dumps([_for_role(group, role) for group in rollout.groups])
            ray.get(self._mailbox.put.remote(role, Batch(number, version, groups)))
        done = (
            self.generated_tokens if plan.rollouts.max_generated_tokens else (number + 1) * plan.update.num_iterations
        )
        self._mailbox.report.remote(done, progress_note(rollout.metrics))
        versions = {f"{role}/version": version for role, version in self._versions.items()}
        return replace(rollout, metrics={**rollout.metrics, **versions, "time/idle": idle})


def _for_role(group: Group, role: str) -> Group:
    """The group as that role trains on it, without environments and the other roles' token ids."""

    def light(turn: Turn) -> Turn:
        if turn.role == role:
            return replace(turn, trained=True)
        return replace(turn, trained=False, prompt_ids=(), logprobs=())

    episodes = (replace(episode, turns=tuple(map(light, episode.turns)), forks=()) for episode in group.episodes)
    return replace(group, episodes=tuple(episodes))


class _Adapter:
    """Takes its examples from the queue, one update a batch, and plays nothing itself."""

    generated_tokens = 0
    _next: Delivery

    def __init__(self, run: Run, mailbox: Any) -> None:
        self._run, self._mailbox, (self._role,) = run, mailbox, run.roster.trained
        self._last_rollout, self._idle = -1, 0.0

    def begin(self, checkpoint: Path | None) -> None:
        if checkpoint is not None:
            self._last_rollout = read_progress(checkpoint)["rollout"]

    def goes_on(self, steps: int, record: Record) -> bool:
        """Hand out the weights, and wait for the next batch, if there is to be one."""
        ray.get(self._mailbox.publish.remote(self._role, steps, [ray.put(_trained_state(self._run))]))
        began = time.perf_counter()
        self._next = ray.get(self._mailbox.take.remote(self._role, steps, self._last_rollout))
        self._idle = time.perf_counter() - began
        if self._next.batch is None:
            record({f"queue/dropped_{why}": count for why, count in self._next.dropped.items() if count})
        return self._next.batch is not None

    def collect(self, number: int) -> Rollout:
        batch, depth, dropped = self._next
        assert batch is not None
        self._last_rollout = batch.number  # a checkpoint's weights hold no later batch, and take no earlier one
        metrics = {"queue/rollout": batch.number, "queue/depth": depth, "queue/lag": number - batch.version}
        metrics |= {f"queue/dropped_{why}": count for why, count in dropped.items()}
        algorithm, masked = self._run.request.algorithm, self._run.plan.update.mask_truncated_completions
        examples = assign_credit(pickle.loads(batch.groups), algorithm, drop_cut_off=masked)
        return Rollout((), examples, {**metrics, "time/idle": self._idle})

    def save(self, checkpoint: Path) -> Mapping[str, Any]:
        return {"rollout": self._last_rollout}
