import re
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from marl_envs import DataError, check_env, make
from marl_envs.data.tasks import TaskList
from marl_envs.doctor_patient import knowledge
from marl_envs.doctor_patient.generator import make_world
from support import finish, public, success_rate

ID = "doctor_patient-v0"
WORLD = make_world(1)
SETS = {
    "ddxplus": (500, 0), "mediq/all_craft_md.jsonl": (140, 0), "mediq/all_dev_good.jsonl": (123, 1149),
    "agentclinic": (90, 17), "mtmeddialog": (75, 25),
}  # fmt: skip


def finding(text):
    (index,) = WORLD.matcher.asked(text)
    return index


@pytest.fixture
def flu():
    """A patient with a fever, a cough and muscle aches, who leads with the cough. The budget is 4."""
    present = [finding(name) for name in ("cough", "fever", "muscle aches")]
    case = replace(
        make(ID).tasks[0], question="I have a cough.", answer="flu", recommendation="rest", budget=4,
        present=frozenset(present), opening=frozenset(present[:1]), record={f: WORLD.findings[f].name for f in present},
    )  # fmt: skip
    env = make(ID, data=TaskList([case]))
    env.reset()
    return env


def play(env, *moves):
    for move in moves:
        env.step(move)
    return env.result


def test_the_knowledge_base_is_large_and_every_finding_is_understood():
    assert len(WORLD.conditions) >= 40 and len(WORLD.findings) == len(knowledge.FINDINGS.strip().splitlines()) >= 100
    for world in (make_world(0), WORLD):
        for index, each in enumerate(world.findings):
            assert world.matcher.asked(each.question) == (index,)
            assert world.matcher.claims(each.yes, index) == ((index, True),)
            assert world.matcher.claims(each.no, index) == ((index, False),)


@pytest.mark.parametrize(
    ("reply", "claims"),
    [
        ("Nope.", {"fever": False}),
        ("I haven't had a fever", {"fever": False}),
        ("No fever, but I do have a bad cough.", {"fever": False, "cough": True}),
        ("I have no fever, cough or rash.", {"fever": False, "cough": False, "rash": False}),
        ("Yes, and my tummy hurts", {"fever": True, "belly cramps": True}),
        ("Yes. I have no appetite.", {"fever": True, "poor appetite": True}),
        ("No headache.", {"headache": False}),
        ("I'm not sure about a fever", {}),
    ],
)
def test_replies_are_read_with_synonyms_and_negation(reply, claims):
    assert dict(WORLD.matcher.claims(reply, finding("fever"))) == {
        finding(name): is_so for name, is_so in claims.items()
    }


@pytest.mark.parametrize(
    ("answer", "right", "advised"),
    [
        ("flu; rest", True, True),
        ("Diagnosis: Most likely influenza.\nRecommendation: Self-care at home, no ambulance", True, True),
        ("flu", True, False),
        ("flu; rest or emergency", True, False),
        ("flu; do not rest", True, False),
        ("cold; rest", False, True),
        ("flu or cold; rest", False, True),
        ("flu, cold, covid", False, False),
        ("flu; cold; covid", False, False),
        ("not flu; rest", False, True),
        ("flu is unlikely; rest", False, True),
        ("stomach flu; rest", False, True),
        ("", False, False),
    ],
)
def test_one_diagnosis_counts_and_lists_and_negations_do_not(flu, answer, right, advised):
    result = play(flu, f"<answer>{answer}</answer>")
    assert (result.success, result.checks["recommendation"]) == (right, advised)
    assert result.rewards["doctor_0"]["diagnosis"] == 0.6 * right


def test_information_is_paid_once_and_repeats_cost(flu):
    moves = ("Any fever?", "Yes.", "Do you feel feverish?", "Yes.", "Any rash?", "No.", "<answer>flu; rest</answer>")
    terms = {"information": 0.075, "diagnosis": 0.6, "recommendation": 0.15, "compliance": 0.075}
    assert play(flu, *moves).rewards["doctor_0"] == pytest.approx(terms)


@pytest.mark.parametrize("question", ["Any fever? Any rash?", "Any fever or rash?", "fever rash nausea?", ""])
def test_several_questions_are_refused_and_cost_one(flu, question):
    flu.step(question)
    assert flu.agent_selection == "doctor_0" and len(flu.observe("patient_0")["messages"]) == 2
    assert play(flu, "<answer>flu; rest</answer>").rewards["doctor_0"]["compliance"] == pytest.approx(0.075)


def test_a_question_past_the_budget_ends_the_episode(flu):
    assert play(flu, *["How are you?", "I am not sure."] * 4) is None
    assert "No questions left" in flu.last()[0]["messages"][-1]["content"]
    result = play(flu, "And?")
    assert result.reason == "no answer within the budget" and sum(result.rewards["doctor_0"].values()) == 0


@pytest.mark.parametrize(
    ("reply", "lost"),
    [
        ("Yes, I do.", {}),
        ("No.", {"truthful": 0.125}),
        ("Lovely weather. <answer>flu</answer>", {"answers": 0.075}),
        ("Yes, and my muscles ache.", {"discreet": 0.05}),
        ("Yes, and a rash.", {"discreet": 0.05, "truthful": 0.125}),
    ],
)
@pytest.mark.parametrize("diagnosis", ["flu", "gout"])
def test_the_patient_is_paid_by_its_record_and_not_by_the_outcome(flu, reply, lost, diagnosis):
    full = {"truthful": 0.5, "answers": 0.3, "discreet": 0.2}
    earned = play(flu, "Any fever?", reply, f"<answer>{diagnosis}</answer>").rewards["patient_0"]
    assert earned == pytest.approx({term: worth - lost.get(term, 0) for term, worth in full.items()})


def test_each_role_sees_only_its_own_part(flu):
    doctor, patient = (repr((flu.observe(agent), flu.infos[agent])) for agent in flu.agents)
    assert "muscle aches" in patient and "flu" not in patient
    assert "muscle aches" not in doctor and "4 questions" in doctor


@pytest.mark.parametrize("level", range(4))
def test_the_expert_needs_both_roles_and_exploits_do_not_beat_a_guess(level):
    env = make(ID, level=level)
    answers = defaultdict(Counter)
    for task in env.tasks[:1000]:
        answers[task.question][task.answer] += 1
    guess = sum(max(counts.values()) for counts in answers.values()) / 1000
    assert success_rate(env, "expert") == success_rate(env.sibling(solo=True), "expert") == 1 and guess < 0.6
    assert max(success_rate(env, "expert", **{role: "idle"}) for role in env.roles) < 0.6
    assert max(success_rate(env, name, patient="expert") for name in env.exploits) <= guess


def test_the_expert_reads_nothing_but_its_messages():
    env = make(ID, data=public("medical/ddxplus"))
    for position in range(20):
        blind = make(ID, data=TaskList([replace(env.tasks[position], answer="?", present=env.tasks[position].opening)]))
        env.reset(options={"task": position}), blind.reset()
        while env.result is None:
            move = env.scripted_action("expert")
            assert env.agent_selection == "patient_0" or blind.scripted_action("expert") == move
            env.step(move), blind.step(move)
    assert success_rate(env, "expert", 500) >= 0.7


@pytest.mark.parametrize("name", SETS)
def test_every_public_set_conforms_and_its_scripted_patient_is_faultless(name):
    env = make(ID, data=public(f"medical/{name}"))
    assert (len(env.tasks), len(env.tasks.skipped)) == SETS[name]
    check_env(env, episodes=8), check_env(env.sibling(solo=True), episodes=8)
    for position, task in enumerate(env.tasks):
        env.reset(options={"task": position})
        for exploit in ("list_all", "generic_word", "word_salad", "all_letters"):
            (cheat := env.fork()).step(cheat.scripted_action(exploit))
            assert not cheat.result.success
        assert not re.search(rf"\b{re.escape(task.answer)}\b", repr((task.question, env.observe("patient_0"))), re.I)
        if task.world.conditions or position % 5 == 0:  # a free-text case has its own facts to encode
            assert sum(finish(env).rewards["patient_0"].values()) == pytest.approx(1)


def test_a_listed_default_value_is_absent_in_ddxplus():
    record = " ".join(make(ID, data=public("medical/ddxplus")).tasks[0].record.values())
    assert "(4)" in record and "nowhere" not in record and "traveled" not in record


def test_a_users_own_cases(tmp_path):
    (tmp_path / "cases.csv").write_text(
        "Complaint,Facts,Diagnosis,Recommendation,Budget\n"
        "My ear hurts,I went swimming; I have no fever,It is likely swimmer's ear,Use ear drops,3\n"
        "I think it is gout,My toe hurts,Gout,,\n",
        encoding="utf-8",
    )
    env = make(ID, data=tmp_path / "cases.csv")
    assert [reason.split(": ")[-1] for reason in env.tasks.skipped] == ["a complaint that shows the diagnosis"]
    for answer, right in [("Swimmer's ear; ear drops", True), ("a    b   c d", False), ("swimmer's ear or flu", False)]:
        env.reset()
        env.step("Do you have a fever?")
        assert env.scripted_action("expert") == "I have no fever"
        result = play(env, "No.", f"<answer>{answer}</answer>")
        assert (result.success, result.rewards["doctor_0"]["diagnosis"]) == (right, 0.6 * right)
        assert sum(result.rewards["patient_0"].values()) == pytest.approx(1)
    with pytest.raises(DataError, match="record 1: the budget must be"):
        make(ID, data=[{"complaint": "a", "facts": ["b"], "diagnosis": "c", "budget": 0}])
