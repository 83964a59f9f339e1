"""AT-GRPO (arXiv 2510.11062): K actions at each agent's turn, and the episode goes on from the best.

    A = z(team reward + local reward) over the K actions

The team reward is the mean of the solving team's. Where the immediate rewards cannot rank the actions, the branches are
played to the end, and their returns do.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from marl_agents import Group
from marl_agents.episodes import Branch
from marl_envs import GameEnv
from marl_trainers.algorithm import Algorithm, needs_a_team_reward
from marl_trainers.credit import standardise, team_returns, tied
from marl_trainers.play import Play
from marl_trainers.samplers import at_move, batched


def _rewards(group: Group) -> np.ndarray:
    """What was paid before the node is the same in every branch, so it cancels."""
    return team_returns(group) + group.returns(group.judged[0].agent)


def _undecided(group: Group) -> bool:
    """A move that ends the episode is paid the outcome, which says nothing about one that plays on."""
    ended = {episode.result is not None for episode in group.episodes}
    return bool(group.judged) and False in ended and (True in ended or tied(_rewards(group)))


def _played_out(groups: list[Group], play: Play, index: int) -> list[Group]:
    """The groups, with the branches of the undecided ones played to the end."""
    undecided = [_undecided(group) for group in groups]
    unfinished = [episode for group in compress(groups, undecided) for episode in group.episodes]
    finished = iter(play([episode.branch(len(episode.turns)) for episode in unfinished]))
    return [
        at_move([next(finished) for _ in group.episodes], index) if play_on else group
        for group, play_on in zip(groups, undecided, strict=True)
    ]


def best_first(tasks: Sequence[GameEnv], play: Play, size: int) -> list[Group]:
    groups: list[Group] = []
    places: Sequence[GameEnv | Branch] = tasks
    index = 0
    while places:
        firsts = [episode for episode in play(places, moves=1) if episode.fault is None and len(episode.turns) > index]
        # A move that is not trained needs no rivals.
        waiting = [episode for episode in firsts if not episode.turns[index].trained]
        nodes = [episode for episode in firsts if episode.turns[index].trained]
        rivals = batched(play([node.branch(index) for node in nodes for _ in range(size - 1)], moves=1), size - 1)
        found = [at_move((first, *others), index) for first, others in zip(nodes, rivals, strict=True)]
        found = [group for group in _played_out(found, play, index) if group.judged]
        groups += found
        best = [group.episodes[int(_rewards(group).argmax())] for group in found]
        index += 1
        onward = [episode.branch(index) for episode in (*waiting, *best)]
        places = [place for place in onward if place.forks[-1].result is None]
    return groups


def credit(group: Group) -> np.ndarray:
    return group.spread(dict.fromkeys(group.agents, standardise(_rewards(group))))


at_grpo = Algorithm(credit=credit, sampler=best_first, defaults={"num_generations": 4}, objection=needs_a_team_reward)
