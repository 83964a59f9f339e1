"""The rules: the planner delegates steps, the caller calls APIs, and the planner answers."""

import json
import os
from collections.abc import Hashable, Mapping, Sequence
from random import Random
from typing import Any

from marl_envs.core.call_text import ToolCall
from marl_envs.core.delegation import MAX_RESULT_CHARS, DelegationGame, Desk, Job, with_world
from marl_envs.core.moves import Move
from marl_envs.core.situations import desk_key
from marl_envs.core.state import State
from marl_envs.core.tools import Tool, capped, find_tool
from marl_envs.data.sources import Source
from marl_envs.data.tasks import TaskList
from marl_envs.errors import UsageError
from marl_envs.toolbench import generator, loaders, players, prompts, rewards
from marl_envs.toolbench.grounding import Served
from marl_envs.toolbench.queries import Query
from marl_envs.toolbench.rewards import Calls, Verdict

_SUMMARY_CHARS = 160


class ToolBench(DelegationGame[Query]):
    """A planner who sees API summaries answers a query through a caller who sees their schemas.

    Args:
        responses: ToolBench's answer files or StableToolBench's cache, to answer calls from where they can.
    """

    roles = ("planner", "caller")
    exploits = players.EXPLOITS
    columns = loaders.COLUMNS
    side_files = loaders.SIDE_FILES
    subfolders = loaders.SUBFOLDERS
    worker_moves = prompts.CALLER_MOVES
    revision = 2

    def __init__(self, *, level: int, solo: bool, responses: str | os.PathLike[str] | None = None) -> None:
        super().__init__(level=level, solo=solo)
        if not isinstance(responses, str | os.PathLike | None):
            raise UsageError(f"responses is the path of a file or folder, not {responses!r}")
        self.max_turns = (16, 30, 40, 50)[level]
        self.extra_splits = ("unseen_tool", "unseen_category") if level else ()
        self._responses = responses

    def generate(self, rng: Random) -> Query:
        return generator.generate(self.level, rng)

    def generate_extra(self, split: str, rng: Random) -> Query:
        return generator.generate(self.level, rng, split)

    def load(self, source: Source, split: str) -> TaskList:
        return loaders.load(source, split, self._responses)

    def instructions(self, role: str) -> str:
        return (prompts.FULL if self.level else prompts.TERSE)[role]

    def toolbox(self, state: State[Query], role: str) -> Sequence[Tool]:
        if role == "planner":
            return (prompts.DELEGATE if self.level else prompts.TERSE_DELEGATE,)
        return state.task.tools

    def start(self, state: State[Query]) -> State[Query]:
        if not self.solo:
            lines = [f"{t.name}: {t.description[:_SUMMARY_CHARS]}" if self.level else t.name for t in state.task.tools]
            state = state.tell(self.leader, ("\n" if self.level else " ").join(lines), sender="apis")
        if self.level and state.task.route:
            state = state.tell(self.leader, prompts.NUMBER_ONLY, sender="rules")
        if state.task.open_ended:
            state = state.tell(self.leader, prompts.GROUNDED, sender="policy")
        return state.tell(self.leader, state.task.question, sender="task").with_data(Desk(Calls()))

    def brief(self, state: State[Query], job: Job) -> State[Query]:
        """A loaded query holds its calls' arguments, so the caller reads it too and the planner need not copy it."""
        if state.task.route:
            return super().brief(state, job)
        state = state.fresh_context(job.worker)
        if state.task.open_ended:
            state = state.tell(job.worker, prompts.GROUNDED, sender="policy")
        return state.tell(job.worker, state.task.question, sender="task").tell(job.worker, job.text, sender="planner")

    def apply(self, state: State[Query], move: Move) -> State[Query]:
        others = [call for call in move.calls if call.name not in ("delegate", "")]
        delegates = state.role == "planner" and "delegate" in move.public and not others
        if move.attempted_call and not delegates:
            state = with_world(state, state.data.world._replace(tried=True))
        return super().apply(state, move)

    def call(self, state: State[Query], call: ToolCall) -> State[Query]:
        # BFCL is scored before validation: some of its gold calls break their own schemas.
        tool, calls = find_tool(call.name, state.task.tools), state.data.world
        attempted = (*calls.attempted, (tool.name if tool else call.name, call.arguments))
        return super().call(with_world(state, calls._replace(attempted=attempted)), call)

    def use(self, state: State[Query], tool: Tool, arguments: Mapping[str, Any]) -> tuple[State[Query], str]:
        task, calls = state.task, state.data.world
        failing = tool.name in task.flaky and tool.name not in calls.valid
        text = players.PASSING_ERROR if failing else task.backend(tool, arguments)
        served = Served(tool.name, arguments, capped(text, MAX_RESULT_CHARS))
        return with_world(state, calls._replace(served=(*calls.served, served))), text

    def conclude(self, state: State[Query], answer: str) -> State[Query]:
        verdict = rewards.judge(state.task, state.data.world, answer)
        deciding = next(name for name, passed in verdict.checks.items() if passed == verdict.success)
        return self._settle(state, verdict, f"{'passed' if verdict.success else 'failed'}: {deciding}")

    def cut_short(self, state: State[Query], reason: str) -> State[Query]:
        return self._settle(state, rewards.judge(state.task, state.data.world, "")._replace(success=False), reason)

    def script(self, name: str, state: State[Query], rng: Random) -> str:
        return players.move(name, state, rng)

    def key(self, state: State[Query]) -> Hashable:
        """The calls that were served, in any order. Only BFCL also counts repeated and invalid ones."""
        calls = state.data.world
        served = sorted({json.dumps(call, sort_keys=True) for call in calls.served})
        attempted = [json.dumps(call, sort_keys=True) for call in calls.attempted if state.task.allowed is not None]
        return *desk_key(state, self.leader), tuple(served), tuple(sorted(attempted)), calls.tried

    def _settle(self, state: State[Query], verdict: Verdict, reason: str) -> State[Query]:
        success, checks, f1 = verdict
        calls = rewards.calls_credit(state.task, state.data.world, f1)
        for agent in self.agents:
            earned = {"success": success, "calls": calls, "format": agent not in state.data.sloppy}
            state = state.pay(agent, **{term: worth * earned[term] for term, worth in rewards.TERMS.items()})
        return state.end(success, reason, score=success if state.task.route else f1, checks=checks)
