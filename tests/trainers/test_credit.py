from dataclasses import replace

import pytest

from marl_agents import Group
from marl_envs import UsageError
from marl_trainers import Algorithm, standardise
from marl_trainers.algorithm import find_algorithm
from marl_trainers.samplers import independent
from marl_trainers.step.examples import assign_credit
from support import made_up

LONG_WIN = made_up(*[("a_0", 2)] * 5, name="win", a_0=1.0)
SHORT_LOSS = made_up(("a_0", 10), name="loss", a_0=0.0)


def credit(name, *episodes):
    examples = assign_credit([Group(episodes)], find_algorithm(name))
    return [example.advantage for example in examples], [example.weight for example in examples]


@pytest.mark.parametrize("rewards", [[0.35] * 8, [0.1 + 0.2, 0.3], [0.0, 0.0], [7.0]])
def test_equal_rewards_give_exact_zeros(rewards):
    assert standardise(rewards).tolist() == [0.0] * len(rewards)


def test_the_baseline_counts_episodes_and_not_turns():
    # The mean is 0.5 and the deviation 0.5. By turns, the mean would be 5/6.
    assert credit("grpo", LONG_WIN, SHORT_LOSS)[0] == pytest.approx([1] * 5 + [-1], abs=1e-5)


def test_grpo_weighs_tokens_and_rema_weighs_episodes():
    assert credit("grpo", LONG_WIN, SHORT_LOSS)[1] == pytest.approx([2 / 20] * 5 + [10 / 20])
    short = made_up(("a_0", 3), name="short", a_0=0.0)
    assert credit("rema", LONG_WIN, short)[1] == pytest.approx([1 / 10] * 5 + [1 / 2])


def test_each_agent_is_credited_by_its_own_return():
    episodes = (made_up(("a_0", 1), ("b_0", 1), name=str(n), a_0=n, b_0=-3.0 * n) for n in (0, 1))
    assert credit("grpo", *episodes)[0] == pytest.approx([-1, 1, 1, -1], abs=1e-5)


def test_an_unscored_episode_leaves_the_others_alone():
    broken = replace(made_up(("a_0", 1), name="fault"), result=None, fault="time-out")
    (group,) = independent([None], lambda _: [LONG_WIN, broken, SHORT_LOSS], 3)
    assert credit("grpo", *group.episodes) == credit("grpo", LONG_WIN, SHORT_LOSS)


@pytest.mark.parametrize("values", [[1.0], [float("nan")] * 5])
def test_a_users_credit_rule_is_checked(values):
    with pytest.raises(UsageError, match="one finite number for each of the 5 turns"):
        credit(Algorithm(credit=lambda group: values), LONG_WIN)
