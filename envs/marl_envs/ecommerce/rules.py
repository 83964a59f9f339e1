"""The rules: the assistant talks and delegates, the operator calls the store, and the assistant closes."""

import json
import os
from collections.abc import Hashable, Mapping, Sequence
from random import Random
from typing import Any

from marl_envs.core.delegation import MAX_MESSAGE_CHARS, DelegationGame, Desk, sloppy, with_world
from marl_envs.core.moves import Move
from marl_envs.core.situations import desk_key, plain
from marl_envs.core.state import State
from marl_envs.core.tools import Tool, capped
from marl_envs.data.sources import Source
from marl_envs.data.tasks import TaskList
from marl_envs.ecommerce import dialogue, generator, loaders, players, prompts, rewards
from marl_envs.ecommerce.operations import READS, WRITES, subject
from marl_envs.ecommerce.requests import Visit
from marl_envs.ecommerce.rewards import Session
from marl_envs.errors import UsageError

CUSTOMER = "customer_0"


class Ecommerce(DelegationGame[Visit]):
    """An assistant serves a store's customer, through an operator who holds the tools.

    Args:
        store: The store's `db.json`, when it does not lie beside the tasks.
    """

    roles = ("assistant", "operator", "customer")
    supporting = ("customer",)
    exploits = players.EXPLOITS
    columns = loaders.COLUMNS
    optional_columns = loaders.OPTIONAL_COLUMNS
    side_files = loaders.SIDE_FILES
    worker_moves = prompts.OPERATOR_MOVES
    revision = 2

    def __init__(self, *, level: int, solo: bool, store: str | os.PathLike[str] | None = None) -> None:
        super().__init__(level=level, solo=solo)
        if not isinstance(store, str | os.PathLike | None):
            raise UsageError(f"store is the path of a db.json, not {store!r}")
        self.max_turns = 100 if level else 20
        self._store = store

    def generate(self, rng: Random) -> Visit:
        return generator.generate(self.level, rng)

    def splits(self, source: Source) -> set[str]:
        return set(loaders.split_ids(source)) or source.splits

    def load(self, source: Source, split: str) -> TaskList:
        return loaders.load(source, split, self._store)

    def instructions(self, role: str) -> str:
        return (prompts.FULL if self.level else prompts.TERSE)[role]

    def toolbox(self, state: State[Visit], role: str) -> Sequence[Tool]:
        if role in ("assistant", "customer"):
            return prompts.DELEGATE if role == "assistant" else ()
        return prompts.LEVEL_0_STORE if self._terse(state) else prompts.STORE

    def start(self, state: State[Visit]) -> State[Visit]:
        task = state.task
        state = state.tell(self.leader, task.policy, sender="policy") if task.policy else state
        state = state.tell(CUSTOMER, f"{task.scenario}\nYou began with: {task.question}", sender="goal")
        return state.tell(self.leader, task.question, sender="customer").with_data(Desk(Session(task.store)))

    def apply(self, state: State[Visit], move: Move) -> State[Visit]:
        if state.agent != CUSTOMER:
            return super().apply(state, move)
        speech = capped(move.speech or move.answer or "", MAX_MESSAGE_CHARS)
        session = state.data.world
        if (agrees := dialogue.consent(session.said[-1], speech)) is not None:
            state = with_world(state, session._replace(consent="given" if agrees else "none"))
        return state.tell(self.leader, speech).pass_to(self.leader)

    def converse(self, state: State[Visit], move: Move) -> State[Visit]:
        if state.agent != self.leader:
            return super().converse(state, move)
        state = state if move.speech else sloppy(state, "the move is empty")
        return self._say(state, capped(move.speech, MAX_MESSAGE_CHARS)).pass_to(CUSTOMER)

    def use(self, state: State[Visit], tool: Tool, arguments: Mapping[str, Any]) -> tuple[State[Visit], str]:
        session: Session = state.data.world
        if tool.name in WRITES:
            store = WRITES[tool.name](session.store, arguments)
            result = store.get(*subject(tool.name, arguments))
            session = session._replace(
                store=store,
                consent="none" if session.consent == "none" else "used",
                unidentified=session.unidentified or result["user_id"] not in session.identified,
                unconfirmed=session.unconfirmed or session.consent == "none",
            )
        else:
            result = READS[tool.name](session.store, arguments)
            if tool.name.startswith("find_user"):
                told = " ".join(state.heard(self.leader, "customer")).casefold()
                given = (arguments[name].casefold() for name in tool.parameters["required"])
                if result not in session.opened or all(value in told for value in given):
                    session = session._replace(identified=session.identified | {result})
            elif tool.name == "get_user_details":
                session = session._replace(opened=session.opened | {arguments["user_id"]})
            elif tool.name == "get_order_details":
                session = session._replace(looked_up=session.looked_up | {arguments["order_id"]})
            elif tool.name == rewards.TRANSFER:
                session = session._replace(transferred=True)
        if isinstance(result, str):
            return with_world(state, session), result
        terse = self._terse(state)
        text = f"{result['status']} {result['payment_history'][0]['amount']}" if terse else json.dumps(result)
        return with_world(state, session), text

    def conclude(self, state: State[Visit], answer: str) -> State[Visit]:
        return self._settle(self._say(state, answer), None)

    def cut_short(self, state: State[Visit], reason: str) -> State[Visit]:
        return self._settle(state, reason)

    def script(self, name: str, state: State[Visit], rng: Random) -> str:
        return players.move(name, state, self.level, self.toolbox(state, state.role), rng)

    def blind_wins(self, tasks: Sequence[Visit]) -> float:
        return 0  # every task needs a customer to be identified, or an order to be looked up

    def key(self, state: State[Visit]) -> Hashable:
        """The store and the session. Of what the staff have said, only what it told the customer counts."""
        session: Session = state.data.world
        speech = " ".join(session.said).casefold()
        told = rewards.check(state.task, session)["told"], *(fact.casefold() in speech for fact in state.task.facts)
        return (
            *desk_key(state, self.leader),
            json.dumps(sorted(session.store.changes.items()), sort_keys=True),
            *(tuple(sorted(ids)) for ids in (session.identified, session.opened, session.looked_up)),
            (session.consent, session.unidentified, session.unconfirmed, session.transferred),
            told,
            plain(session.said[-1]) if state.agent == CUSTOMER else None,
        )

    def _terse(self, state: State[Visit]) -> bool:
        return self.level == 0 and state.task.gold_calls is None

    def _say(self, state: State[Visit], text: str) -> State[Visit]:
        session = state.data.world
        session = session._replace(
            said=(*session.said, text), consent="given" if session.consent == "given" else "none"
        )
        return with_world(state, session).tell(CUSTOMER, text, sender="assistant")

    def _settle(self, state: State[Visit], cut_short: str | None) -> State[Visit]:
        checks = rewards.check(state.task, state.data.world)
        failed = [name for name, passed in checks.items() if not passed and name != "policy"]
        success = not failed and cut_short is None
        for agent in self.team:
            earned = {"success": success, "policy": checks["policy"], "format": agent not in state.data.sloppy}
            state = state.pay(agent, **{term: worth * earned[term] for term, worth in rewards.TERMS.items()})
        return state.end(success, cut_short or (f"failed: {', '.join(failed)}" if failed else "served"), checks=checks)
