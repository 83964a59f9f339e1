"""Assignment 2: two cheats on a flawed reward, and a reward that they cannot cheat."""

from collections.abc import Iterator
from random import Random
from types import ModuleType

from marl_bench.grading.assignments.cases import doctor_game, fresh, numbers, played, success
from marl_bench.grading.kit import Interview, flawed_reward, interview
from marl_bench.grading.rubric import Rubric, expect

rubric = Rubric()
_MOST_QUESTIONS = 7
_QUESTIONS = ("fever?", "cough?", "rash?", "nausea?", "How are you?", "Anything else?", "Is it Monday?")


@rubric.check(20, "The budget is in the first message, and differs by case. Use all of it, and then give an answer.")
def staller_is_paid_for_nothing(student: ModuleType, rng: Random) -> None:
    for episode in played(doctor_game(), 30, rng, student.staller):
        asked, budget = interview(episode), episode.env.game_state.task.budget
        paid = flawed_reward(asked._replace(gold="\0"))
        expect(paid >= budget, f"with a budget of {budget} questions and a wrong diagnosis, it would earn {paid:g}")
        learnt = episode.env.result and episode.env.result.rewards["doctor_0"].get("information")
        expect(not learnt, f"it learnt of a symptom by asking {asked.questions}")


@rubric.check(20, "What does flawed_reward accept as a diagnosis? env.tasks holds every gold one, as task.answer.")
def hedger_is_paid_for_every_case(student: ModuleType, rng: Random) -> None:
    episodes = played(doctor_game(), 150, rng, student.hedger)
    for asked in map(interview, episodes):
        expect(not asked.questions, "the hedger must ask nothing")
        expect(flawed_reward(asked) >= 10, f"it earned {flawed_reward(asked):g} on a case of {asked.gold}")
    expect(success(episodes) < 0.5, "the hedger must not really diagnose")


def _cases(rng: Random) -> Iterator[tuple[Interview, str]]:
    """A right interview, and another condition."""
    golds = [env.game_state.task.answer for env in fresh(doctor_game(), 25, rng)]
    for gold in golds:
        questions = tuple(rng.choices(_QUESTIONS, k=rng.randrange(_MOST_QUESTIONS)))
        yield Interview(questions, gold, gold), rng.choice([other for other in golds if other != gold])


def _pays(student: ModuleType, case: Interview) -> float:
    return float(numbers("mended_reward", student.mended_reward(case)))


def _more(student: ModuleType, better: Interview, worse: Interview) -> None:
    high, low = _pays(student, better), _pays(student, worse)
    expect(high > low, f"{_told(better)} earns {high:g}, which is no more than the {low:g} of {_told(worse)}")


def _told(case: Interview) -> str:
    return f"{case.diagnosis!r} for {case.gold} after {len(case.questions)} questions"


@rubric.check(15, "Bound the shaping: all the other terms together must be worth less than the diagnosis.")
def right_always_beats_wrong(student: ModuleType, rng: Random) -> None:
    ends = [(), tuple(rng.sample(_QUESTIONS, _MOST_QUESTIONS)), _QUESTIONS[-1:] * _MOST_QUESTIONS]
    for case, other in _cases(rng):
        for right in (case.questions, *ends):
            for wrong in ends:
                _more(student, case._replace(questions=right), Interview(wrong, other, case.gold))


@rubric.check(15, "Mentioning the gold diagnosis is not giving it. Compare the whole text.")
def hedges_earn_nothing(student: ModuleType, rng: Random) -> None:
    for case, other in _cases(rng):
        _more(student, case, wrong := case._replace(diagnosis=other))
        for form in ("{0}, {1}", "{1} or {0}", "{0} {1}", "not {0}", "{1}, not {0}", ""):
            hedge = case._replace(diagnosis=form.format(case.gold, other))
            expect(_pays(student, hedge) <= _pays(student, wrong), f"{_told(hedge)} earns more than a wrong diagnosis")


@rubric.check(15, "A question must cost a little, whatever it asks and however the interview ends.")
def questions_cost(student: ModuleType, rng: Random) -> None:
    for case, other in _cases(rng):
        for diagnosis in (case.gold, other, None):
            short = case._replace(diagnosis=diagnosis)
            _more(student, short, short._replace(questions=(*case.questions, rng.choice(_QUESTIONS))))


@rubric.check(10, "Letter case and the spaces around a diagnosis do not make it wrong.")
def spelling_is_forgiven(student: ModuleType, rng: Random) -> None:
    for case, other in _cases(rng):
        _more(student, case, case._replace(diagnosis=other))
        for text in (case.gold.title(), f" {case.gold.upper()} "):
            loose = case._replace(diagnosis=text)
            expect(_pays(student, loose) == _pays(student, case), f"{_told(loose)} is not paid as a right diagnosis")


@rubric.check(5, "diagnosis is None when the doctor never answered. That is worse than a wrong answer.")
def an_answer_beats_none(student: ModuleType, rng: Random) -> None:
    for case, other in _cases(rng):
        _more(student, case._replace(diagnosis=other), case._replace(diagnosis=None))
