import re
from collections import Counter
from random import Random

import pytest

from marl_envs import UsageError, check_env, make
from marl_envs.assistant_team import core_task as team
from marl_envs.core.variants import DAYS, attends, named, skills
from marl_envs.deep_research import core_task as research
from marl_envs.doctor_patient import core_task as doctor
from marl_envs.math_hier import core_task as math
from support import finish, success_rate

IDS = ("math_hier-v0", "doctor_patient-v0", "deep_research-v0", "assistant_team-v0")


def core(id, **options):
    return make(id, variant="core", **{"level": 0} | options)


def episodes(env, count):
    for position in range(count):
        env.reset(seed=position, options={"task": position})
        yield env.game_state.task


def last_heard(env):
    return env.game_state.heard(env.agent_selection)[-1]


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("id", IDS)
def test_a_core_task_conforms(id, level):
    check_env(core(id, level=level))


def test_the_solo_researcher_conforms():
    check_env(core(IDS[2], solo=True), 100)  # its expert solves five tasks in six, which a dozen cannot show


@pytest.mark.parametrize("id", IDS)
def test_the_variant_is_kept_by_siblings_and_any_other_is_refused(id):
    assert type(core(id).sibling(split="test").game) is type(core(id).game) is not type(make(id).game)
    with pytest.raises(UsageError, match="variant"):
        make(id, variant="cor")
    with pytest.raises(UsageError, match="reads no data"):
        core(id, data=[{"question": "q", "answer": "a"}])


@pytest.mark.parametrize("id", IDS)
def test_held_out_questions_have_new_sentences_of_known_words(id):
    def words(templates):
        return set(re.findall(r"\w+|\S", " ".join(templates)))

    wordings = core(id).game.wordings
    assert words([*wordings["validation"], *wordings["test"]]) <= words(wordings["train"])
    for split, templates in wordings.items():
        pattern = "|".join(re.sub(r"\\{\w+\\}", r"[a-z, ]+", re.escape(template)) for template in templates)
        for other in wordings:
            matches = {bool(re.fullmatch(pattern, task.question)) for task in core(id, split=other).tasks[:60]}
            assert matches == {other == split}


@pytest.mark.parametrize("id", IDS)
def test_every_trained_role_is_needed(id):
    env = core(id)
    expert = success_rate(env, "expert", 800)
    for role in set(env.roles) - set(env.game.supporting):
        for player in ("idle", "relay"):
            assert success_rate(env, "expert", 800, **{role: player}) <= expert - 0.2, (role, player)


def test_a_move_names_one_choice_or_none():
    assert named("Add the Dog, that dog.", math.LEGS) == "dog"
    assert [named(text, math.LEGS) for text in ("dog or cat", "dogged", "", None)] == [None] * 4


def test_skills_are_evenly_spread():
    assert sorted(skills("abc", 0.2, 0.4).values()) == pytest.approx([0.2, 0.3, 0.4])


def test_a_detail_sways_the_teachers_odds_from_a_third_to_three_times():
    rng = Random(0)
    chances = [sum(attends(0.25, day, DAYS, rng) for _ in range(4000)) / 4000 for day in DAYS[::3]]
    assert chances == pytest.approx([0.1, 0.25, 0.5], abs=0.025)


def test_on_math_each_longer_way_is_right_more_often():
    env = core(IDS[0])
    unchecked = 0
    for task in episodes(env, 400):
        for order in (*task.animals, "[FINISH]"):
            env.step(order)
            env.step(env.scripted_action("expert"))
        unchecked += env.result.success
    assert success_rate(env, "expert", 400, meta_thinker="idle") == pytest.approx(0.3, abs=0.06)
    assert unchecked / 400 == pytest.approx(0.8**3 + 0.025, abs=0.06)  # two slips may cancel
    assert success_rate(env, "expert", 400) == pytest.approx(1 - (1 - 0.8**3) ** 3, abs=0.05)


def test_on_math_a_check_finds_a_slip_and_only_a_restart_mends_it():
    env, verdicts = core(IDS[0]), set()
    for task in episodes(env, 40):
        env.step(task.animals[0])
        slipped = last_heard(env) != task.animals[0]
        env.step(env.scripted_action("expert"))
        env.step("Check.")
        verdicts.add((slipped, last_heard(env)))
        env.step(env.scripted_action("expert"))
        assert env.context_id("reasoner_0") == slipped
        assert env.scripted_action("expert") in (task.animals[0], "[FINISH]")
    assert verdicts == {(True, "wrong"), (False, "right")}


def test_the_patient_misremembers_at_its_rate_and_each_question_costs():
    env, wrong = core(IDS[1]), 0
    for task in episodes(env, 300):
        for _ in range(3):
            env.step("When?")
            env.step(env.scripted_action("expert"))
            wrong += last_heard(env) != task.fact("when")
        env.step(f"<answer>{task.answer}</answer>")
        assert env.result.rewards["doctor_0"] == pytest.approx({"cost": -0.12, "correct": 1})
    assert wrong / 900 == pytest.approx(doctor.MISREMEMBERS, abs=0.03)


def test_a_fourth_question_ends_the_visit_with_no_diagnosis():
    env = core(IDS[1])
    env.reset(seed=0)
    for _ in range(7):
        env.step("when")
    assert (env.result.success, env.result.reason) == (False, "no diagnosis")


def test_the_doctors_key_ignores_the_order_of_the_questions():
    def key_after(*questions):
        env = core(IDS[1])
        env.reset(seed=0)
        for question in questions:
            env.step(question)
            env.step(env.game_state.task.fact(question))
        return env.state_key

    assert key_after("when", "where") == key_after("where", "when") != key_after("when", "since")


def test_the_lead_hears_one_word_of_a_page_and_the_browser_never_the_question():
    env = core(IDS[2])
    for task in episodes(env, 20):
        env.step(env.scripted_action("expert"))
        assert task.question not in str(env.observe("browser_0"))
        env.step(last_heard(env))
        assert last_heard(env) == "nothing"


def test_only_the_current_page_of_the_reliable_source_knows_the_answer():
    right = Counter()
    for task in core(IDS[2]).tasks[:600]:
        for source in research.SOURCES:
            for town in {task.trail[0], task.trail[-1]}:
                page = research.page_of(task, research.Search(1, source, town, task.topic))
                good = source == research.RELIABLE[task.topic] and page.status in research.CURRENT
                right[good, page.facts[task.topic] == task.answer] += 1
    assert right[True, False] == 0 < right[True, True]
    assert right[False, True] / right[False, False] == pytest.approx(0.5, abs=0.08)


def test_a_solo_researcher_overflows_at_its_third_page():
    env = core(IDS[2], solo=True)
    task = next(episodes(env, 1))
    for _ in range(3):
        env.step(f"atlas {task.trail[0]} {task.topic}")
    assert (env.result.success, env.result.reason) == (False, "context overflow")


def test_in_the_team_only_the_owners_move_matters_and_all_share_its_reward():
    env = core(IDS[3])
    for task in episodes(env, 30):
        owner = team.VISITS[task.visit]
        for role in team.REMEDIES:
            result = finish(env.fork(), **{role: "silence"})
            assert result.success == (role != owner)
            assert all(terms == {"correct": result.success} for terms in result.rewards.values())


def test_a_query_alone_does_not_name_the_specialist():
    owners = Counter((task.subject, task.visit) for task in core(IDS[3]).tasks[:400])
    assert Counter(subject for subject, _ in owners) == dict.fromkeys(team.SUBJECTS, 2)


@pytest.mark.parametrize("id", IDS)
def test_every_player_moves_from_any_state(id):
    env, rng = core(id), Random(0)
    for _ in episodes(env, 60):
        while env.result is None:
            env.step(env.scripted_action(rng.choice(("expert", "expert", *env.scripted_players)), rng))
        assert env.game_state.turn <= env.game.max_turns
