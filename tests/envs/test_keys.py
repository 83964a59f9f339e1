"""A game's key joins situations that were worded or reached differently, and keeps other situations apart."""

import pytest

from marl_agents import load_policies, rollout
from marl_agents.rollouts import started
from marl_envs import list_envs, make
from marl_envs.core.call_text import format_call
from marl_envs.core.moves import format_answer as answer


def call(name, **arguments):
    return format_call(name, arguments)


STEP = ["Subtract 8.", "15 - 8 = 7"]
ASK, SEARCH, VISIT = call("delegate", question="Luvi friend"), call("search", query="Luvi"), call("visit", id="Luvi")
JOB, STUDIO, OTHER = call("delegate", job="studio 25"), call("get_studio", id=25), call("get_studio", id=24)
CHECK = ["email?", "jo@x", call("delegate", job="check")]
FIND, ORDER = call("find_user_id_by_email", email="jo@x"), call("get_order_details", order_id="#W7")
SUM = call("math", job="22 - 3")

# For the second task of each game at level 0: moves, moves to the same situation, and moves to others.
CASES = {
    "math: the work": (
        "math_hier-v0", {}, STEP,
        [
            ["Take 8 away", "So, $15-8=7$."],
            [*STEP, "Check that.", "15 - 8 = 7"],
            ["Subtract 8.", "15 - 8 = 6", "Check that.", "<restart> 15 - 8 = 7"],
        ],
        [["Subtract 8.", f"15 - 8 = {wrong}"] for wrong in ("6", "-7", ".7")] + [[], [*STEP, "Next.", "7 - 2 = 5"]],
    ),
    "math: the plan": (
        "math_hier-v0", {}, [*STEP, "Subtract 2."], [["Go.", "15-8 = 7", "subtract  2"]],
        [[*STEP, "Subtract 3."], [*STEP, "Subtract 2. [FINISH]"], ["Go.", "15 - 8 = 6", "Subtract 2."]],
    ),
    "math: prose": ("math_hier-v0", {}, ["Go.", "It is even."], [["Go on.", "it is even"]], [["Go.", "It is odd."]]),
    "math: a vote": (
        "math_hier-v0", {"workflow": "vote"}, ["\\boxed{10}"], [["5 + 5 = 10, so \\boxed{ 10 }"]],
        [["\\boxed{9}"], ["10"]],
    ),
    "doctor": (
        "doctor_patient-v0", {}, ["cough?", "no", "nausea?", "no"],
        [["Do you have nausea?", "No.", "Any cough?", "no"]],
        [["cough?", "no", "nausea?", "yes"], ["cough?", "no"], ["cough?", "no", "fever?", "no"]],
    ),
    "research: the lead": (
        "deep_research-v0", {}, [ASK, SEARCH, VISIT, answer("Luro [Luvi]")],
        [[call("delegate", question="Who is Luvi's friend?"), VISIT, answer("luro [Luvi].")]],
        [[ASK, SEARCH, VISIT, answer("Kita [Luvi]")], [ASK, answer("Luro [Luvi]")], []],
    ),
    "research: the browser": (
        "deep_research-v0", {}, [ASK, SEARCH], [[ASK, call("search", query="about luvi")]],
        [[ASK], [ASK, call("search", query="Luro")], [call("delegate", question="Luvi town"), SEARCH],
         [ASK, "hm", SEARCH]],
    ),
    "toolbench": (
        "toolbench-v0", {}, [JOB, STUDIO, OTHER, answer("12")],
        [[call("delegate", job="Look up both."), OTHER + STUDIO, STUDIO, answer("12.")]],
        [[JOB, STUDIO, answer("12")], [JOB, STUDIO, OTHER, answer("13")], [JOB, "hm", STUDIO, OTHER, answer("12")]],
    ),
    "ecommerce": (
        "ecommerce-v0", {}, [*CHECK, FIND + ORDER, answer("processed")],
        [["What is your email?", "jo@x", call("delegate", job="See to it."), ORDER, FIND, answer("Processed.")]],
        [[*CHECK, ORDER, answer("processed")], [*CHECK, FIND + ORDER, answer("pending")],
         ["It is processed. Email?", *CHECK[1:], FIND + ORDER, answer("processed")]],
    ),
    "team": (
        "assistant_team-v0", {}, [SUM, answer("19")],
        [[call("math", job="Take 3 from 22."), f"22 - 3 = 19 {answer('19')}"], [SUM, answer("19")] * 2],
        [[SUM, answer("18")], [call("qa", job="22 - 3"), answer("19")], []],
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_same_situation_has_one_key_and_others_have_their_own(case):
    id, options, moves, same, different = CASES[case]

    def key_after(moves):
        env = make(id, level=0, **options)
        env.reset(seed=1, options={"task": 1})
        for move in moves:
            env.step(move)
        assert env.result is None
        return env.state_key

    assert [key_after(way) for way in same] == [key_after(moves)] * len(same)
    assert len({key_after(way) for way in (moves, *different)}) == 1 + len(different)


@pytest.mark.parametrize("solo", [False, True])
@pytest.mark.parametrize("id", list_envs())
def test_the_expert_moves_on_with_every_turn_and_no_two_tasks_share_a_key(id, solo):
    env = make(id, level=1, solo=solo)
    keys = [turn.state_key for e in rollout(started(env, range(6)), load_policies(env, "expert")) for turn in e.turns]
    assert len(set(keys)) == len(keys)
