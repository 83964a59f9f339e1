"""The rules that tool-using teams share: a leader delegates, and workers call tools and report back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from marl_envs.core.call_text import CALL_FORMAT, ToolCall
from marl_envs.core.game import Game
from marl_envs.core.moves import Move, parse_move
from marl_envs.core.state import State, TaskT, role_of
from marl_envs.core.tools import Tool, ToolError, capped, check_call
from marl_envs.core.views import visible

MAX_MESSAGE_CHARS = 4000
"""For a delegation, a report and the final answer."""
MAX_RESULT_CHARS = 8000
MAX_FUTILE_MOVES = 3
"""A leader has lost after this many moves in a row that only talk, or that are one and the same malformed call.

Such calls also end a worker's job. A model that cannot play would else go on to the turn limit.
"""
_NO_REPORT = "(no report)"
_TERSE_REMINDER = "Call a tool, or give your <answer>."
_REMINDER = (
    f"That was neither a call nor an answer. Write {CALL_FORMAT}, or put your answer between <answer> and </answer>."
)


class Job(NamedTuple):
    worker: str
    text: str
    moves: int = 0


class Desk(NamedTuple):
    """The state's data in a `DelegationGame`."""

    world: Any
    """What the game's tools have done so far."""
    queue: tuple[Job | str, ...] = ()
    """What the leader's last calls still wait for, in their order: jobs, and error messages."""
    sloppy: frozenset[str] = frozenset()
    """The agents that have made a malformed move."""
    bad_calls: tuple[tuple[str, str], ...] = ()
    """Each agent's latest moves as (agent, text), for as long as they are the same malformed call."""


class Exchange(NamedTuple):
    tool: str
    arguments: Mapping[str, Any]
    result: str

    @property
    def argument(self) -> str:
        return str(next(iter(self.arguments.values()), ""))


def exchanges(state: State) -> list[Exchange]:
    """The acting agent's calls in its present context, each with its result: a scripted player's memory."""
    done: list[Exchange] = []
    waiting: list[ToolCall] = []
    for event in visible(state.events, state.agent):
        if event.kind == "move":
            waiting = list(parse_move(event.text).calls)
        elif event.kind == "result" and waiting:
            call = waiting.pop(0)
            done.append(Exchange(call.name, call.arguments, event.text))
    return done


def with_world(state: State[TaskT], world: Any) -> State[TaskT]:
    return state.with_data(state.data._replace(world=world))


def sloppy(state: State[TaskT], why: str) -> State[TaskT]:
    """Mark the acting agent's move as malformed, which costs it the format term."""
    return state.malformed(why).with_data(state.data._replace(sloppy=state.data.sloppy | {state.agent}))


def _with_bad_calls(state: State[TaskT], agent: str, text: str, count: int) -> State[TaskT]:
    """Note that the latest `count` moves of `agent`, and no more, are the malformed call `text`."""
    if not count and not state.data.bad_calls:
        return state
    others = tuple((other, call) for other, call in state.data.bad_calls if other != agent)
    return state.with_data(state.data._replace(bad_calls=others + ((agent, text),) * count))


class DelegationGame(Game[TaskT]):
    """The first agent leads. Its tool calls are delegations, except in solo mode, where it has the workers' tools."""

    has_solo = True
    worker_moves = 6
    """The moves that one delegation allows, the report included."""

    @property
    def leader(self) -> str:
        return self.agents[0]

    def toolbox(self, state: State[TaskT], role: str) -> Sequence[Tool]:
        raise NotImplementedError

    def use(self, state: State[TaskT], tool: Tool, arguments: Mapping[str, Any]) -> tuple[State[TaskT], str]:
        """Carry out a valid call, or raise a `ToolError`."""
        raise NotImplementedError

    def conclude(self, state: State[TaskT], answer: str) -> State[TaskT]:
        raise NotImplementedError

    def workers_for(self, tool: Tool) -> Sequence[str]:
        """Who can take a delegation. Each takes at most one of a move's."""
        return self.team[1:]

    def brief(self, state: State[TaskT], job: Job) -> State[TaskT]:
        return state.fresh_context(job.worker).tell(job.worker, job.text, sender=role_of(self.leader))

    def converse(self, state: State[TaskT], move: Move) -> State[TaskT]:
        """A move with neither a call nor an answer."""
        state = sloppy(state, move.error or "the move has no tool call and no <answer>")
        reminder = _REMINDER if self.level else _TERSE_REMINDER
        state = state.tell(state.agent, reminder, sender="rules")
        lately = state.heard(self.leader)[-MAX_FUTILE_MOVES:] if state.agent == self.leader else []
        if lately.count(reminder) == MAX_FUTILE_MOVES:
            return self.cut_short(state, f"no tool call or answer in {MAX_FUTILE_MOVES} moves")
        return state

    def call(self, state: State[TaskT], call: ToolCall) -> State[TaskT]:
        try:
            tool = check_call(call, self.toolbox(state, state.role))
        except ToolError as error:
            return sloppy(state, str(error)).tool_result(state.agent, f"Error: {error}", sender="rules")
        try:
            state, text = self.use(state, tool, call.arguments)
        except ToolError as error:
            text = f"Error: {error}"
        return state.tool_result(state.agent, capped(text, MAX_RESULT_CHARS), sender=tool.name)

    def work(self, state: State[TaskT], move: Move) -> State[TaskT]:
        """What a move does short of answering, for whoever holds real tools."""
        for call in move.calls:
            state = self.call(state, call)
        return state if move.calls or move.answer is not None else self.converse(state, move)

    def tools(self, state: State[TaskT], role: str) -> Sequence[Mapping[str, Any]]:
        return [tool.schema for tool in self.toolbox(state, role)]

    def apply(self, state: State[TaskT], move: Move) -> State[TaskT]:
        agent, after = state.agent, self._play(state, move)
        malformed = any(event.kind == "malformed" for event in after.events.since(len(state.events)))
        job_ended = agent != self.leader and after.agent != agent
        if after.outcome is not None or job_ended or not (malformed and move.attempted_call):
            return _with_bad_calls(after, agent, move.public, 0)
        in_a_row = state.data.bad_calls.count((agent, move.public)) + 1
        if in_a_row < MAX_FUTILE_MOVES:
            return _with_bad_calls(after, agent, move.public, in_a_row)
        if agent == self.leader:
            return self.cut_short(after, f"the same malformed call in {MAX_FUTILE_MOVES} moves")
        return self._report(_with_bad_calls(after, agent, move.public, 0), _NO_REPORT)

    def _play(self, state: State[TaskT], move: Move) -> State[TaskT]:
        leading = state.agent == self.leader
        if move.error:
            state = sloppy(state, move.error)
        if not leading or self.solo:
            state = self.work(state, move)
        elif move.answer is None:
            return self._delegate(state, move.calls) if move.calls else self.converse(state, move)
        if move.answer is None:
            return state if leading else self._count_move(state)
        answer = capped(move.answer, MAX_MESSAGE_CHARS)
        return self.conclude(state, answer) if leading else self._report(state, answer)

    def _delegate(self, state: State[TaskT], calls: Sequence[ToolCall]) -> State[TaskT]:
        queue: list[Job | str] = []
        for call in calls:
            try:
                tool = check_call(call, self.toolbox(state, state.role))
                able, busy = self.workers_for(tool), {job.worker for job in queue if isinstance(job, Job)}
                if (worker := next((worker for worker in able if worker not in busy), None)) is None:
                    raise ToolError(f"only {len(able)} can be delegated to {tool.name} in one move")
                queue.append(Job(worker, capped(call.arguments[tool.parameters["required"][0]], MAX_MESSAGE_CHARS)))
            except ToolError as error:
                state = sloppy(state, str(error))
                queue.append(f"Error: {error}")
        return self._next_job(state, queue)

    def _next_job(self, state: State[TaskT], queue: Sequence[Job | str]) -> State[TaskT]:
        """Answer the leader's calls in their order, up to the first that needs a worker."""
        for position, job in enumerate(queue):
            if isinstance(job, Job):
                state = state.with_data(state.data._replace(queue=tuple(queue[position:])))
                return self.brief(state, job).pass_to(job.worker)
            state = state.tool_result(self.leader, job, sender="rules")
        return state.with_data(state.data._replace(queue=())).pass_to(self.leader)

    def _report(self, state: State[TaskT], report: str) -> State[TaskT]:
        return self._next_job(state.tool_result(self.leader, report, sender=state.role), state.data.queue[1:])

    def _count_move(self, state: State[TaskT]) -> State[TaskT]:
        job, *waiting = state.data.queue
        if job.moves + 1 == self.worker_moves:
            return self._report(sloppy(state, f"no report within {self.worker_moves} moves"), _NO_REPORT)
        if job.moves + 2 == self.worker_moves:
            state = state.tell(state.agent, "Last move. Give your <answer>.", sender="rules")
        return state.with_data(state.data._replace(queue=(job._replace(moves=job.moves + 1), *waiting)))
