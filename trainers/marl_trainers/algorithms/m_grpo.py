"""M-GRPO (arXiv 2511.13288): advantages for each role, with sub-agents' trajectories aligned to a fixed count.

A trajectory is one agent's turns in one context. Each episode's trajectories of a sub-agent are duplicated or dropped
to d, so every episode that calls it counts the same, however often it does.
"""

from collections import Counter
from random import Random

import numpy as np

from marl_agents import Group
from marl_envs import GameEnv, UsageError
from marl_trainers.algorithm import Algorithm
from marl_trainers.credit import standardise


def aligned(count: int, size: int, rng: Random) -> Counter[int]:
    """How many copies each of `count` trajectories has among `size`."""
    return Counter([*range(count)] * (size // count) + rng.sample(range(count), size % count))


def _needs_a_sub_agent(env: GameEnv) -> str | None:
    if env.game.competitive:
        return "M-GRPO trains a main agent and its sub-agents, and the roles of this game oppose each other"
    return None if len(env.game.team) > 1 else "M-GRPO aligns sub-agents' trajectories, and this team is one agent"


def m_grpo(*, trajectories: int = 8) -> Algorithm:
    """`trajectories` is d."""
    if trajectories < 1:
        raise UsageError(f"trajectories must be at least 1, not {trajectories}")

    def credit(group: Group) -> np.ndarray:
        """An episode brings d samples of one return, so z over the samples is z over the episodes with any."""
        values = {}
        for agent in group.agents:
            called = np.array([any(turn.agent == agent for turn in episode.turns) for episode in group.episodes])
            values[agent] = np.zeros(len(called))
            values[agent][called] = standardise(group.returns(agent)[called])
        return group.spread(values)

    def weighting(group: Group) -> np.ndarray:
        """The main agent's trajectory weighs 1 and each copy of a sub-agent's 1/d, shared equally by its tokens."""
        weights = dict.fromkeys((turn.id for turn in group.turns), 0.0)
        for episode in group.episodes:
            for agent in dict.fromkeys(turn.agent for turn in episode.turns):
                own = [turn for turn in episode.turns if turn.agent == agent]
                contexts = [[t for t in own if t.context_id == id] for id in dict.fromkeys(t.context_id for t in own)]
                contexts = [own] if agent == episode.team[0] else contexts
                for index, copies in aligned(len(contexts), trajectories, Random(own[0].id)).items():
                    tokens = max(1, sum(len(turn.token_ids) for turn in contexts[index]))
                    for turn in contexts[index]:
                        weights[turn.id] += copies / trajectories * len(turn.token_ids) / tokens
        return np.array(list(weights.values()))

    return Algorithm(credit=credit, weighting=weighting, objection=_needs_a_sub_agent)
