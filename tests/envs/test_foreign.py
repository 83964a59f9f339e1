"""Other people's games, competitive scores, and state that forks can share."""

import pickle
import random
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from gymnasium.spaces import Discrete, Text
from pettingzoo import AECEnv

from marl_agents import Evaluation, against, evaluate, load_policies, rollout
from marl_envs import Game, Task, UsageError, from_pettingzoo, make


class Sticks(AECEnv):
    """Take one or two sticks; the last one wins. It changes in place and draws from the global generator."""

    possible_agents = ("player_0", "player_1")

    def action_space(self, agent):
        return Text(9)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "player_0"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos, self.left, self.story = {agent: {} for agent in self.agents}, 7, "7 left"

    def observe(self, agent):
        return {"observation": self.story}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.left -= int(action)
        self.story += f"\nwind {random.random()}, {self.left} left"
        mover, self.agent_selection = self.agent_selection, self.agents[self.agent_selection == "player_0"]
        if self.left <= 0:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)


def perfect(observation):
    return f"<think>mine</think>{int(observation['messages'][-1]['content'].split()[-2]) % 3 or 1}"


def hasty(observation):
    return "<answer>2</answer>"


@pytest.fixture
def sticks():
    env = make(from_pettingzoo(Sticks, competitive=True))
    env.reset(seed=0)
    return env


def test_forks_of_a_game_that_changes_in_place_are_independent_and_seeded(sticks):
    policies, before = load_policies(sticks, perfect), random.getstate()
    episodes = rollout([sticks] * 3, policies)
    assert episodes == rollout([sticks] * 3, policies) and random.getstate() == before
    assert [len(episode.turns) for episode in episodes] == [5] * 3 and len({e.events for e in episodes}) == 3
    (branch,) = rollout([episodes[0].branch(2)], policies, share_luck=True)
    assert branch.events == episodes[0].events
    assert branch.result.rewards == {"player0_0": {"reward": 1}, "player1_0": {"reward": -1}}
    assert branch.env.transcript().count("7 left") == 2  # once for each player, though the game repeats its story


def test_a_wrapped_game_pickles_in_mid_play(sticks):
    sticks.step("1")
    twin = pickle.loads(pickle.dumps(sticks))
    for env in (sticks, twin):
        env.step("2")
    assert twin.transcript() == sticks.transcript() and "4 left" in twin.transcript()


def test_a_move_that_the_game_raises_on_loses(sticks):
    (episode,) = rollout([sticks], load_policies(sticks, "idle"))
    assert (episode.win("player0"), episode.win("player1")) == (0, 1) and "ValueError" in episode.turns[0].parse_error


def test_what_cannot_be_wrapped_or_played_is_named(sticks):
    class Numeric(Sticks):
        def action_space(self, agent):
            return Discrete(2)

    class Unseeded(Sticks):
        def reset(self, seed=None, options=None):
            super().reset()
            self.story = f"{random.SystemRandom().random()} 7 left"

    with pytest.raises(UsageError, match="Text space"):
        from_pettingzoo(Numeric, competitive=True)
    with pytest.raises(UsageError, match="builds a new AECEnv"):
        from_pettingzoo(Sticks(), competitive=True)
    with pytest.raises(UsageError, match="no 'expert' player"):
        sticks.scripted_action("expert")
    env = make(from_pettingzoo(Unseeded, competitive=True))
    env.reset()
    with pytest.raises(UsageError, match="played differently"):
        rollout([env] * 2, load_policies(env, hasty))


def test_each_role_is_scored_by_its_wins_against_fixed_opponents(sticks):
    summary = against(sticks, load_policies(sticks, hasty), load_policies(sticks, hasty), 4).summary()
    assert {role: wins["rate"] for role, wins in summary["wins"].items()} == {"player0": 0, "player1": 1}
    assert (summary["success"], summary["episodes"], summary["wins"]["player0"]["episodes"]) == (0.5, 8, 4)
    assert against(sticks, load_policies(sticks, perfect), load_policies(sticks, hasty), 4).summary()["success"] == 1
    self_play = evaluate(sticks, load_policies(sticks, perfect), 4).summary()
    assert [wins["rate"] for wins in self_play["wins"].values()] == [1, 0]


def test_a_draw_is_half_a_win(sticks):
    env = sticks.sibling(max_turns=1)
    episodes = evaluate(env, load_policies(env, hasty), 2).episodes
    assert [wins["rate"] for wins in Evaluation(episodes).summary()["wins"].values()] == [0.5, 0.5]


def test_the_manual_s_textarena_game_is_won_by_the_better_player():
    pytest.importorskip("textarena")

    def nim_sum(observation):
        lines = observation["messages"][-1]["content"].splitlines()
        piles = [int(line.split()[-1]) for line in lines[-3:]]
        odd = piles[0] ^ piles[1] ^ piles[2]
        return next((f"[{at} {n - (n ^ odd)}]" for at, n in enumerate(piles) if n ^ odd < n), one_stick(observation))

    def one_stick(observation):
        lines = observation["messages"][-1]["content"].splitlines()[-3:]
        return f"[{next(at for at, line in enumerate(lines) if not line.endswith(' 0'))} 1]"

    env = make(f"{Path(__file__).parents[2]}/docs/examples/textarena_nim.py:Nim")
    evaluation = against(env, load_policies(env, nim_sum), load_policies(env, one_stick), 2)
    assert evaluation.summary()["success"] == 1
    (branch,) = rollout([evaluation.episodes[0].branch(3)], load_policies(env, nim_sum, {"player1": one_stick}))
    assert branch.events == evaluation.episodes[0].events


class Pair(NamedTuple):
    first: object
    second: object = None


@dataclass(frozen=True)
class Frozen:
    inside: object


@dataclass
class Thawed:
    inside: object = 0


def play_with(data):
    class Keeper(Game):
        roles = ("player",)

        def generate(self, rng):
            return Task(question=str(rng.random()), answer="")

        def instructions(self, role):
            return ""

        def start(self, state):
            return state.with_data((Frozen(1), 2))

        def apply(self, state, move):
            return state.with_data((state.data[0], data)).end(True, "over")

    env = make(Keeper)
    env.reset(seed=0)
    env.step("")
    return env.result.success


@pytest.mark.parametrize("data", [[], {}, set(), Thawed(), np.zeros(1), random.Random(0), Pair([]), Frozen(({},))])
def test_mutable_state_is_refused_at_any_depth(data):
    with pytest.raises(UsageError, match=r"state\.data holds a \w+, which can be changed in place"):
        play_with(data)


def test_immutable_state_of_any_shape_is_accepted():
    assert play_with(Pair(Frozen(frozenset({(1, "a")})), (np.float32(1), range(2), np.broadcast_to(0, 2), len)))
