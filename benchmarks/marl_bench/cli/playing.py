"""`marl play` and `marl eval`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import marl_envs
from marl_agents import Policy, evaluate, load_policies, rollout, write_episodes
from marl_agents.teams import find_team
from marl_bench.cli import display
from marl_bench.cli.flags import assignments, by_name
from marl_bench.runner.requests import ALL_ROLES, merged
from marl_envs import GameEnv, UsageError
from marl_envs.core.state import role_of

_GENERATED_EPISODES = 200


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
        # A trained team only makes sense with the prompts and rules that it was trained on.
        teams = filter(None, map(find_team, by_name(self.policies).values()))
        trained = next((team.options for team in teams if team.env_id == self.env_id), {})
        # A game's own options may describe the data, such as its corpus, and the data is not inherited.
        kept = ("level", "solo", "max_turns", "prompts") if "data" in trained else trained.keys() - {"split"}
        inherited = {name: value for name, value in trained.items() if name in kept}
        flags = {"data": self.data, "split": self.split, "level": self.level, "solo": self.solo or None}
        return marl_envs.make(self.env_id, **merged(merged(inherited, flags), assignments(self.env_args), True))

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


def run_evaluation(match: Match, episodes: int | None, seed: int, out: Path | None, as_json: bool) -> None:
    env = match.make_env()
    if not match.policies:
        raise UsageError("name who plays with --policy, such as --policy expert")
    if out is not None and (out.exists() or not out.parent.is_dir()):
        raise UsageError(f"{out} exists already" if out.exists() else f"{out.parent}: no such folder")
    if episodes is None and env.options["data"] is None:
        episodes = _GENERATED_EPISODES
    evaluation = evaluate(env, match.load_policies(env, {}), episodes, seed=seed, label="evaluating")
    if out is not None:
        write_episodes(out, evaluation.episodes)
    summary = {**evaluation.summary(), "skipped_records": len(env.tasks.skipped)}
    if as_json:
        print(json.dumps(summary))
    else:
        display.show_evaluation(summary)
    if faults := [episode.fault for episode in evaluation.episodes if episode.fault]:
        display.note(f"{len(faults)} episodes were not scored; the first fault: {faults[0]}")
