"""GiGPO (arXiv 2505.10978): a group of steps inside the group of episodes.

    A = z(return) + omega * (G_t - the mean of G over the steps taken in the same situation)

G_t is the agent's return from step t on, discounted once for each of its own later steps.
"""

import numpy as np

from marl_agents import Episode, Group
from marl_envs import UsageError
from marl_trainers.algorithm import Algorithm
from marl_trainers.credit import centre, episode_credit, standardise_within


def discounted_returns(episode: Episode, gamma: float) -> dict[str, float]:
    """By turn id. A step's reward is all that its agent is paid until it moves again."""
    returns, agents = {}, {turn.agent for turn in episode.turns}
    ahead = dict.fromkeys(agents, 0.0)
    for turn in reversed(episode.turns):
        for agent in agents:
            ahead[agent] += turn.paid(agent)
        returns[turn.id] = ahead[turn.agent]
        ahead[turn.agent] *= gamma
    return returns


def gigpo(*, step_weight: float = 1.0, discount: float = 0.95) -> Algorithm:
    """`step_weight` is omega."""
    if not 0 <= discount <= 1:
        raise UsageError(f"discount must be from 0 to 1, not {discount}")

    def credit(group: Group) -> np.ndarray:
        each = [discounted_returns(episode, discount) for episode in group.episodes]
        returns = np.array([np.mean([own[turn.id] for own in each if turn.id in own]) for turn in group.turns])
        situations = [(turn.agent, turn.state_key) for turn in group.turns]
        return episode_credit(group) + step_weight * standardise_within(returns, situations, centre)

    return Algorithm(credit=credit)
