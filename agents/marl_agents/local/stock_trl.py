"""One role of an environment for TRL's own `GRPOTrainer`, which takes one row of tokens an episode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from marl_agents.episodes import Episode
from marl_agents.local.policy import LocalPolicy
from marl_agents.policy import Policy, Reply, Request, Sampling
from marl_agents.rollouts import rollout
from marl_envs import GameEnv, UsageError


class _Appending(LocalPolicy):
    """Builds each prompt by appending to the ids so far, and not afresh, so that a context is one row of tokens."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._rows: dict[tuple[Random, str, int], tuple[int, ...]] = {}
        self._ends: dict[tuple[Random, str, int], int] = {}

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        replies = super().act(requests)
        for request, reply in zip(requests, replies, strict=True):
            closing = () if reply.token_ids[-1:] == (self.codec.end_id,) else (self.codec.end_id,)
            self._rows[_context(request)] = reply.prompt_ids + reply.token_ids + closing
        return replies

    def prompts(self, requests: Sequence[Request]) -> list[tuple[int, ...]]:
        prompts = []
        for request, fresh in zip(requests, super().prompts(requests), strict=True):
            key, ends = _context(request), [at for at, id in enumerate(fresh) if id == self.codec.end_id]
            # What is new begins after the end token that closes our own last reply.
            prompts.append(self._rows[key] + fresh[ends[self._ends[key]] + 1 :] if key in self._rows else fresh)
            self._ends[key] = len(ends)
        return prompts


def _context(request: Request) -> tuple[Random, str, int]:
    return request.rng, request.agent, request.env.context_id(request.agent)  # an episode has one rng


@dataclass(frozen=True)
class StockRollout:
    """TRL's `rollout_func`. A prompt is a task id."""

    env: GameEnv
    role: str
    partners: Mapping[str, Policy]

    def __call__(self, prompts: Sequence[str], trainer: Any) -> dict[str, list[Any]]:
        args = trainer.args
        if args.top_k or args.top_p < 1 or args.min_p or args.repetition_penalty != 1 or args.use_vllm:
            raise UsageError("these rollouts honour temperature, but not top_k, top_p, min_p, penalties or vLLM")
        sampling = Sampling(
            temperature=args.temperature,
            max_completion_length=args.max_completion_length,
            chat_template_kwargs=args.chat_template_kwargs or {},
        )
        policy = _Appending(trainer.accelerator.unwrap_model(trainer.model), trainer.processing_class, sampling)
        starts = [self.env.fork() for _ in prompts]
        for start, task_id in zip(starts, prompts, strict=True):
            start.reset(seed=0, options={"task": task_id})
            policy.check(Request(start, Random(0)))
        seed = f"{args.seed}.{args.process_index}.{trainer.state.global_step}.{prompts[0]}"
        episodes = rollout(starts, {**self.partners, self.role: policy}, seed=seed, trained=[self.role])
        rows = [_row(episode, policy.codec.end_id) for episode in episodes]
        return {name: [row[name] for row in rows] for name in rows[0]}


def _row(episode: Episode, end_id: int) -> dict[str, Any]:
    """The role's last context. If it never moved, a row with nothing to train on."""
    own = [turn for turn in episode.turns if turn.trained]
    if not own:
        return {"prompt_ids": [end_id], "completion_ids": [end_id], "logprobs": [0.0], "env_mask": [0]} | _paid(
            episode, None
        )
    turns = [turn for turn in own if (turn.agent, turn.context_id) == (own[-1].agent, own[-1].context_id)]
    first = len(turns[0].prompt_ids)
    completion = (turns[-1].prompt_ids + turns[-1].token_ids)[first:]
    mask, logprobs = [0] * len(completion), [0.0] * len(completion)
    for turn in turns:
        span = slice(len(turn.prompt_ids) - first, len(turn.prompt_ids) - first + len(turn.token_ids))
        mask[span], logprobs[span] = [1] * len(turn.token_ids), turn.logprobs
    ids = {"prompt_ids": list(turns[0].prompt_ids), "completion_ids": list(completion)}
    return ids | {"logprobs": logprobs, "env_mask": mask} | _paid(episode, own[-1].agent)


def _paid(episode: Episode, agent: str | None) -> dict[str, Any]:
    reward = None if agent is None or episode.result is None else episode.total(agent)
    return {"episode_return": reward, "moves": [turn.text for turn in episode.turns]}


def episode_return(episode_return: list[float | None], **_: Any) -> list[float | None]:
    """TRL's reward function. It leaves an episode with `None` out of its group's baseline."""
    return episode_return
