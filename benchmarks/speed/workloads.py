"""What every arm of the speed benchmark plays: the tasks, the forced replies and the advantages."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np

import marl_envs
from marl_agents import Group, Policy, Reply, Request, Turn
from marl_agents.local.chat import ChatCodec
from marl_agents.rollouts import started
from marl_trainers.samplers import Play, Sampler, independent, node_wise

Ids = tuple[int, ...]
Engine = Callable[[Sequence[Ids], Sequence[Ids]], Sequence[tuple[Sequence[int], Sequence[float]]]]
"""Does all the work of sampling after each prompt, but says the given reply. Returns tokens and log-probabilities."""

ROLE = "solo"
_BATCHING = {"page_size": 32, "num_blocks": 1024, "max_batch_tokens": 256, "auto_switch_to_flash": False}
_WORDS = "so well now first then here next good right yes maybe check look start again note".split()


@dataclass(frozen=True)
class Workload:
    env_id: str
    level: int
    sampler: Sampler
    tasks: int
    group: int
    thought: int = 4
    """The mean number of random words that open each reply."""
    rows: int = 1
    """In one backward pass of the baselines."""
    attention: str = "sdpa"
    """The baselines' `attn_implementation`."""
    stock: dict[str, Any] = field(default_factory=dict)
    """The `GRPOConfig` options with which TRL is fastest here."""
    batching: dict[str, Any] = field(default_factory=lambda: dict(_BATCHING))
    """The `ContinuousBatchingConfig` options with which continuous batching is fastest here."""


WORKLOADS = {
    "math": Workload("math_hier-v0", 1, independent, tasks=2, group=8, rows=4),
    "ecommerce": Workload("ecommerce-v0", 1, independent, tasks=1, group=4),
    "branching": Workload("doctor_patient-v0", 1, node_wise, tasks=1, group=4),
}


class Script:
    """The teacher's moves, each after a random thought. Replies to one prompt differ from the thought's first word."""

    def __init__(self, workload: Workload, tokenizer: Any) -> None:
        self.workload, self.codec = workload, ChatCodec(tokenizer, {}, None)
        self.env = marl_envs.make(workload.env_id, level=workload.level, solo=True)
        self._replies: dict[tuple[Ids, int], Ids] = {}
        rehearsal = Forced(self, lambda _, replies: [(reply, ()) for reply in replies])
        self.groups = self.play(rehearsal)
        self.batches = rehearsal.batches
        self.replies = [reply for batch in self.batches for reply in batch]
        self.longest_reply = max(len(reply.token_ids) for reply in self.replies)

    def reply(self, request: Request, prompt: Ids, number: int) -> Ids:
        """The reply to the `number`-th request with this prompt."""
        if (prompt, number) not in self._replies:
            rng = Random(f"{prompt}/{number}")
            opening = _WORDS[number % len(_WORDS)] + "." * (number // len(_WORDS))
            thought = " ".join([opening, *rng.choices(_WORDS, k=rng.randrange(2 * self.workload.thought - 1))])
            move = request.env.scripted_action("noisy", rng)
            (self._replies[prompt, number],) = self.codec.replies([f"<think>{thought}</think>{move}"])
        return self._replies[prompt, number]

    def sample(self, play: Play) -> list[Group]:
        return self.workload.sampler(started(self.env, range(self.workload.tasks)), play, self.workload.group)

    def play(self, policy: Policy) -> list[Group]:
        return self.sample(Play({ROLE: policy}, [ROLE], iter(range(10**6))))


class Forced(Policy):
    """Plays one step of a script through an engine, and keeps the replies of each batch."""

    def __init__(self, script: Script, engine: Engine) -> None:
        self._script, self._engine = script, engine
        self._asked: Counter[Ids] = Counter()
        self.batches: list[list[Reply]] = []

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        codec, wanted = self._script.codec, []
        prompts = codec.prompts([request.observation["messages"] for request in requests])
        for request, prompt in zip(requests, prompts, strict=True):
            wanted.append(self._script.reply(request, prompt, self._asked[prompt]))
            self._asked[prompt] += 1
        said = zip(prompts, self._engine(prompts, wanted), strict=True)
        self.batches.append([Reply(codec.decode(ids), "stop", at, tuple(ids), tuple(ps)) for at, (ids, ps) in said])
        return self.batches[-1]


def trained_turns(group: Group) -> list[list[Turn]]:
    """For each episode, its turns that the group trains."""
    judged = {turn.id for turn in group.judged}
    return [[turn for turn in episode.turns if turn.id in judged] for episode in group.episodes]


def advantages(group: Group) -> np.ndarray:
    """(episodes,): seeded, centred and never zero, so that no arm can skip a turn."""
    rng = Random(f"{group.episodes[0].task_id}/{group.judged[0].index}")
    values = np.array([rng.gauss() for _ in group.episodes])
    return values - values.mean()
