"""MAGRPO (arXiv 2508.04652): all agents share one advantage for their joint response.

    A_t = R_t - the mean of R_t over K joint responses to the same history

R_t is the team's return from there on. Agents here take turns, so a joint response is a round: the moves up to the
first agent that moves a second time.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from marl_agents import Episode, Group, Turn
from marl_envs import GameEnv
from marl_trainers.algorithm import Algorithm, needs_a_team_reward
from marl_trainers.credit import centre, team_returns
from marl_trainers.samplers import from_nodes


def one_round(episode: Episode, index: int) -> Sequence[Turn]:
    moved: dict[str, Turn] = {}
    for turn in episode.turns[index:]:
        if moved.setdefault(turn.agent, turn) is not turn:
            break
    return list(moved.values())


def shared_credit(group: Group) -> np.ndarray:
    """What was paid before the round is the same in every branch, so it cancels."""
    return group.spread(dict.fromkeys(group.agents, centre(team_returns(group))))


def _needs_a_team(env: GameEnv) -> str | None:
    if len(env.game.team) == 1:
        return "MAGRPO shares credit among a team, and this team is one agent"
    return needs_a_team_reward(env)


magrpo = Algorithm(
    credit=shared_credit,
    sampler=partial(from_nodes, span=one_round),
    defaults={"num_generations": 4},
    objection=_needs_a_team,
)
