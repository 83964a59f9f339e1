"""One agent of a game as a Gymnasium environment."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from marl_envs.core.env import GameEnv
from marl_envs.core.state import role_of
from marl_envs.errors import UsageError, unknown

Observation = dict[str, Any]
Partner = Callable[[Observation], str] | str


class _SingleAgentEnv(gymnasium.Env):
    def __init__(self, env: GameEnv, agent: str, partners: Mapping[str, Partner]) -> None:
        self.env, self.agent, self.partners = env, agent, partners
        self.observation_space = env.observation_space(agent)
        self.action_space = env.action_space(agent)
        self.metadata = {"render_modes": ["ansi"], "render_fps": 1}
        self.render_mode = env.render_mode
        self._earned = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.env.reset(seed=seed, options=options)
        self._earned = self.env.rewards[self.agent]
        self._play_partners()
        return self.env.observe(self.agent), self.env.infos[self.agent]

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        env, agent = self.env, self.agent
        if env.result is None:  # the partners may have ended the episode before this agent's first turn
            self._move(action)
            self._play_partners()
        reward, self._earned = self._earned, 0.0
        return env.observe(agent), reward, env.terminations[agent], env.truncations[agent], env.infos[agent]

    def render(self) -> Any:
        return self.env.render()

    def _move(self, text: str) -> None:
        self.env.step(text)
        self._earned += self.env.rewards[self.agent]  # as any wrapper has left them

    def _play_partners(self) -> None:
        env = self.env
        while env.result is None and env.agent_selection != self.agent:
            partner = self.partners[env.agent_selection]
            self._move(
                env.scripted_action(partner) if isinstance(partner, str) else partner(env.observe(env.agent_selection))
            )


def as_gym(env: GameEnv, agent: str, partners: Mapping[str, Partner] | Partner | None = None) -> gymnasium.Env:
    """A `gymnasium.Env` in which `agent` moves and `partners` play the rest.

    A partner is a function from an observation to a move, or a scripted player's name. Give one for everybody, or a
    mapping by agent or role.
    """
    if agent not in env.possible_agents:
        raise unknown("agent", agent, env.possible_agents)
    others = [other for other in env.possible_agents if other != agent]
    if partners is not None and not isinstance(partners, Mapping):
        partners = dict.fromkeys(others, partners)
    given = partners or {}
    for name in given:
        if name not in env.possible_agents and name not in env.roles:
            raise unknown("partner", name, others)
    if missing := [other for other in others if other not in given and role_of(other) not in given]:
        raise UsageError(f"no partner plays {', '.join(missing)}")
    return _SingleAgentEnv(env, agent, {other: given.get(other) or given[role_of(other)] for other in others})
