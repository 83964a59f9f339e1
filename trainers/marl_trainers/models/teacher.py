"""The scripted play that a warm start learns from, that `nano` is fitted to, and that the presets measure."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from random import Random

from marl_agents import Episode, rollout
from marl_agents.policy import ScriptedPolicy
from marl_agents.rollouts import started
from marl_envs import GameEnv
from marl_envs.core.state import role_of
from marl_trainers.models.loading import Base
from marl_trainers.settings.resolve import Lengths

SAMPLE_EPISODES = 1024
_PLAYED_TOGETHER = 256


def has_teacher(env: GameEnv) -> bool:
    """Whether the game of `env` has scripted players."""
    return "expert" in env.game.players


def unjudged(env: GameEnv) -> GameEnv:
    """`env` without the user's judge, whose calls may cost money."""
    if env.options["judge"] is None:
        return env
    return env.sibling(judge=None, data=None if env.options["data"] is None else env.tasks)


def demonstrations(env: GameEnv, teacher: str, roles: Collection[str], seed: int) -> Iterator[Episode]:
    """Endless play by the `teacher` on random tasks. Supporting roles outside `roles` are the expert, as in RL."""
    teaching = [role for role in env.roles if role in roles or role not in env.game.supporting]
    players = {role: ScriptedPolicy(teacher if role in teaching else "expert") for role in env.roles}
    env, rng = unjudged(env), Random(f"teacher/{seed}")
    positions = _positions(env, rng)
    while True:
        batch = started(env, list(islice(positions, _PLAYED_TOGETHER)))
        yield from rollout(batch, players, seed=rng.getrandbits(64))


def _positions(env: GameEnv, rng: Random) -> Iterator[int]:
    """Loaded tasks are few, so none comes again before all have come. Independent draws would miss a third of them."""
    count = len(env.tasks)
    while True:
        if env.options["data"] is None:
            yield rng.randrange(count)
        else:
            yield from rng.sample(range(count), count)


def measure(bases: Sequence[Base], sample: Sequence[Episode]) -> Lengths:
    """The lengths of a `sample` of the teacher's play, in the tokens of the `bases` that play each role."""
    seen = [(to, event.text) for episode in sample for event in episode.events for to in event.to]
    seen += [item for episode in sample for item in episode.instructions.items()]
    total, moves = 0, {}
    for base in bases:
        total += sum(_lengths(base, [text for agent, text in seen if role_of(agent) in base.roles]))
        for role in base.roles:
            texts = {turn.text for episode in sample for turn in episode.turns if turn.role == role}
            if texts:
                moves[role] = max(_lengths(base, list(texts)))
    return {"episode": total / len(sample), "moves": moves}


def _lengths(base: Base, texts: Sequence[str]) -> list[int]:
    return list(map(len, base.tokenizer(texts, add_special_tokens=False)["input_ids"])) if texts else []
