"""Advancing a game's state: the bookkeeping around a move that is the same for every game."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from random import Random

from marl_envs.core.game import Game
from marl_envs.core.moves import MAX_MOVE_CHARS, parse_move
from marl_envs.core.state import Payment, State, role_of
from marl_envs.core.views import transcript
from marl_envs.data.tasks import Task

Judge = Callable[[Task, str], float]
Rewards = dict[str, dict[str, float]]


def tally(payments: Iterable[Payment], agents: Iterable[str] = ()) -> Rewards:
    """Sum payments by agent and term. The given agents are listed even when unpaid."""
    totals: Rewards = {agent: {} for agent in agents}
    for payment in payments:
        terms = totals.setdefault(payment.agent, {})
        terms[payment.term] = terms.get(payment.term, 0.0) + payment.value
    return totals


@dataclass(frozen=True)
class Referee:
    game: Game
    judge: Judge | None

    def begin(self, task: Task, luck: str = "") -> State:
        """The state in which the first move is made. `luck` seeds the game's chances."""
        return self._play_support(self.game.start(State(task, self.game.agents[0], luck=luck)))

    def advance(self, state: State, text: str, luck: str | None = None) -> State:
        """The state after the acting agent's `text`. A new `luck` replaces the state's own from this move on."""
        state = self._play_support(self._apply(state.next_turn(state.luck if luck is None else luck), text))
        if state.outcome is not None:
            return self._judged(state)
        return self.cut_short(state, "turn limit") if state.turn >= self.game.max_turns else state

    def cut_short(self, state: State, reason: str) -> State:
        """End an episode that ran out of turns or context, as a failure."""
        state = self.game.cut_short(state, reason)
        assert state.outcome is not None, "Game.cut_short must end the episode"
        return self._judged(replace(state, outcome=replace(state.outcome, success=False, truncated=True)))

    def transcript(self, state: State) -> str:
        return transcript(state.events, {*self.game.agents, *map(role_of, self.game.agents)})

    def _judged(self, state: State) -> State:
        if self.judge is not None:
            verdict = self.judge(state.task, self.transcript(state))
            for agent in self.game.team:
                state = state.pay(agent, judge=verdict)
        return state

    def _apply(self, state: State, text: str) -> State:
        # Lone surrogates would break every tokenizer and file downstream.
        text = text[: MAX_MOVE_CHARS + 1].encode(errors="replace").decode()
        move = parse_move(text)
        state = state.with_move(text)
        return self.game.apply(state.malformed(move.error) if move.error else state, move)

    def _play_support(self, state: State) -> State:
        """In solo mode the supporting roles answer within the solo agent's own turn."""
        while self.game.solo and state.outcome is None and state.role in self.game.supporting:
            state = self._apply(state, self.game.script("expert", state, Random(f"{state.task.id}/{state.turn}")))
        return state
