import pytest
from pettingzoo.utils import wrappers

from marl_agents import evaluate, load_policies, rollout
from marl_envs import UsageError, as_gym, make


def test_a_wrapper_that_would_be_dropped_is_refused_and_one_that_changes_nothing_is_not(env):
    policies = load_policies(env, "expert")
    clipped = wrappers.OrderEnforcingWrapper(wrappers.ClipRewardV1(env, 0, 0.5))
    for play in (lambda: evaluate(clipped, policies, 1), lambda: rollout([clipped], policies)):
        with pytest.raises(UsageError, match="ClipRewardV1 would not wrap"):
            play()
    assert evaluate(wrappers.OrderEnforcingWrapper(env), policies, 2).summary()["success"] == 1


def test_as_gym_pays_what_the_wrapper_pays_for_a_partner_s_move():
    env = wrappers.ClipRewardV1(make("math_hier-v0", level=0), 0, 0.125)
    single, rewards = as_gym(env, "meta_thinker_0", "expert"), []
    single.reset(seed=0)
    while env.result is None:
        rewards.append(single.step(env.scripted_action("expert"))[1])
    assert rewards[-1] == 0.125 and env.result.success
