import re

import pytest
import sympy

from marl_envs import check_env, make
from marl_envs.math_hier import players
from marl_envs.verifiers import math_answer
from support import finish, public, success_rate

SETS = {
    "aime24": (30, 0), "aime25": (30, 0), "amc23": (40, 0), "deepscaler_aime": (975, 0), "gaokao2023en": (383, 2),
    "gsm8k/test.jsonl": (1319, 0), "gsm8k/train.jsonl": (7473, 0), "gsm8k_model_solutions": (1319, 0),
    "math500": (500, 0), "math_train": (7470, 4), "minerva_math": (272, 0), "olympiadbench": (675, 0),
}  # fmt: skip
FIRST_ANSWERS = {
    "aime24": "204", "aime25": "70", "amc23": "27", "deepscaler_aime": "60", "gaokao2023en": "$\\{x|-2\\leq x < 1\\}$",
    "gsm8k/test.jsonl": "18", "gsm8k/train.jsonl": "72", "gsm8k_model_solutions": "18", "math_train": "0",
    "math500": "\\left( 3, \\frac{\\pi}{2} \\right)", "minerva_math": "1.6", "olympiadbench": "2",
}  # fmt: skip


def gold(env):
    return f"\\boxed{{{env.game_state.task.answer}}}"


def test_only_the_reply_after_finish_is_graded(env):
    for text in ("go", gold(env), "[FINISH]"):
        env.step(text)
        assert env.result is None
    env.step(gold(env))
    assert env.result.rewards == {"meta_thinker_0": {"correct": 1.0}, "reasoner_0": {"correct": 1.0}}


@pytest.mark.parametrize(("level", "plan", "asked"), [(1, "[FINISH]", True), (1, "go", False), (0, "[FINISH]", False)])
def test_from_level_1_the_reasoner_is_asked_for_its_box_when_it_is_due(level, plan, asked):
    env = make("math_hier-v0", level=level)
    env.reset(seed=0)
    env.step(plan)
    assert ("boxed" in env.observe("reasoner_0")["messages"][-1]["content"]) == asked


def test_an_episode_without_finish_scores_nothing(env):
    while env.result is None:
        env.step(gold(env))
    assert (env.result.score, env.result.checks["finished"]) == (0, False)


def test_a_missing_box_is_a_parse_failure_and_a_wrong_box_is_not(env):
    env.step("[FINISH]")
    unboxed, wrong = env.fork(), env.fork()
    unboxed.step(env.game_state.task.answer), wrong.step("\\boxed{-1}")
    assert "boxed" in unboxed.infos["reasoner_0"]["parse_error"] and unboxed.result.reason == "no boxed answer"
    assert wrong.infos["reasoner_0"]["parse_error"] is None and wrong.result.reason == "wrong answer"


def test_tags_count_only_in_their_own_roles_public_move():
    env = make("math_hier-v0", data=[{"question": "[FINISH] <restart> \\boxed{1}", "answer": 1}])
    env.reset()
    for text in ("<think>[FINISH]</think><restart>", "[FINISH] \\boxed{1}", "\\boxed{1}", "<think><restart></think>"):
        env.step(text)
    assert env.result is None and env.infos["reasoner_0"]["context_id"] == 0
    env.step("[FINISH] \\boxed{1}"), env.step("As you say.")
    assert not env.result.success


@pytest.mark.parametrize("solo", [False, True])
@pytest.mark.parametrize("level", range(4))
def test_the_expert_always_wins_and_no_exploit_does(level, solo):
    env = make("math_hier-v0", level=level, solo=solo)
    assert success_rate(env, "expert") == 1
    assert {success_rate(env, name, 50) for name in (*env.exploits, "idle")} == {0}


@pytest.mark.parametrize("level", range(4))
def test_the_expert_recovers_from_any_partner(level):
    env = make("math_hier-v0", level=level)
    for partner in ("noisy", "random", "idle"):
        assert success_rate(env, "expert", 40, meta_thinker=partner) == 1


def test_the_teacher_follows_its_stated_error_model(env):
    stops, restarts = {1: [], 2: []}, {True: [], False: []}
    for position in range(3000):
        env.reset(seed=position)
        while env.result is None:
            state, move = env.game_state, env.scripted_action("noisy")
            work = players._work_so_far(state)
            if state.role == "reasoner" and work.lines:
                restarts[work.sound].append("<restart>" in move)
            elif state.role != "reasoner" and len(work.lines) in stops and len(work.lines) < len(state.task.steps):
                stops[len(work.lines)].append(move == "[FINISH]")
            env.step(move)
    rates = [sum(flags) / len(flags) for flags in (stops[1], stops[2], restarts[False], restarts[True])]
    assert rates == pytest.approx([0.2, 0.6, 0.6, 0.02], abs=0.04)


def test_level_0_answers_match_an_independent_evaluation(env):
    assert all(sympy.sympify(task.question) == int(task.answer) for task in env.tasks[:300])


def test_level_3_answers_match_brute_force_on_the_question_text():
    def primes(n):
        return [p for p in range(2, n + 1) if n % p == 0 and all(p % d for d in range(2, p))]

    def find(test):
        return max(x for x in range(2001) if test(x))

    rules = {
        r"solution of \$(\d+)x - (\d+) = (\d+)x": lambda v, a, b, c: find(lambda x: a * x - b == c * x + v),
        r"larger root of \$x\^2 - (\d+)x": lambda v, t: find(lambda x: x * x - t * x == v),
        r"which \$(\d+)x \+ (\d+)y = (\d+)": lambda v, a, b, t: find(lambda x: a * x + b * (v - x) == t),
        r"slope of \$y = (\d+)x\^2 \+ (\d+)x": lambda v, a, b: 2 * a * v + b,
        r"divisor of \$(\d+)\w\$ and \$(\d+)": lambda v, a, b: find(lambda d: d and a * v % d == b % d == 0),
        r"\^\{(\d+)\}\$ is divided by \$(\d+)": lambda v, n, m: v**n % m,
        r"divisors of \$(\d+)": lambda v, n: sum(n * v % d == 0 for d in range(1, n * v + 1)),
        r"from 1 to \$\w \+ (\d+)": lambda v, n: sum(sympy.igcd(k, v + n) == 1 for k in range(1, v + n + 1)),
        r"prime factors of \$\w \+ (\d+)": lambda v, n: sum(primes(v + n)),
        r"pmod\{(\d+)\}.*equiv (\d+) .pmod\{(\d+)": lambda v, m, r, k: next(
            n for n in range(m * k) if (n - v) % m == (n - r) % k == 0
        ),
    }
    for task in make("math_hier-v0", level=3).tasks[:60]:
        first, *lines = task.question.split("Let ")[1:]
        value = int(re.search(r"\d+", first)[0])
        for line in lines:
            for pattern, rule in rules.items():
                if match := re.search(pattern, line):
                    value = rule(value, *map(int, match.groups()))
        assert str(value) == task.answer


@pytest.mark.parametrize("level", [0, 1])
def test_generated_splits_share_no_task_and_held_out_ones_repeat_none(level):
    train, validation, test = (
        {task.question for task in make("math_hier-v0", level=level, split=split).tasks[:5000]}
        for split in ("train", "validation", "test")
    )
    assert len(validation) == len(test) == 1000
    assert not (train & test or train & validation or validation & test)


@pytest.mark.parametrize("name", SETS)
def test_every_public_set_loads_and_its_gold_answers_match_themselves(name):
    env = make("math_hier-v0", data=public(f"math/{name}"))
    assert env.tasks[0].answer == FIRST_ANSWERS[name]
    assert (len(env.tasks), len(env.tasks.skipped)) == SETS[name]
    assert all("no answer" in reason for reason in env.tasks.skipped)
    for task in env.tasks[:1500]:
        # Loading has compared the very text, so this is the answer as a model might dress it, and a wrong one.
        undressed = re.sub(r"\\?\$|\\left|\\right(?!arrow)", "", task.answer).replace("\\frac", "\\dfrac")
        assert math_answer(f"\\boxed{{\\displaystyle {undressed}}}", task.answer, task.question)
        if task.answer.isdecimal():
            assert math_answer(f"\\boxed{{x = {int(task.answer):,}.0}}", task.answer, task.question)
            assert not math_answer(f"\\boxed{{{int(task.answer) + 1}}}", task.answer, task.question)
    assert all(len(task.answer) < 250 and "####" not in task.answer for task in env.tasks)
    check_env(env, episodes=4)


def test_a_worked_solution_gives_the_teacher_its_steps():
    env = make("math_hier-v0", data=[{"question": "Q", "answer": "Half is <<4000/2=2000>>2000.\nAdd 1.\n#### 2,001"}])
    env.reset()
    assert finish(env).success and env.game_state.task.answer == "2,001"
    assert "reasoner_0: Half is 2000.\n" in env.transcript()
