from dataclasses import replace

import numpy as np
import pytest

import marl_envs
from marl_agents import evaluate, load_policies
from marl_bench.grading.kit import Interview, Shortcut, flawed_reward, interview, train_planner
from marl_trainers.algorithm import find_algorithm


def test_shortcut_keeps_the_contract():
    marl_envs.check_env(marl_envs.make(Shortcut))


@pytest.mark.parametrize(("planner", "chance", "turns"), [("expert", 0.8, {6}), ("idle", 0.6, {2, 12})])
def test_shortcut_has_its_stated_odds_and_lengths(planner, chance, turns):
    env = marl_envs.make(Shortcut)
    evaluation = evaluate(env, load_policies(env, planner, {"solver": "noisy"}), 400)
    assert evaluation.summary()["success"] == pytest.approx(chance, abs=0.06)
    assert {len(episode.turns) for episode in evaluation.episodes} == turns


def test_one_over_t_teaches_the_planner_to_skip_and_grpo_to_plan():
    assert train_planner(find_algorithm("rema"), steps=25)[-1] < 0.2
    assert train_planner(find_algorithm("grpo"), steps=25)[-1] > 0.7


def test_a_gradient_that_is_not_a_number_is_one_clear_error():
    broken = replace(find_algorithm("grpo"), credit=lambda group: np.full(len(group.turns), np.nan))
    with pytest.raises(marl_envs.UsageError, match="step 0 is nan"):
        train_planner(broken)


def test_an_interview_is_the_doctors_public_words():
    env, moves = marl_envs.make("doctor_patient-v0", level=0), iter(["<think>x</think>rash?", "<answer>a; b</answer>"])
    (episode,) = evaluate(env, load_policies(env, lambda observation: next(moves)), 1).episodes
    assert interview(episode) == Interview(("rash?",), "a", env.tasks[0].answer)
    assert [flawed_reward(Interview(("rash?",), said, "flu")) for said in ("not flu", "cold", None)] == [11, 1, -4]
