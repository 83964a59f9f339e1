"""TextArena's Nim as a game of ours. The adapter suits its other games too. It needs `pip install textarena`."""

import textarena
from gymnasium.spaces import Text
from pettingzoo import AECEnv

import marl_envs


class Arena(AECEnv):
    """A TextArena game behind PettingZoo's AEC interface."""

    def __init__(self, name: str = "Nim-v0", players: int = 2) -> None:
        self.name, self.possible_agents = name, list(range(players))

    def action_space(self, agent: int) -> Text:
        return Text(1000)

    def reset(self, seed: int | None = None, options: dict | None = None) -> None:
        self.game = textarena.make(self.name)
        self.game.reset(num_players=len(self.possible_agents), seed=seed)
        self.agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection, self.text = self.game.get_observation()

    def observe(self, agent: int) -> str:
        return self.text if agent == self.agent_selection else ""

    def step(self, action: str | None) -> None:
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
        elif self.game.step(action)[0]:
            self.rewards, _ = self.game.close()
            self._accumulate_rewards()
            self.terminations = dict.fromkeys(self.agents, True)
        else:
            self.agent_selection, self.text = self.game.get_observation()


Nim = marl_envs.from_pettingzoo(Arena, competitive=True)
