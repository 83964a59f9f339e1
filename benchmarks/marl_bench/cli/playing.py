"""An environment and its players as the flags give them, and `marl play`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import marl_envs
from marl_agents import Policy, load_policies, rollout
from marl_agents.teams import find_team
from marl_bench.cli import display
from marl_bench.cli.flags import assignments, by_name
from marl_bench.runner import trained
from marl_bench.runner.requests import ALL_ROLES, with_flags
from marl_envs import GameEnv, UsageError
from marl_envs.core.state import role_of
from marl_trainers.settings.request import merged


@dataclass(frozen=True)
class Match:
    """An environment and its players, as the flags give them."""

    env_id: str
    policies: Sequence[str]
    data: str | None
    split: str
    level: int | None
    solo: bool
    env_args: Sequence[str]
    settings: Sequence[str]

    def make_env(self) -> GameEnv:
        """With a trained team's options and splits. Unless the split is `train`, its training tasks are left out."""
        found = map(find_team, by_name(self.policies).values())
        teams = [team for team in found if team is not None]
        flags = {"data": self.data, "split": self.split, "level": self.level, "solo": self.solo or None}
        given = merged(with_flags({}, flags), assignments(self.env_args))
        same_game = [team for team in teams if team.env_id == self.env_id]
        inherited = trained.options_for(same_game[0], given.get("data")) if same_game else {}
        options = merged(inherited, given)
        env = trained.own_split(same_game[0], options) if same_game else None
        if env is None:
            env = marl_envs.make(self.env_id, **options)
        return env if env.options["split"] == "train" else trained.held_out(env, teams)

    def load_policies(self, env: GameEnv, more: Mapping[str, str]) -> dict[str, Policy]:
        specs = {**more, **by_name(self.policies)}
        sampling = assignments(self.settings)
        roles: Any = sampling.pop("roles", {})
        if not isinstance(roles, dict) or not all(isinstance(settings, dict) for settings in roles.values()):
            raise UsageError("write a role's own setting as roles.ROLE.KEY=VALUE")
        return load_policies(env, specs.pop(ALL_ROLES, None), specs, sampling=sampling, roles=roles)


def play_by_hand(match: Match, role: str | None, seed: int | None) -> None:
    env = match.make_env()
    role = role_of(role) if role in env.possible_agents else role or env.roles[0]
    policies = match.load_policies(env, {ALL_ROLES: "expert", role: "human"})
    env.reset(seed=seed)
    try:
        (episode,) = rollout([env], policies, seed=seed or 0)
    except EOFError:
        raise UsageError("the input ended before the episode did") from None
    display.show_ending(episode)
