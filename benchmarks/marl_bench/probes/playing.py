"""Playing a table on a chart. It gives the episodes that `rollout` would, but by looking each step up.

A profile plays millions of turns, and `rollout` would fork and step an environment for each.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from operator import add
from random import Random
from typing import Any, TypeVar

from marl_agents import Episode, Policy, Request, Turn
from marl_agents.episodes import Branch
from marl_agents.policy import as_policy
from marl_bench.probes.chart import Chances, Chart, Edge, Node
from marl_envs import GameEnv, Result
from marl_envs.core.state import Event
from marl_envs.errors import unknown
from marl_trainers.play import Play

T = TypeVar("T")
Luck = dict[tuple[str, int], float]
"""The random numbers of an episode, by who draws them and on which turn. Each is drawn when it is first needed."""


class BudgetSpent(Exception):
    """Ends a run in the middle of a step, whatever its sampler is waiting for."""


class Place:
    """Stands in for the environment at one moment of an episode, and builds the real one if a sampler looks at it."""

    __slots__ = ("_before", "_edge", "_env", "draws", "events", "node", "paid", "result")

    def __init__(
        self,
        node: Node | None,
        events: tuple[Event, ...],
        paid: tuple[float, ...],
        draws: Luck,
        result: Result | None,
        before: "Place | GameEnv",
        edge: Edge | None = None,
    ) -> None:
        self.node, self.events, self.paid, self.draws, self.result = node, events, paid, draws, result
        self._before, self._edge = before, edge
        self._env: GameEnv | None = None

    @property
    def unwrapped(self) -> GameEnv:
        if self._env is None:
            env = self._before.unwrapped
            if self._edge is not None:
                env = env.with_luck(self._edge.luck)
                env.step(self._edge.turn.text)
            self._env = env
        return self._env

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as when it is being copied
            raise AttributeError(name)
        return getattr(self.unwrapped, name)


class TablePlay(Play):
    """The `play` of one run. `chances` is the current policy, and `turns` what the trained roles have spent."""

    def __init__(self, chart: Chart, chances: Chances, rng: Random, budget: float) -> None:
        super().__init__({}, chart.trained, iter(()), self._draw_tasks)
        self.chances, self.turns, self.version = chances, 0, 0
        self._chart, self._rng, self._budget = chart, rng, budget
        self._episodes_begun = self._tasks_drawn = 0

    def _draw_tasks(self, count: int) -> list[GameEnv]:
        """Evenly spaced draws give a few tasks the mix of kinds that a real step's many tasks have."""
        kinds, shares = zip(*self._chart.game.kinds.items(), strict=True)
        offset, tasks = self._rng.random(), []
        for number in range(count):
            self._tasks_drawn += 1
            of_kind = self._chart.tasks[kinds[_pick(shares, (number + offset) / count)]]
            tasks.append(of_kind[self._tasks_drawn % len(of_kind)].fork(share_luck=True))
        return tasks

    def _rollout(
        self,
        starts: Sequence[GameEnv | Branch],
        moves: int | None,
        stand_ins: Mapping[str, Any],
        share_luck: bool | Collection[str],
    ) -> list[Episode]:
        roles = self._chart.env.roles
        for role in stand_ins:
            if role not in roles:
                raise unknown("role", role, roles)
        players = {role: as_policy(player) for role, player in stand_ins.items()}
        trained = set(self.trained) - set(players)
        sharing = set(roles) - trained if share_luck is True else set(share_luck or ())
        # Environments that have the same luck of their own also get the same here.
        lucks: dict[str, Luck] = defaultdict(self._new_luck)
        entered: dict[int, Place] = {}
        episodes = []
        for start in starts:
            turns = list(start.turns) if isinstance(start, Branch) else []
            places: list[Any] = list(start.forks) if isinstance(start, Branch) else [start]
            last = places[-1]
            if not isinstance(last, Place):
                if id(last) not in entered:
                    entered[id(last)] = self._enter(last.unwrapped, lucks)
                last = entered[id(last)]
            draws = last.draws if share_luck else self._new_luck()
            places[-1] = Place(last.node, last.events, last.paid, draws, last.result, last)
            episodes.append(self._play_on(turns, places, moves, players, trained, sharing))
        return episodes

    def _new_luck(self) -> Luck:
        return defaultdict(self._rng.random)

    def _enter(self, env: GameEnv, lucks: Mapping[str, Luck]) -> Place:
        state, agents = env.game_state, self._chart.game.agents
        paid = tuple(sum(payment.value for payment in state.payments if payment.agent == agent) for agent in agents)
        node = None if state.outcome else self._chart.by_key[env.state_key]
        return Place(node, tuple(state.events), paid, lucks[env.luck], env.result, env)

    def _play_on(
        self,
        turns: list[Turn],
        places: list[Any],
        moves: int | None,
        players: Mapping[str, Policy],
        trained: Collection[str],
        sharing: Collection[str],
    ) -> Episode:
        self._episodes_begun += 1
        place: Place = places[-1]
        stop = None if moves is None else len(turns) + moves
        while place.node is not None and len(turns) != stop:
            node, draws = place.node, place.draws
            draw = draws["player", node.turn] if node.role in sharing else self._rng.random()
            chances = self.chances[node.row]
            if node.role in players:
                move = self._stand_in_move(players[node.role], place, draw)
            else:
                move = _pick(chances, draw)
            edges = node.edges[move]
            edge = edges[0] if len(edges) == 1 else edges[_pick([e.chance for e in edges], draws["game", node.turn])]
            details: dict[str, Any] = {
                "id": f"{self._episodes_begun}/{node.turn}",
                "parent": turns[-1].id if turns else None,
            }
            if node.role in trained:
                self.turns += 1
                rest = edge.turn.text.count(" ")  # a word is a token; the first settles the move, and the rest follow
                details["token_ids"] = (move,) * (1 + rest)
                details["logprobs"] = (math.log(chances[move]),) + (0.0,) * rest
                details["trained"], details["policy_version"] = True, self.version
            turns.append(_changed(edge.turn, **details))
            paid = tuple(map(add, place.paid, edge.paid)) if edge.turn.rewards else place.paid
            result = edge.ending and self._result(edge.ending, paid)
            place = Place(edge.node, place.events + edge.events, paid, draws, result, place, edge)
            places.append(place)
        if self.turns > self._budget:
            raise BudgetSpent
        task = places[0].unwrapped.game_state.task
        return _changed(
            self._chart.sample,
            task_id=task.id,
            task_kind=task.kind,
            turns=tuple(turns),
            result=place.result,
            events=place.events,
            forks=tuple(places),
        )

    def _result(self, ending: Result, paid: tuple[float, ...]) -> Result:
        rewards = {agent: {"prize": total} for agent, total in zip(self._chart.game.agents, paid, strict=True)}
        return _changed(ending, rewards=rewards)

    def _stand_in_move(self, player: Policy, place: Place, draw: float) -> int:
        assert place.node is not None
        (reply,) = player.act([Request(place.unwrapped.fork(share_luck=True), Random(draw))])
        legal = self._chart.rows[place.node.row].moves
        return legal.index(reply.text) if reply.text in legal else len(legal) - 1  # as `Probe.apply` reads it


def _pick(chances: Sequence[float], draw: float) -> int:
    """The index that a random number from 0 to 1 falls on."""
    for index, chance in enumerate(chances):
        draw -= chance
        if draw < 0:
            return index
    return chances.index(max(chances))  # rounding left the sum under 1


def _changed(original: T, **changes: Any) -> T:
    """`dataclasses.replace`, without the checks that take most of its time."""
    copy = object.__new__(type(original))
    object.__setattr__(copy, "__dict__", vars(original) | changes)
    return copy
