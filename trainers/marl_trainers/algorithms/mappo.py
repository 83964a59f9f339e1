"""MAPPO (arXiv 2103.01955): PPO with one learned value of the whole game, and GAE over the team's turns.

    delta_t = r_t + gamma V(s_t+1) - V(s_t)
    A_t = sum_k (gamma lambda)^k delta_t+k, standardised over the step's turns

t counts the trained turns of all roles, and r_t is the team's mean reward from turn t until the next of them.
"""

from collections.abc import Sequence

import numpy as np

from marl_agents import Episode, Group, Turn
from marl_envs import UsageError
from marl_envs.core import views
from marl_trainers.algorithm import Algorithm, needs_a_team_reward
from marl_trainers.credit import standardise
from marl_trainers.signals import Models, Signal, Trunk, ValueHead


def whole_view(episode: Episode, turn: Turn) -> views.Messages:
    """All that any agent had said or been told before a turn, and who moves next, as one chat."""
    said = [e for e in episode.events if e.turn < turn.index and e.kind in ("move", "message", "result")]
    return ({"role": "user", "content": f"{views.labelled(said)}\n[next] {turn.agent}"},)


def team_rewards(episode: Episode) -> np.ndarray:
    """(trained turns,): what the team's mean member is paid from each until the next."""
    rewards: list[float] = []
    for turn in episode.turns:
        if turn.trained:
            rewards.append(0.0)
        if rewards:
            rewards[-1] += sum(map(turn.paid, episode.team)) / len(episode.team)
    return np.array(rewards)


def discounted_sums(values: np.ndarray, factor: float) -> np.ndarray:
    """Each value, plus those after it times factor, factor squared, and so on."""
    sums = values.astype(float)
    for index in reversed(range(len(sums) - 1)):
        sums[index] += factor * sums[index + 1]
    return sums


def gae(rewards: np.ndarray, values: np.ndarray, discount: float, decay: float) -> np.ndarray:
    """The generalised advantage estimate of each step of one episode. Its end has the value 0."""
    errors = rewards + discount * np.append(values[1:], 0.0) - values
    return discounted_sums(errors, discount * decay)


class Advantage(Signal):
    """GAE from a value head, which then learns the discounted rewards that followed each turn."""

    embeds = False
    whole_step = True

    def __init__(self, discount: float, decay: float, trunk: Trunk, learning_rate: float | None) -> None:
        self.discount, self.decay, self.trunk, self.learning_rate = discount, decay, trunk, learning_rate

    def measure(self, groups: Sequence[Group], models: Models) -> list[np.ndarray]:
        episodes, turns, seen = _trained_turns(groups)
        by_turn = {}
        if turns:
            values = iter(self._head(models).predict(turns, seen))
            estimates = []
            for rewards in map(team_rewards, episodes):
                estimates += list(gae(rewards, np.array([next(values) for _ in rewards]), self.discount, self.decay))
            by_turn = dict(zip((turn.id for turn in turns), standardise(estimates), strict=True))
        return [np.array([by_turn.get(turn.id, np.nan) for turn in group.turns]) for group in groups]

    def learn(self, groups: Sequence[Group], models: Models) -> dict[str, float]:
        episodes, turns, seen = _trained_turns(groups)
        if not turns:
            return {}
        targets = np.concatenate([discounted_sums(team_rewards(episode), self.discount) for episode in episodes])
        return {"value_error": self._head(models).fit(turns, seen, targets)}

    def _head(self, models: Models) -> ValueHead:
        return models.value_head("value", trunk=self.trunk, learning_rate=self.learning_rate)


def _trained_turns(groups: Sequence[Group]) -> tuple[list[Episode], list[Turn], list[views.Messages]]:
    episodes = [episode for group in groups for episode in group.episodes]
    places = [(episode, turn) for episode in episodes for turn in episode.turns if turn.trained]
    return episodes, [turn for _, turn in places], [whole_view(*place) for place in places]


def mappo(
    *, discount: float = 1.0, gae_lambda: float = 0.95, value_trunk: Trunk = "copy", value_rate: float | None = None
) -> Algorithm:
    """`value_trunk` and `value_rate` are the `trunk` and `learning_rate` of `Models.value_head`."""
    for name, value in {"discount": discount, "gae_lambda": gae_lambda}.items():
        if not 0 <= value <= 1:
            raise UsageError(f"{name} must be from 0 to 1, not {value}")
    if value_rate is not None and not value_rate > 0:
        raise UsageError(f"value_rate must be above 0, not {value_rate}")
    return Algorithm(
        credit=lambda group: np.nan_to_num(group.signals["advantage"]),
        signals={"advantage": Advantage(discount, gae_lambda, value_trunk, value_rate)},
        defaults={"num_generations": 1},
        objection=needs_a_team_reward,
    )
