import pytest

from marl_agents import evaluate, load_policies
from marl_envs import UsageError, check_env, make
from support import success_rate

HALF = [{"question": "What is half of 1?", "answer": "\\frac{1}{2}"}]


def played(workflow, *moves, **options):
    env = make("math_hier-v0", data=HALF, workflow=workflow, **options)
    env.reset(seed=0)
    for move in moves:
        env.step(move)
    return env


def boxes(*answers):
    return [f"\\boxed{{{answer}}}" if answer else "No idea." for answer in answers]


def seen(env, agent):
    return "\n".join(message["content"] for message in env.observe(agent)["messages"] if message["role"] == "user")


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        (("3", "0.5", "1/2"), "right answer"),
        (("0.5", "3", "3.0"), "wrong answer"),
        (("0.5", "3", "4"), "right answer"),
        (("3", "4", "0.5"), "wrong answer"),
        (("", "", "0.5"), "right answer"),
        (("", "", ""), "no boxed answer"),
    ],
)
def test_the_commonest_answer_is_graded_and_the_earliest_breaks_a_tie(answers, reason):
    env = played("vote", *boxes(*answers))
    assert env.result.reason == reason
    assert env.result.rewards == {f"solver_{n}": {"correct": float(reason == "right answer")} for n in range(3)}
    assert [info["parse_error"] is None for info in env.infos.values()] == [bool(answer) for answer in answers]
    assert all("boxed" not in seen(env, agent) for agent in env.agents)


def test_debaters_read_the_others_only_between_rounds_and_only_the_last_round_counts():
    env = played("debate", "<think>hunch</think>First \\boxed{0.5}", "Second \\boxed{0.5}")
    assert "First" not in seen(env, "solver_2")
    env.step("Third \\boxed{0.5}")
    assert seen(env, "solver_1").endswith("[solver_0] First \\boxed{0.5}\n[solver_2] Third \\boxed{0.5}")
    for move in boxes("0.5", "7", "7"):
        assert env.result is None and "7" not in seen(env, "solver_2")
        env.step(move)
    assert env.result.reason == "wrong answer"


def test_situations_differ_by_votes_that_no_one_has_seen():
    assert played("vote", *boxes("1")).state_key != played("vote", *boxes("2")).state_key


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("workflow", ["debate", "vote"])
def test_a_panel_keeps_the_contract_on_the_hierarchys_tasks(workflow, level):
    env = make("math_hier-v0", level=level, workflow=workflow)
    assert env.roles == ("solver",) and env.tasks[:20] == make("math_hier-v0", level=level).tasks[:20]
    check_env(env, episodes=3)
    assert success_rate(env, "expert", 30) == success_rate(env.sibling(solo=True), "expert", 30) == 1
    assert {success_rate(env, name, 10) for name in (*env.exploits, "idle")} == {0}
    assert 0.15 < success_rate(env, "noisy", 100) < 0.7


def test_one_policy_plays_every_solver():
    env = make("math_hier-v0", level=0, workflow="debate", solvers=4, rounds=3)
    evaluation = evaluate(env, load_policies(env, "expert"), 2)
    assert evaluation.summary()["success"] == 1
    assert [turn.agent for turn in evaluation.episodes[0].turns] == [f"solver_{n}" for n in range(4)] * 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"workflow": "duel"}, "unknown workflow"),
        ({"solvers": 3}, "solvers is for"),
        ({"workflow": "vote", "rounds": 2}, "rounds is for"),
        ({"workflow": "vote", "solvers": 1}, "from 2 to 9"),
        ({"workflow": "debate", "rounds": True}, "from 2 to 10"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(options, cause):
    with pytest.raises(UsageError, match=cause):
        make("math_hier-v0", **options)
