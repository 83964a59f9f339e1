"""The rules: the master delegates, a specialist plays its own environment in solo mode, and the master answers.

The state's world is the state of that inner game. An errand has at most one part with tools, since the second part of
a collaborative one is always math.
"""

from collections.abc import Hashable, Sequence
from random import Random

from marl_envs.assistant_team import generator, loaders, players, prompts
from marl_envs.assistant_team.errands import GAMES, Errand, Part, specialty
from marl_envs.core.call_text import ToolCall, format_call
from marl_envs.core.delegation import DelegationGame, Desk, Job, sloppy, with_world
from marl_envs.core.game import SOLO
from marl_envs.core.moves import Move, format_answer
from marl_envs.core.referee import Referee
from marl_envs.core.situations import desk_key
from marl_envs.core.state import State
from marl_envs.core.tools import Tool
from marl_envs.data.sources import Source
from marl_envs.data.tasks import TaskList
from marl_envs.verifiers.latex import last_box

# No failure earns over 0.1, and no success under 0.9.
ACCURACY, FORMAT, EFFICIENCY = 1.0, 0.1, 0.1


class AssistantTeam(DelegationGame[Errand]):
    """A master routes requests to math, QA, e-commerce and API specialists, and composes the answer."""

    roles = ("master", "math", "qa", "ecommerce", "tools")
    exploits = players.EXPLOITS
    revision = 2
    columns = loaders.COLUMNS
    optional_columns = loaders.OPTIONAL_COLUMNS
    side_files = loaders.SIDE_FILES
    subfolders = loaders.SUBFOLDERS

    def __init__(self, *, level: int, solo: bool) -> None:
        super().__init__(level=level, solo=solo)
        self.max_turns = 80 if level else 16
        self.worker_moves = prompts.SPECIALIST_MOVES if level else 10

    def generate(self, rng: Random) -> Errand:
        return generator.generate(self.level, rng)

    def splits(self, source: Source) -> set[str]:
        return loaders.splits(source, self.level)

    def load(self, source: Source, split: str) -> TaskList:
        return loaders.load(source, split, self.level)

    def instructions(self, role: str) -> str:
        return (prompts.FULL if self.level else prompts.TERSE)[role]

    def toolbox(self, state: State[Errand], role: str) -> Sequence[Tool]:
        if role == "master":
            return prompts.SPECIALISTS
        game = specialty(state.task.parts[0].role, self.level)
        return (
            game.toolbox(state.data.world, "solo")
            if self._plays(state, role) and isinstance(game, DelegationGame)
            else ()
        )

    def workers_for(self, tool: Tool) -> Sequence[str]:
        return [f"{tool.name}_0"]

    def start(self, state: State[Errand]) -> State[Errand]:
        part = state.task.parts[0]
        inner = self._referee(part).begin(part.task)
        state = state.with_data(Desk(inner))
        for policy in inner.heard(SOLO, "policy"):
            state = state.tell(SOLO if self.solo else f"{part.role}_0", policy, sender="policy")
        return state.tell(self.leader, state.task.question, sender="task")

    def brief(self, state: State[Errand], job: Job) -> State[Errand]:
        # A specialist keeps its context, since its game goes on from where it was.
        return state.tell(job.worker, job.text, sender="master")

    def work(self, state: State[Errand], move: Move) -> State[Errand]:
        part, inner = state.task.parts[0], state.data.world
        if not self._plays(state, state.role) or part.role == "math":
            return super().work(state, move)
        if move.answer is not None and not move.attempted_call:
            return state
        # A report does not end the inner game: only the master's answer does.
        calls = "".join(format_call(call.name, call.arguments) for call in move.calls or [ToolCall()])
        text = move.public if move.answer is None else calls
        after = self._referee(part).advance(inner, text)
        for event in after.events[len(inner.events) :]:
            if event.kind == "malformed" and event.sender == SOLO:
                state = sloppy(state, event.text)
            elif event.kind in ("message", "result") and SOLO in event.to:
                state = (state.tell if event.kind == "message" else state.tool_result)(
                    state.agent, event.text, event.sender
                )
        return with_world(state, after)

    def conclude(self, state: State[Errand], answer: str) -> State[Errand]:
        part = state.task.parts[-1]
        referee = self._referee(part)
        if part.role == "math":
            final = referee.advance(referee.begin(part.task), answer if last_box(answer) else f"\\boxed{{{answer}}}")
        else:
            final = referee.advance(state.data.world, format_answer(answer))
        assert final.outcome is not None
        return self._settle(state, final.outcome.success, final.outcome.reason, dict(final.outcome.checks))

    def cut_short(self, state: State[Errand], reason: str) -> State[Errand]:
        return self._settle(state, False, reason, {})

    def script(self, name: str, state: State[Errand], rng: Random) -> str:
        return players.move(name, state, self.level, rng)

    def blind_wins(self, tasks: Sequence[Errand]) -> float:
        """The sum of what each specialty allows, since a request shows whose it is."""
        by_role = {role: [task.parts[-1].task for task in tasks if task.parts[-1].role == role] for role in GAMES}
        return sum(specialty(role, self.level).blind_wins(own) for role, own in by_role.items() if own)

    def key(self, state: State[Errand]) -> Hashable:
        """The reports so far, and the situation of the specialist's own game."""
        return *desk_key(state, self.leader), specialty(state.task.parts[0].role, self.level).key(state.data.world)

    def _plays(self, state: State[Errand], role: str) -> bool:
        return role in ("solo", state.task.parts[0].role)

    def _referee(self, part: Part) -> Referee:
        return Referee(specialty(part.role, self.level), None)

    def _settle(self, state: State[Errand], success: bool, reason: str, checks: dict[str, bool]) -> State[Errand]:
        cost = (
            EFFICIENCY * state.turn / self.max_turns * success
        )  # among failures, it would pay the quickest to give up
        for agent in self.agents:
            tidy = agent not in state.data.sloppy
            state = state.pay(agent, accuracy=ACCURACY * success, format=FORMAT * tidy, efficiency=-cost)
        return state.end(success, reason, checks=checks)
