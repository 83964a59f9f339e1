"""Supervised training on scripted play, so that RL starts from a team that can follow the protocol."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

import torch
from transformers import get_cosine_schedule_with_warmup

from marl_agents import Episode, rollout
from marl_agents.local.policy import LocalPolicy
from marl_agents.local.scoring import Scorer
from marl_agents.memory import Memory, MemorySettings
from marl_agents.policy import ScriptedPolicy
from marl_agents.rollouts import started
from marl_envs import GameEnv, UsageError
from marl_trainers.config import MultiAgentGRPOConfig
from marl_trainers.weights import Weights

_MAX_DEMONSTRATIONS = 4096
_PLAYED_TOGETHER = 256


class Lesson(NamedTuple):
    role: str
    prompt_ids: tuple[int, ...]
    token_ids: tuple[int, ...]


def demonstrations(env: GameEnv, teacher: str, roles: Collection[str], seed: int) -> Iterator[Episode]:
    """Endless play by the teacher on random tasks. Supporting roles outside `roles` are the expert, as in RL."""
    teaching = [role for role in env.roles if role in roles or role not in env.game.supporting]
    players = {role: ScriptedPolicy(teacher if role in teaching else "expert") for role in env.roles}
    rng = Random(f"teacher/{seed}")
    while True:
        positions = [rng.randrange(len(env.tasks)) for _ in range(_PLAYED_TOGETHER)]
        yield from rollout(started(env, positions), players, seed=rng.getrandbits(64))


def _lessons(episode: Episode, policies: Mapping[str, LocalPolicy], memories: Mapping[str, Memory]) -> list[Lesson]:
    lessons: list[Lesson] = []
    for role, policy in policies.items():
        turns = [turn for turn in episode.turns if turn.role == role]
        if memory := memories.get(role):
            queries = [memory.query(episode.events, turn.agent, turn.index) for turn in turns]
            turns = [replace(t, memory=memory.recall(q, episode.task_id)) for t, q in zip(turns, queries, strict=True)]
        prompts = policy.codec.prompts([episode.view(turn) for turn in turns])
        replies = policy.codec.replies([turn.text for turn in turns])
        lessons += (
            Lesson(role, prompt, reply)
            for prompt, reply in zip(prompts, replies, strict=True)
            if len(prompt) + len(reply) <= policy.context_length
        )
    return lessons


def _batches(
    env: GameEnv, policies: Mapping[str, LocalPolicy], args: MultiAgentGRPOConfig, memory: MemorySettings
) -> Iterator[Sequence[Lesson]]:
    """Fresh episodes until there are enough to go round again."""
    assert args.warm_start_batch_size is not None
    kept: list[list[Lesson]] = []
    memories = {role: Memory(memory) for role in policies if args.warm_start_recall}
    recalls, recent = Random(f"recall/{args.seed}"), []
    for played, episode in enumerate(demonstrations(env, args.warm_start_teacher, policies, args.seed)):
        assert episode.result is not None
        recent.append(episode)
        if len(recent) == args.warm_start_batch_size:
            for role, own in memories.items():
                own.update(recent, role)
            recent = []
        shown = memories if recalls.random() < (args.warm_start_recall or 0) else {}
        wanted = episode.result.success or not args.warm_start_successes_only
        if wanted and (lessons := _lessons(episode, policies, shown)):
            kept.append(lessons)
            if len(kept) % args.warm_start_batch_size == 0:
                yield [lesson for lessons in kept[-args.warm_start_batch_size :] for lesson in lessons]
        if len(kept) >= max(_MAX_DEMONSTRATIONS, args.warm_start_batch_size):
            break
        if played > 1000 and not kept:
            raise UsageError(f"the teacher {args.warm_start_teacher!r} played no episode that can be learned from")
    rng = Random(args.seed)
    while True:
        yield [lesson for lessons in rng.sample(kept, args.warm_start_batch_size) for lesson in lessons]


def warm_start(
    weights: Weights,
    parameters: Sequence[torch.nn.Parameter],
    env: GameEnv,
    policies: Mapping[str, LocalPolicy],
    args: MultiAgentGRPOConfig,
    memory: MemorySettings,
    on_step: Callable[[float], None],
) -> None:
    """Minimise the mean cross-entropy of the teacher's moves, for the roles of `policies`."""
    assert args.warm_start_steps is not None and args.warm_start_learning_rate is not None
    steps, scorer = args.warm_start_steps, Scorer(weights.model, 1.0, args.micro_batch_tokens, weights.autocast)
    optimiser = torch.optim.AdamW(parameters, args.warm_start_learning_rate, (0.9, 0.98), fused=True)
    schedule = get_cosine_schedule_with_warmup(optimiser, steps // 20, steps)
    weights.model.train()
    for _, batch in zip(range(steps), _batches(env, policies, args, memory), strict=False):
        tokens = sum(len(lesson.token_ids) for lesson in batch)
        by_role: dict[str, list[Lesson]] = defaultdict(list)
        for lesson in batch:
            by_role[lesson.role if weights.adapters else ""].append(lesson)
        total = 0.0
        for lessons in by_role.values():
            with weights.use(lessons[0].role):
                for scored in scorer.passes(lessons):
                    loss = -scored.logprobs.sum() / tokens
                    loss.backward()
                    total += loss.item()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        on_step(total)
