"""The real trainer learns, alone and against an opponent."""

import pytest

from marl_agents import rollout
from marl_agents.rollouts import started
from marl_envs import UsageError
from marl_trainers.folder import RunFolder
from support import ROOT, same_weights

TAKE_AWAY = f"{ROOT}/docs/examples/take_away.py:TakeAway"


def rl_rows(trainer):
    return [row for row in RunFolder(trainer.args.output_dir).read_metrics() if row["phase"] == "rl"]


def test_the_reward_of_both_roles_rises(build):
    trainer = build(max_steps=12, per_device_train_batch_size=16, num_generations=8)
    trainer.train()
    for role in ("left", "right"):
        returns = [row[f"{role}/return"] for row in rl_rows(trainer)]
        assert sum(returns[-2:]) > 2 * sum(returns[:2])


def test_validation_comes_at_each_share_of_a_budget_in_tokens(build):
    trainer = build(max_steps=None, max_generated_tokens=800, eval_steps=0.25, eval_episodes=2, score_base=False)
    trainer.train()
    tokens, quarters = 0, []
    for row in rl_rows(trainer):
        tokens += row.get("generated_tokens", 0)
        quarters += [int(tokens // 200)] * ("eval_success" in row)
    assert quarters == [0, 1, 2, 3, 4] and trainer.state.global_step > 4
    again = build(max_steps=None, output_dir=trainer.args.output_dir, eval_episodes=2, score_base=False)
    assert again.train(True).global_step == trainer.state.global_step  # the budget holds in a resume


def test_a_competitive_game_is_scored_against_fixed_opponents(build):
    trainer = build(env=TAKE_AWAY, eval_episodes=8, max_steps=1)  # this model never makes a legal move
    trainer.train()
    sets = trainer.result["final"]["sets"]
    assert {role: wins["rate"] for role, wins in sets["test-start"]["wins"].items()} == {"first": 0, "second": 1}
    assert sets["test"]["success"] == 0 and sets["test"]["sampled"]["solved"] == [16, 0]
    step = rl_rows(trainer)[1]
    assert "success" not in step and step["first/wins"] + step["second/wins"] == 1


def test_a_pool_plays_earlier_weights_untrained_and_resumes(build):
    settings = {"pool_share": 0.5, "pool_interval": 2, "pool_size": 2}
    whole, first = build(max_steps=5, **settings), build(max_steps=2, **settings)
    whole.train(), first.train()
    resumed = build(max_steps=5, output_dir=first.args.output_dir, **settings)
    resumed.train(True)
    assert same_weights(whole, resumed)
    oldest, _ = whole._experience._pool.members  # from before the third and the fifth rollout
    starts, earlier = started(whole._holdout.train, [0]), whole._roster.earlier_policy("left", oldest["left"])
    (then,), (expected,) = (rollout(starts, {"left": left}, moves=1) for left in (earlier, first._roster.local["left"]))
    assert then.turns[0].logprobs == expected.turns[0].logprobs
    judged = [{turn.role for turn in group.judged} for group in whole._experience.collect(5).groups]
    assert judged == [{"left", "right"}, {"left"}]
    with pytest.raises(UsageError, match="two or more trained roles"):
        build(trainer={"policies": {"left": "frozen"}}, **settings)
