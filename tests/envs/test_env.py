import copy
import os
import pickle
import random
import socket
import subprocess
import sys

import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import check_env as check_gym

import marl_envs
from marl_envs import UsageError, as_gym, check_env, make
from marl_envs.usercode import load_object
from support import OWN_GAME, finish

Relay = load_object(OWN_GAME)


@pytest.mark.parametrize("solo", [False, True])
@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize("id", marl_envs.list_envs())
def test_every_environment_conforms_with_no_network(id, level, solo, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *args: pytest.fail("it used the network"))
    check_env(make(id, level=level, solo=solo))


def test_a_users_own_game_conforms():
    check_env(make(OWN_GAME))


class Leaky(Relay):
    def apply(self, state, move):
        return super().apply(state.tell(self.agents, state.events[-1].text), move)


class Gullible(Relay):
    def apply(self, state, move):
        return (
            state.end(True, "") if state.task.answer.split()[0] in (move.answer or "") else super().apply(state, move)
        )


class Overpaying(Relay):
    def apply(self, state, move):
        return super().apply(state.pay("guesser_0", words=len((move.answer or "").split())), move)


class Forgetful(Relay):
    def script(self, name, state, rng):
        return super().script(name, state, random.SystemRandom()) + f" {os.urandom(4).hex()}" * (name == "noisy")


@pytest.mark.parametrize(
    ("game", "fault"),
    [
        (Leaky, "can read the thinking"),
        (Gullible, "exploit"),
        (Overpaying, "over a success"),
        (Forgetful, "differently"),
    ],
)
def test_the_checker_catches_a_broken_game(game, fault):
    with pytest.raises(AssertionError, match=fault):
        check_env(make(game))


@pytest.mark.parametrize("clone", [lambda env: env.fork(), copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_is_independent_and_continues_identically(env, clone):
    env.step("first")
    twin = clone(env)
    finish(env, "noisy")
    for _ in env.agent_iter():
        env.step(None)
    assert twin.result is None and twin.agents == twin.possible_agents
    assert finish(twin, "noisy") == env.result and twin.transcript() == env.transcript()


def test_one_seed_gives_one_transcript_across_processes():
    program = """
import marl_envs
for id in marl_envs.list_envs():
    for level in (0, 2):
        env = marl_envs.make(id, level=level)
        env.reset(seed=5)
        while env.result is None:
            print(env.state_key, ascii(env.last()))
            env.step(env.scripted_action("noisy"))
"""
    outputs = {
        subprocess.check_output([sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    }
    assert len(outputs) == 1 and len(outputs.pop()) > 1000


def test_global_randomness_is_untouched():
    before = random.getstate(), np.random.get_state()[1].tolist()
    env = make("math_hier-v0", level=2)
    env.reset()
    finish(env, "noisy")
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_environments_import_nothing_heavy():
    program = "import sys, marl_envs, marl_agents, marl_trainers, marl_bench.cli.playing; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "transformers", "sympy", "openai", "datasets"} & set(modules)


def test_tasks_are_chosen_by_position_or_id_and_shared(env):
    env.reset(options={"task": 17})
    task = env.game_state.task
    env.reset(options={"task": task.id})
    assert env.game_state.task is task is env.tasks[17]
    assert make("math_hier-v0", level=0, solo=True).tasks is env.tasks


def test_views_replay_leave_out_and_undo(env):
    seen = []
    for text in ("plan A", "work A", "plan B", "<restart> work B", "plan C"):
        seen.append((env.agent_selection, env.last()[0]["messages"]))
        env.step(text)
    for turn, (agent, messages) in enumerate(seen):
        assert env.view(agent, before=turn) == messages
    task = f"[task] {env.game_state.task.question}"

    def contents(**filters):
        return [message["content"] for message in env.view("reasoner_0", **filters)[1:]]

    plans = [f"[meta_thinker] plan {letter}" for letter in "ABC"]
    assert contents() == [f"{task}\n{plans[0]}\n{plans[1]}", "<restart> work B", plans[2]]
    assert contents(undo_restarts=[3]) == [f"{task}\n{plans[0]}", "work A", plans[1], "<restart> work B", plans[2]]
    assert contents(before=3, without=[2]) == [f"{task}\n{plans[0]}", "work A", "(nothing new)"]
    assert (env.infos["reasoner_0"]["context_id"], env.infos["meta_thinker_0"]["context_id"]) == (1, 0)


def test_the_state_key_ignores_thinking(env):
    a, b, c = env.fork(), env.fork(), env.fork()
    a.step("go"), b.step("<think>hm</think>go"), c.step("stop")
    assert a.state_key == b.state_key != c.state_key


def test_truncation_is_a_failure(env):
    env.truncate("too long")
    assert (env.result.success, env.result.reason, env.last()[2:4]) == (False, "too long", (False, True))
    env = make("math_hier-v0", max_turns=3)
    env.reset(seed=0)
    for _ in range(3):
        env.step("more")
    assert env.result.reason == "turn limit" and all(env.truncations.values())


def test_prompts_and_judge_can_be_given():
    env = make("math_hier-v0", prompts={"reasoner": "Be brief."}, judge=lambda task, text: 0.25 * ("boxed" in text))
    env.reset(seed=0)
    assert env.observe("reasoner_0")["messages"][0]["content"] == "Be brief."
    assert finish(env).rewards["reasoner_0"] == {"correct": 1.0, "judge": 0.25}


def test_rendering_spells_out_control_characters():
    env = make("math_hier-v0", render_mode="ansi")
    env.reset(seed=0)
    env.step("\x1b[2Jhello")
    assert "meta_thinker_0: \\x1b[2Jhello" in env.render()


def test_pettingzoo_makes_our_ids():
    assert pettingzoo.make("aec", "math_hier-v0", level=2).game.level == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"level": 7}, "unknown level 7"),
        ({"split": "dev"}, "unknown split"),
        ({"levle": 1}, "option 'levle'"),
        ({"prompts": {"boss": ""}}, "unknown role 'boss'"),
        ({"max_turns": 0}, "max_turns"),
        ({"solo": "no"}, "solo"),
        ({"data": 3}, "not a int"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(UsageError, match=cause):
        make("math_hier-v0", **options)


@pytest.mark.filterwarnings("ignore:.*(render modes|share an object)")
def test_one_agent_as_a_gymnasium_environment(env):
    check_gym(as_gym(env, "meta_thinker_0", {"reasoner": lambda observation: "ok"}))
    gym = as_gym(env, "reasoner_0", "expert")
    gym.reset(seed=1)
    rewards, done = [], False
    while not done:
        _, reward, done, _, _ = gym.step(env.scripted_action("expert"))
        rewards.append(reward)
    assert rewards == [0.0] * len(env.game_state.task.steps) + [1.0]
    with pytest.raises(UsageError, match="no partner plays meta_thinker_0"):
        as_gym(env, "reasoner_0", {})


@pytest.mark.parametrize("ending", ["answer", "turn limit", "overflow"])
def test_the_judge_pays_once_however_the_episode_ends(ending):
    env = make(OWN_GAME, max_turns=1, judge=lambda task, transcript: 0.5)
    env.reset(seed=0)
    if ending != "overflow":
        env.step("<answer>red</answer>" if ending == "answer" else "hello")
    env.truncate("overflow")
    assert [terms["judge"] for terms in env.result.rewards.values()] == [0.5, 0.5]
