"""PPO with a loss of its own and a value of each agent's view: marl train math_hier-v0 --algo ppo.py:ppo"""

import numpy as np

from marl_trainers import Algorithm, Signal


def returns(group):
    return group.spread({agent: group.returns(agent) for agent in group.agents})


def turns_and_views(groups):
    views = {turn.id: episode.view(turn) for group in groups for episode in group.episodes for turn in episode.turns}
    turns = [turn for group in groups for turn in group.turns]
    return turns, [views[turn.id] for turn in turns]


class Value(Signal):
    """The return that an agent can expect from what it has seen."""

    embeds = False

    def measure(self, groups, models):
        values = models.value_head("value").predict(*turns_and_views(groups))
        return np.split(values, np.cumsum([len(group.turns) for group in groups])[:-1])

    def learn(self, groups, models):
        targets = [value for group in groups for value in returns(group)]
        return {"error": models.value_head("value").fit(*turns_and_views(groups), targets)} if targets else None


def ppo(clip: float = 0.2, entropy_bonus: float = 0.001) -> Algorithm:
    def loss(tokens):
        ratio = (tokens.logprobs - tokens.old_logprobs).exp()
        objective = (ratio * tokens.advantages).minimum(ratio.clamp(1 - clip, 1 + clip) * tokens.advantages)
        return -(tokens.weights * (objective + entropy_bonus * tokens.entropies)).sum()

    return Algorithm(
        credit=lambda group: returns(group) - group.signals["value"],
        signals={"value": Value()},
        loss=loss,
        defaults={"num_generations": 1, "num_iterations": 2},
    )
