"""The rules: rounds of a meta-thinker and a reasoner, or of a panel of solvers, and then one graded answer."""

from collections.abc import Hashable
from random import Random

from marl_envs.core.game import Game
from marl_envs.core.moves import Move
from marl_envs.core.situations import plain
from marl_envs.core.state import State
from marl_envs.data.records import Record
from marl_envs.errors import UsageError, unknown
from marl_envs.math_hier import generator, loaders, panel, players, prompts, situations
from marl_envs.math_hier.players import FINISH, META, REASONER, RESTART
from marl_envs.math_hier.steps import MathTask
from marl_envs.verifiers import math_answer
from marl_envs.verifiers.latex import last_box

WORKFLOWS = ("hierarchy", "debate", "vote")


class MathHier(Game[MathTask]):
    """A meta-thinker plans and a reasoner calculates; both are paid 1 for a right final answer.

    Args:
        workflow: `hierarchy`; `vote`, in which solvers answer alone and the commonest answer is graded; or `debate`,
            in which they read one another between rounds and then vote.
        solvers: How many agents play the role `solver` in a debate or a vote. The default is 3.
        rounds: How many times each solver answers in a debate. The default is 2.
    """

    roles = ("meta_thinker", "reasoner")
    exploits = tuple(players.EXPLOITS)
    has_solo = True
    revision = 2
    columns = loaders.COLUMNS
    optional_columns = loaders.OPTIONAL_COLUMNS

    def __init__(
        self,
        *,
        level: int,
        solo: bool,
        workflow: str = "hierarchy",
        solvers: int | None = None,
        rounds: int | None = None,
    ) -> None:
        super().__init__(level=level, solo=solo)
        if workflow not in WORKFLOWS:
            raise unknown("workflow", workflow, WORKFLOWS)
        if solvers is not None and workflow == "hierarchy":
            raise UsageError("solvers is for workflow=debate and workflow=vote")
        if rounds is not None and workflow != "debate":
            raise UsageError("rounds is for workflow=debate")
        solvers = _count("solvers", solvers, default=3, most=panel.MAX_SOLVERS)
        self._rounds = _count("rounds", rounds, default=2, most=panel.MAX_ROUNDS) if workflow == "debate" else 1
        self._has_panel = workflow != "hierarchy" and not solo
        self.max_turns = (12, 24, 60, 60)[level]
        if self._has_panel:
            self.agents = tuple(f"{panel.SOLVER}_{number}" for number in range(solvers))
            self.max_turns = solvers * self._rounds

    def generate(self, rng: Random) -> MathTask:
        return generator.generate(self.level, rng)

    def read(self, record: Record) -> MathTask:
        return loaders.read(record)

    def instructions(self, role: str) -> str:
        if not self.level:
            return prompts.TERSE[role]
        debating = role == panel.SOLVER and self._rounds > 1
        return prompts.FULL[role] + (prompts.DEBATE.format(rounds=self._rounds) if debating else "")

    def start(self, state: State[MathTask]) -> State[MathTask]:
        # The state's data holds a panel's replies of this round, or else says whether the next reply is graded.
        return state.tell(self.agents, state.task.question, sender="task").with_data(
            () if self._has_panel else self.solo
        )

    def apply(self, state: State[MathTask], move: Move) -> State[MathTask]:
        if not move.public:
            state = state.malformed(move.error or "the move is empty")
        if self._has_panel:
            return self._hear_solver(state, move.public)
        if state.agent == META:
            state = state.tell(REASONER, move.public).with_data(FINISH in move.public).pass_to(REASONER)
            return state.tell(REASONER, prompts.LAST_REPLY, sender="rules") if state.data and self.level else state
        if not self.solo:
            state = (state.restart() if RESTART in move.public else state).tell(META, move.public)
        return self._grade(_wanting_box(state, move.public), move.public) if state.data else state.pass_to(META)

    def cut_short(self, state: State[MathTask], reason: str) -> State[MathTask]:
        return self._settle(state, reason, finished=False, boxed=False, correct=False)

    def script(self, name: str, state: State[MathTask], rng: Random) -> str:
        return players.move(name, state, self.max_turns - state.turn, rng)

    def key(self, state: State[MathTask]) -> Hashable:
        """The work that stands, and the plan that the reasoner is to follow. A panel's situation is its votes."""
        if self._has_panel:
            return state.task.id, state.agent, situations.ballots(state)
        plan = (plain(state.heard(REASONER, "meta_thinker")[-1]), state.data) if state.agent == REASONER else ()
        return state.task.id, state.agent, situations.standing_work(state), plan

    def _hear_solver(self, state: State[MathTask], reply: str) -> State[MathTask]:
        replies = (*state.data, reply)
        state = state.tell((), reply)  # no one hears it yet, but it tells this situation from another
        voting = state.turn > len(self.agents) * (self._rounds - 1)
        if voting:
            state = _wanting_box(state, reply)
        if len(replies) < len(self.agents):
            return state.with_data(replies).pass_to(self.agents[len(replies)])
        if not voting:
            return panel.open_next_round(state, self.agents, replies)
        return self._grade(state, f"\\boxed{{{panel.plurality(replies, state.task.question)}}}")

    def _grade(self, state: State[MathTask], reply: str) -> State[MathTask]:
        if not _has_box(reply):
            return self._settle(state, "no boxed answer", finished=True, boxed=False, correct=False)
        correct = math_answer(reply, state.task.answer, state.task.question)
        return self._settle(
            state, "right answer" if correct else "wrong answer", finished=True, boxed=True, correct=correct
        )

    def _settle(self, state: State[MathTask], reason: str, **checks: bool) -> State[MathTask]:
        for agent in self.agents:
            state = state.pay(agent, correct=checks["correct"])
        return state.end(checks["correct"], reason, checks=checks)


def _count(option: str, given: int | None, default: int, most: int) -> int:
    if given is not None and (type(given) is not int or not 2 <= given <= most):
        raise UsageError(f"{option} is a whole number from 2 to {most}, not {given!r}")
    return given or default


def _has_box(reply: str) -> bool:
    return bool((last_box(reply) or "").strip())


def _wanting_box(state: State[MathTask], reply: str) -> State[MathTask]:
    return state if _has_box(reply) else state.malformed("the final reply has no \\boxed{} answer")
