"""Each role is credited with its Shapley value: marl train math_hier-v0 --algo shapley.py:shapley

A coalition's worth is the team's return when the episode is played again, under the same luck, with the other trained
roles idle. That takes 2 ** roles plays of each episode.
"""

from itertools import combinations
from math import comb

import numpy as np

from marl_trainers import Algorithm, Group, standardise


def team_return(episode):
    return np.mean([episode.total(agent) for agent in episode.team]) if episode.result else np.nan


def shapley_values(worth, roles):
    """By role, what it adds to the coalitions without it, weighted so that every order of joining counts the same."""
    values = dict.fromkeys(roles, 0.0)
    for coalition in worth:
        for role in set(roles) - coalition:
            orders = len(roles) * comb(len(roles) - 1, len(coalition))
            values[role] += (worth[coalition | {role}] - worth[coalition]) / orders
    return values


def with_coalitions(tasks, play, size):
    roles, everyone = play.trained, tasks[0].roles
    episodes = play([task.fork() for task in tasks for _ in range(size)], share_luck=everyone)  # a luck for each fork
    worth = {frozenset(roles): np.array([team_return(episode) for episode in episodes])}
    for members in range(len(roles)):
        for coalition in combinations(roles, members):
            idle = {role: "idle" for role in roles if role not in coalition}
            again = play([e.branch(0) for e in episodes], stand_ins=idle, share_luck=everyone, measure=True)
            worth[frozenset(coalition)] = np.array([team_return(episode) for episode in again])
    values = shapley_values(worth, roles)
    scored = np.isfinite(sum(worth.values()))  # a server's fault leaves an episode with no return

    groups = []
    for first in range(0, len(episodes), size):
        own = [at for at in range(first, first + size) if scored[at]]
        advantages = {role: standardise(values[role][own]) for role in roles}
        by_turn = [advantages[t.role][n] if t.trained else 0 for n, at in enumerate(own) for t in episodes[at].turns]
        groups.append(Group(tuple(episodes[at] for at in own), signals={"shapley": np.array(by_turn)}))
    return groups


shapley = Algorithm(credit=lambda group: group.signals["shapley"], sampler=with_coalitions)
