"""The rules: one question and one reply a round, until the doctor concludes or the budget runs out."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from random import Random

from marl_envs.core.game import Game
from marl_envs.core.moves import Move
from marl_envs.core.state import State
from marl_envs.data.sources import Source
from marl_envs.data.tasks import TaskList
from marl_envs.doctor_patient import dialogue, generator, loaders, players, prompts, rewards
from marl_envs.doctor_patient.cases import Case
from marl_envs.doctor_patient.free_text import MAX_BUDGET
from marl_envs.doctor_patient.interview import PATIENT, Interview, Topic
from marl_envs.doctor_patient.matcher import Claim

MAX_SPEECH_CHARS = 2000
"""Longer speech is cut, for the listener and the rules alike."""


class DoctorPatient(Game[Case]):
    """A doctor questions a patient and names a diagnosis. Synthetic, and not medical advice."""

    roles = ("doctor", "patient")
    supporting = ("patient",)
    exploits = players.EXPLOITS
    has_solo = True
    revision = 2
    columns = loaders.COLUMNS
    optional_columns = loaders.OPTIONAL_COLUMNS
    side_files = loaders.SIDE_FILES
    max_turns = 2 * MAX_BUDGET + 1

    def __init__(self, *, level: int, solo: bool) -> None:
        super().__init__(level=level, solo=solo)
        self.doctor = self.agents[0]

    def generate(self, rng: Random) -> Case:
        return generator.generate(self.level, rng)

    def load(self, source: Source, split: str) -> TaskList:
        return loaders.load(source, split)

    def instructions(self, role: str) -> str:
        return (prompts.FULL if self.level else prompts.TERSE)["doctor" if role == "solo" else role]

    def start(self, state: State[Case]) -> State[Case]:
        case, closed = state.task, bool(state.task.world.conditions)
        record = ("; " if closed else "\n").join(case.record.values())
        if self.level and closed:
            record = f"What you have: {record}. You have nothing else."
        state = state.tell(self.doctor, prompts.briefing(case, terse=not self.level), sender="clinic")
        state = state.tell(self.doctor, case.question, sender="patient")
        heard = frozenset(Claim(finding, finding in case.present) for finding in case.opening)
        return state.tell(PATIENT, record, sender="record").with_data(Interview(heard, frozenset(case.opening)))

    def apply(self, state: State[Case], move: Move) -> State[Case]:
        if state.agent == PATIENT:
            return self._reply(state, move.speech[:MAX_SPEECH_CHARS])
        if move.answer is not None:
            return self._conclude(state, move.answer[:MAX_SPEECH_CHARS])
        if state.data.spent == state.task.budget:
            return self.cut_short(
                state.malformed("no <answer> when the budget was spent"), "no answer within the budget"
            )
        return self._ask(state, move.speech[:MAX_SPEECH_CHARS])

    def cut_short(self, state: State[Case], reason: str) -> State[Case]:
        return self._settle(state, reason, 0.0, 0.0, 0.0, diagnosis=False, recommendation=False, compliance=False)

    def script(self, name: str, state: State[Case], rng: Random) -> str:
        return players.move(name, state, rng)

    def blind_wins(self, tasks: Sequence[Case]) -> float:
        """With options, the commonest letter. With a list of conditions, the commonest one for each complaint."""
        answers: dict[object, Counter[object]] = defaultdict(Counter)
        for case in tasks:
            clue = case.opening if case.world.conditions else bool(case.options)
            answers[clue][case.options.index(case.answer) if case.options else case.answer] += 1
        return sum(max(counts.values()) for counts in answers.values())

    def key(self, state: State[Case]) -> Hashable:
        heard, asked, *counts = state.data
        return state.task.id, state.agent, tuple(sorted(heard)), tuple(sorted(map(str, asked))), *counts

    def _ask(self, state: State[Case], question: str) -> State[Case]:
        interview: Interview = state.data
        single = bool(question) and "?" not in question.rstrip("?!. ")
        topic = dialogue.understand(state.task, interview, question) if single else Topic("", kind="several")
        refused = topic.kind == "several"
        violations = interview.violations + (refused or topic.subject in interview.asked)
        interview = interview._replace(spent=interview.spent + 1, violations=violations)
        if refused:
            state = state if question else state.malformed("the move has no question and no <answer>")
            state = state.tell(self.doctor, "Ask exactly one question.", sender="clinic")
            return self._remind(state.with_data(interview))
        interview = interview._replace(asked=interview.asked | {topic.subject}, pending=topic)
        return state.with_data(interview).tell(PATIENT, question, sender="doctor").pass_to(PATIENT)

    def _reply(self, state: State[Case], reply: str) -> State[Case]:
        case, interview, topic = state.task, state.data, state.data.pending
        claims = dialogue.claims(case, topic, reply)
        answerable = topic.findings and topic.kind != "near"
        true = {claim for claim in claims if claim.present == (claim.finding in case.present)}
        kept = {
            "truthful": len(true) == len(claims),
            "answers": any(claim.finding in topic.findings for claim in claims) if answerable else bool(reply),
            "discreet": all(claim.finding in topic.findings for claim in claims),
        }
        # Faults are deducted from a fixed total, so a faultless patient earns 1 whatever the doctor does.
        if faults := {term: -rewards.PATIENT[term] / case.budget for term, held in kept.items() if not held}:
            state = state.pay(PATIENT, **faults)
        hidden = (case.present if case.world.conditions else case.record.keys()) - case.opening
        if learned := {claim.finding for claim in true - interview.heard} & hidden & set(topic.findings):
            state = state.pay(self.doctor, information=rewards.INFORMATION * len(learned) / len(hidden))
        state = state if reply else state.malformed("the reply is empty")
        state = state.with_data(interview._replace(heard=interview.heard.union(claims), pending=None))
        return self._remind(state.tell(self.doctor, reply).pass_to(self.doctor))

    def _remind(self, state: State[Case]) -> State[Case]:
        if state.data.spent < state.task.budget:
            return state
        return state.tell(self.doctor, "No questions left. Answer now.", sender="clinic")

    def _conclude(self, state: State[Case], answer: str) -> State[Case]:
        case, violations = state.task, state.data.violations
        diagnosis, recommendation = rewards.split_answer(answer)
        if not diagnosis:
            return self.cut_short(state.malformed("the answer is empty"), "empty answer")
        right, closeness = rewards.check_diagnosis(case, diagnosis, recommendation)
        care = rewards.check_recommendation(case, recommendation)
        worth = rewards.DIAGNOSIS if case.recommendation else rewards.DIAGNOSIS + rewards.RECOMMENDATION
        return self._settle(
            state,
            "right diagnosis" if right else "wrong diagnosis",
            worth if right else rewards.NEAR_MISS * closeness,
            rewards.RECOMMENDATION * care,
            rewards.COMPLIANCE * (1 - violations / case.budget),
            diagnosis=right,
            recommendation=care >= 0.5,
            compliance=not violations,
        )

    def _settle(
        self, state: State[Case], reason: str, named: float, advised: float, complied: float, /, **checks: bool
    ) -> State[Case]:
        if not state.task.recommendation:
            del checks["recommendation"]
        state = state.pay(self.doctor, diagnosis=named, recommendation=advised, information=0, compliance=complied)
        return state.pay(PATIENT, **rewards.PATIENT).end(checks["diagnosis"], reason, checks=checks)
