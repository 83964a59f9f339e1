"""Whether Dr. MAMR's signals measure what they should, on a warm-started math team.

python benchmarks/dr_mamr_signals.py RUN_FOLDER [--tasks N]
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

import marl_envs
from marl_agents import Episode, Group, Policy, Reply, Request, load_policies, rollout
from marl_agents.evaluation import wilson
from marl_agents.rollouts import started
from marl_envs.math_hier.players import RESTART
from marl_trainers import Models
from marl_trainers.algorithms.influence import Restart, step_influence


class Says(Policy):
    """Plays a given text. It has a token id, so that it counts as a model's step."""

    def __init__(self, text: Callable[[Request], str]) -> None:
        self.text = text

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply(self.text(request), token_ids=(0,)) for request in requests]


def useful(request: Request) -> str:
    return request.env.scripted_action("expert")


def copied(request: Request) -> str:
    return request.env.game_state.heard(request.agent)[-1]


def corrupted(request: Request) -> str:
    return re.sub(r"\d+$", lambda number: str(int(number[0]) + 1), useful(request))


def then(episodes: Sequence[Episode], team: Mapping[str, Policy] | Callable[[Request], str]) -> list[Episode]:
    """One more move in each episode."""
    policies = team if isinstance(team, Mapping) else dict.fromkeys(episodes[0].env.roles, Says(team))
    return rollout([episode.branch(len(episode.turns)) for episode in episodes], policies, seed="then", moves=1)


def main(folder: str, tasks: int) -> None:
    env = marl_envs.make("math_hier-v0", level=0, split="test")
    team: dict[str, Any] = load_policies(env, folder, sampling={"temperature": 1.0})
    models, starts, expert = Models(team, team), started(env, range(tasks)), load_policies(env, "expert")
    for role, before in (("meta_thinker", 2), ("reasoner", 3)):
        for name, step in {"useful": useful, "empty": lambda _: "", "copied": copied}.items():
            episodes = then(then(rollout(starts, expert, moves=before), step), team)
            values = list(step_influence(episodes, models).values())
            print(f"influence of the {role}'s {name} step: {np.mean(values):.2f} ± {1.96 * stats.sem(values):.2f}")
    for name, step in {"sound": useful, "corrupted": corrupted}.items():
        worked = then(rollout(starts, expert, moves=1), step)
        # The expert would ask for a check of the corrupted step, which gives it away.
        planned = then(worked, lambda request: request.env.game_state.task.steps[1].plan)
        share = np.mean([RESTART in episode.turns[-1].text for episode in then(planned, team)])
        print(f"restarts after a {name} step: {share:.1%}", "({:.1%} to {:.1%})".format(*wilson(float(share), tasks)))
    groups = [Group((episode,)) for episode in rollout(starts * 4, team)]
    cells = Counter(
        ("right" if result.success else "wrong", int(reward))
        for group, rewards in zip(groups, Restart().measure(groups, models), strict=True)
        for reward in rewards[~np.isnan(rewards)]
        if (result := group.episodes[0].result)
    )
    print(f"restarts in {len(groups)} sampled episodes, by answer and reward:", dict(sorted(cells.items())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--tasks", type=int, default=300)
    main(**vars(parser.parse_args()))
