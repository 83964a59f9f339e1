"""Supervised training on scripted play, so that RL starts from a team that can follow the protocol."""

import hashlib
import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from transformers import get_cosine_schedule_with_warmup

from marl_agents import Episode
from marl_agents.local.policy import LocalPolicy
from marl_agents.local.scoring import Scorer
from marl_agents.memory import Memory
from marl_agents.progress import progress
from marl_agents.teams import Member, Team
from marl_envs import UsageError
from marl_envs.cache import cache_root, intact, keep
from marl_trainers.folder import RunFolder
from marl_trainers.models import muon, nano, teacher
from marl_trainers.models.loading import Base
from marl_trainers.models.roster import Roster
from marl_trainers.models.saving import save_base
from marl_trainers.run.warm_checkpoint import WarmCheckpoint
from marl_trainers.settings.plan import Part, Plan

_MAX_DEMONSTRATIONS = 4096
_KEYED_EPISODES = 256


class Lesson(NamedTuple):
    role: str
    prompt_ids: tuple[int, ...]
    token_ids: tuple[int, ...]


def warm_start(roster: Roster, plan: Plan, folder: RunFolder) -> None:
    """Teach each model of `roster` all the roles that start from it, as `plan` says. Losses are logged in `folder`."""
    cache = nano_cache(roster, plan.start) if all(base.is_nano for base in roster.bases) else None
    for base in roster.bases:
        weights = roster.weights.of(base.roles[0])
        if cache is not None and intact(cache):
            weights.load_base(cache)
        else:
            # Adapters on a random base would learn little, so nano learns in its base.
            learning = weights.training_base() if base.is_nano else nullcontext(weights.trained)
            label = None if plan.place.disable_tqdm else "warm start"
            with learning as parameters, progress(label, plan.start.warm_start_steps) as advance:
                for step, loss in enumerate(_steps(roster, base, parameters, plan, folder), 1):
                    folder.log({"phase": "warm_start", "step": step, "loss": loss})
                    advance(1, f"loss {loss:.3f}")
            if cache is not None:
                keep(cache, lambda place: _save_nano(roster, plan.start, place))
        for role in base.roles:
            if roster.weights.of(role) is not weights:
                roster.weights.of(role).model.load_state_dict(weights.model.state_dict())


def nano_cache(roster: Roster, start: Part) -> Path:
    """Where the warm-started `nano` of `roster` is kept, so that runs with an equal `start` begin at once.

    It is named by the teacher's play, the tokenizer, the code and the settings, so that no change goes unnoticed.
    """
    base, env = roster.bases[0], roster.env
    settings = {name: value for name, value in start.items() if name.startswith("warm_start_")}
    settings["memory"] = roster.memory_settings if start.warm_start_recall else None
    played = islice(teacher.demonstrations(env, start.warm_start_teacher, base.roles, start.seed), _KEYED_EPISODES)
    parts = [
        (settings, start.seed, base.roles, roster.dtype, roster.local[base.roles[0]].context_length, len(env.tasks)),
        (start.data_digest, bool(roster.weights.adapters)),  # with adapters, the roles take separate passes
        [(episode.instructions, episode.events) for episode in played],
        sorted(base.tokenizer.get_vocab().items()),
        [inspect.getsource(nano), inspect.getsource(muon), Path(__file__).read_bytes()],
    ]
    return cache_root() / "nano" / hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _save_nano(roster: Roster, start: Part, folder: Path) -> None:
    with RunFolder(folder).writing():
        save_base(roster, folder)
    member = Member(".", sampling={"max_completion_length": start.max_completion_length})
    Team(folder, start.env_id, start.options, dict.fromkeys(roster.local, member)).save()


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


def _batches(roster: Roster, roles: Sequence[str], start: Part) -> Iterator[Sequence[Lesson]]:
    """Fresh episodes until there are enough to go round again."""
    size, policies = start.warm_start_batch_size, {role: roster.local[role] for role in roles}
    kept: list[list[Lesson]] = []
    memories = {role: Memory(roster.memory_settings) for role in roles if start.warm_start_recall}
    recalls, recent = Random(f"recall/{start.seed}"), []
    for played, episode in enumerate(teacher.demonstrations(roster.env, start.warm_start_teacher, roles, start.seed)):
        assert episode.result is not None
        recent.append(episode)
        if len(recent) == size:
            for role, memory in memories.items():
                memory.update(recent, role)
            recent = []
        shown = memories if recalls.random() < start.warm_start_recall else {}
        wanted = episode.result.success or not start.warm_start_successes_only
        lessons = _lessons(episode, policies, shown) if wanted else []
        if lessons:
            kept.append(lessons)
            if len(kept) % size == 0:
                yield [lesson for lessons in kept[-size:] for lesson in lessons]
        if len(kept) >= max(_MAX_DEMONSTRATIONS, size):
            break
        if played > 1000 and not kept:
            raise UsageError(f"the teacher {start.warm_start_teacher!r} played no episode that can be learned from")
    rng = Random(start.seed)
    while True:
        yield [lesson for lessons in rng.sample(kept, size) for lesson in lessons]


def _optimisers(
    base: Base, parameters: Sequence[torch.nn.Parameter], rate: float, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    """AdamW, but for the matrices in the layers of `nano`, which learns from nothing."""
    in_layers = set(base.model.get_decoder().layers.parameters()) if base.is_nano else set()
    matrices = [parameter for parameter in parameters if parameter in in_layers and parameter.ndim == 2]
    others = [parameter for parameter in parameters if parameter not in in_layers or parameter.ndim != 2]
    adamw = torch.optim.AdamW(others, rate, (0.9, 0.98), fused=True)
    return [adamw, muon.Muon(matrices, rate, dtype)] if matrices else [adamw]


def _steps(
    roster: Roster, base: Base, parameters: Sequence[torch.nn.Parameter], plan: Plan, folder: RunFolder
) -> Iterator[float]:
    """Minimise the mean cross-entropy of the teacher's moves. Yields each step's loss, also from before a resume."""
    weights, steps = roster.weights.of(base.roles[0]), plan.start.warm_start_steps
    scorer = Scorer(weights.model, 1.0, plan.place.micro_batch_tokens, weights.autocast)
    optimisers = _optimisers(base, parameters, plan.start.warm_start_learning_rate, weights.dtype)
    schedules = [get_cosine_schedule_with_warmup(optimiser, steps // 20, steps) for optimiser in optimisers]
    scaler = torch.amp.GradScaler(weights.base.device.type, enabled=weights.dtype == torch.float16)
    if plan.place.activation_checkpointing:
        options = dict(plan.place.activation_checkpointing_kwargs or {})
        layers = {name: options.pop(name) for name in ("every_n_layers", "offload") if name in options}
        weights.model.activation_checkpointing_enable(options or None, **layers)
    checkpoint = WarmCheckpoint(folder, base, parameters, [*optimisers, *schedules, scaler])
    losses = checkpoint.restore()
    yield from losses
    weights.model.train()
    for batch in islice(_batches(roster, base.roles, plan.start), len(losses), steps):
        tokens = sum(len(lesson.token_ids) for lesson in batch)
        by_role: dict[str, list[Lesson]] = defaultdict(list)
        for lesson in batch:
            by_role[lesson.role if weights.adapters else ""].append(lesson)
        total = 0.0
        for lessons in by_role.values():
            with weights.use(lessons[0].role):
                for scored in scorer.passes(lessons):
                    loss = -scored.logprobs.sum() / tokens
                    scaler.scale(loss).backward()
                    total += loss.item()
        for optimiser in optimisers:
            scaler.unscale_(optimiser)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            scaler.step(optimiser)
            schedule.step()
            optimiser.zero_grad()
        scaler.update()
        losses.append(total)
        if plan.place.save_strategy != "no":
            checkpoint.save_if_due(losses)
        yield total
