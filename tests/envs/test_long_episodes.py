"""What is worked out piece by piece equals what is worked out afresh, and a move's cost does not grow with the past."""

import copy
import hashlib
import pickle
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from marl_agents import load_policies, rollout
from marl_agents.policy import ScriptedPolicy
from marl_agents.rollouts import started
from marl_envs import list_envs, make
from marl_envs.core.log import Log


@given(st.lists(st.integers(0, 50), max_size=30))
def test_logs_that_branch_anywhere_behave_as_tuples(parents):
    versions = [(Log(), ())]
    for number, parent in enumerate(parents):
        log, plain = versions[parent % len(versions)]
        assert log.summary("all", (), lambda earlier, new: (*earlier, *new)) == plain
        versions.append((log.plus(number), (*plain, number)))
    for log, plain in versions:
        assert (tuple(log), len(log), log[1:-1], log[::-1]) == (plain, len(plain), plain[1:-1], plain[::-1])
        assert pickle.loads(pickle.dumps(log)) == plain and log.summary("sum", 0, lambda a, new: a + sum(new)) == sum(
            plain
        )


@pytest.mark.parametrize("id", list_envs())
def test_observations_and_keys_equal_those_made_from_the_whole_log(id):
    env = make(id, level=0)

    class Checking(ScriptedPolicy):
        def act(self, requests):
            for request in requests:
                assert request.observation["messages"] == request.env.view(request.agent)
                key = repr(env.game.key(request.env.game_state)).encode()
                assert request.env.state_key == hashlib.blake2b(key, digest_size=8).hexdigest()
            return super().act(requests)

    policies = dict.fromkeys(env.roles, Checking("noisy"))
    trunks = rollout(started(env, range(10)), policies)
    assert rollout([trunk.branch(len(trunk.turns) // 2) for trunk in trunks], policies, seed=1)


def chatter(turns):
    env = make("math_hier-v0", level=0, max_turns=turns)
    env.reset(seed=0)
    return rollout([env], load_policies(env, lambda observation: "Go on."))[0]


def test_ten_times_the_turns_take_ten_times_the_work():
    def lines_run(turns):
        count = 0

        def tracer(*_):
            nonlocal count
            count += 1
            return tracer

        earlier = sys.gettrace()
        sys.settrace(tracer)
        try:
            assert len(chatter(turns).turns) == turns
        finally:
            sys.settrace(earlier)
        return count

    assert lines_run(400) < 11 * lines_run(40)


def test_editing_an_observation_never_changes_a_later_one():
    env = chatter(120).env
    messages = env.observe("reasoner_0")["messages"]
    untouched = copy.deepcopy(messages)
    messages[0]["content"] = messages[-1]["content"] = "edited"
    with pytest.raises(TypeError, match="copy this one first"):
        messages[1]["content"] = "edited"
    assert env.observe("reasoner_0")["messages"] == untouched and type(untouched[1]) is dict
