"""A probe game played out once through the real environment, as a graph of situations. It gives exact scores."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

import marl_envs
from marl_agents import Episode, Turn, rollout
from marl_agents.episodes import Branch
from marl_agents.policy import FunctionPolicy
from marl_agents.rollouts import started
from marl_bench.probes.games import GAMES
from marl_bench.probes.rules import Outcome, Probe, message, situation
from marl_envs import GameEnv, Result
from marl_envs.core.state import Event, role_of

Chances = Sequence[Sequence[float]]
"""A policy: for each row, the chance of each of its moves."""
_TASKS = 256


@dataclass(frozen=True, slots=True)
class Row:
    """One message to one agent, for which the table has one logit per move."""

    agent: str
    message: str
    moves: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Edge:
    """One outcome of one move, as the environment recorded it."""

    chance: float
    turn: Turn
    events: tuple[Event, ...]
    paid: tuple[float, ...]
    """To each of the game's agents."""
    luck: str
    """A seed with which the environment draws this outcome."""
    node: "Node | None"
    ending: Result | None


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One situation on one turn."""

    number: int
    """Its place in `Chart.nodes`."""
    turn: int
    role: str
    row: int
    edges: list[list[Edge]] = field(repr=False)
    """By move."""


class Chart:
    """Every situation of one game at one size, and every step between them."""

    def __init__(self, game: type[Probe], size: int) -> None:
        self.env = marl_envs.make(game, size=size)
        self.game: Probe = self.env.game  # type: ignore[assignment]
        self.trained = tuple(role for role in self.env.roles if role not in self.game.supporting)
        tasks = started(self.env, range(_TASKS))
        self.tasks = {kind: [task for task in tasks if task.game_state.task.kind == kind] for kind in self.game.kinds}
        self.rows: list[Row] = []
        self.nodes: list[Node] = []
        """Each comes after all that can follow it."""
        self.by_key: dict[str, Node] = {}
        self.rows_at: dict[tuple[str, int], set[int]] = defaultdict(set)
        """By agent and turn, the rows that it can be in."""
        self._roots = {kind: self._explore(Branch((), (tasks[0],))) for kind, tasks in self.tasks.items()}
        self.sample: Episode = rollout(tasks[:1], {}, moves=0)[0]
        """What all of the game's episodes have in common."""

        self.start_logits = np.full((len(self.rows), max(len(row.moves) for row in self.rows)), -np.inf)
        for logits, row in zip(self.start_logits, self.rows, strict=True):
            logits[: len(row.moves)] = 0.0
        self.start_logits[:, 0] = self.game.head_start
        self.learns = np.array([role_of(row.agent) in self.trained for row in self.rows])
        """(rows,): whether a trained role plays it. The others stay even, as a scripted partner plays."""
        self.episode_turns = self._expected(softmax(self.start_logits), self._by_move(self._trained_turns))
        """The trained turns of a mean episode of the starting policy."""
        self._worth, self._start_worth = self._scale()

    def score(self, chances: Chances) -> float:
        """A policy's expected return, where the start has 0 and the best 1. It is the mean over the team's agents."""
        return self._expected(chances, self._worth) - self._start_worth

    def gradient(self) -> np.ndarray:
        """(rows, moves): the gradient of the score at the starting policy, by central differences."""
        gradient, step = np.zeros(self.start_logits.shape), 1e-5
        for place in zip(*np.nonzero(np.isfinite(self.start_logits) & self.learns[:, None]), strict=True):
            nudge = np.zeros(gradient.shape)
            nudge[place] = step
            above, below = (self.score(softmax(self.start_logits + sign * nudge)) for sign in (1, -1))
            gradient[place] = (above - below) / (2 * step)
        return gradient

    def _scale(self) -> tuple[list[list[float]], float]:
        """What each move is worth at once on the score's scale, and what the starting policy expects of that."""
        best_logits = self.start_logits.copy()
        best_logits[self.learns, 1:] = -np.inf
        start, best, team = softmax(self.start_logits), softmax(best_logits), self.game.team
        factors = np.zeros(len(self.game.agents))
        for index in map(self.game.agents.index, team):
            paid = self._by_move(lambda edge, index=index: edge.paid[index])  # type: ignore[misc]
            factors[index] = 1 / (self._expected(best, paid) - self._expected(start, paid)) / len(team)
        worth = self._by_move(lambda edge: float(factors @ edge.paid))
        return worth, self._expected(start, worth)

    def _trained_turns(self, edge: Edge) -> float:
        return float(edge.turn.role in self.trained)

    def _by_move(self, amount: Callable[[Edge], float]) -> list[list[float]]:
        """For each node and move, the expected amount of its outcomes."""
        return [[sum(e.chance * amount(e) for e in edges) for edges in node.edges] for node in self.nodes]

    def _expected(self, chances: Chances, amounts: list[list[float]]) -> float:
        """The expected sum of the amounts over an episode, worked out backwards from the endings."""
        values: list[float] = []
        for node, at_once in zip(self.nodes, amounts, strict=True):
            value = 0.0
            for chance, amount, edges in zip(chances[node.row], at_once, node.edges, strict=False):  # rows are padded
                for edge in edges:
                    if edge.node is not None:
                        amount += edge.chance * values[edge.node.number]
                value += chance * amount
            values.append(value)
        return sum(share * values[self._roots[kind].number] for kind, share in self.game.kinds.items())

    def _explore(self, place: Branch) -> Node:
        env: GameEnv = place.forks[-1]
        if env.state_key not in self.by_key:
            now, turn = situation(env.game_state), env.game_state.turn
            row = Row(now.agent, message(now), now.moves)
            if row not in self.rows:
                self.rows.append(row)
            edges = [
                [self._edge(place, move, outcome) for outcome in self.game.outcomes(now, move, turn) if outcome.chance]
                for move in now.moves
            ]
            self.nodes.append(Node(len(self.nodes), turn, role_of(now.agent), self.rows.index(row), edges))
            self.by_key[env.state_key] = self.nodes[-1]
            self.rows_at[now.agent, turn].add(self.nodes[-1].row)
        return self.by_key[env.state_key]

    def _edge(self, place: Branch, move: str, outcome: Outcome) -> Edge:
        """Play the move with one luck after another, until it has this outcome."""
        for luck in map(str, itertools.count()):
            episode = self._record(place, move, luck)
            if episode.env.game_state.data == outcome:
                break
        turn = episode.turns[-1]
        return Edge(
            chance=outcome.chance,
            turn=turn,
            events=episode.events[len(place.forks[-1].game_state.events) :],
            paid=tuple(map(turn.paid, self.game.agents)),
            luck=luck,
            node=None if episode.result else self._explore(episode.branch(len(episode.turns))),
            ending=episode.result,
        )

    def _record(self, place: Branch, move: str, luck: str) -> Episode:
        lucky = Branch(place.turns, (*place.forks[:-1], place.forks[-1].with_luck(luck)))
        players = dict.fromkeys(self.env.roles, FunctionPolicy(lambda _: move))
        return rollout([lucky], players, moves=1, share_luck=True)[0]


def softmax(logits: np.ndarray) -> list[list[float]]:
    """The chances of each row's moves. They are lists, which Python reads faster than an array."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return (weights / weights.sum(axis=1, keepdims=True)).tolist()


@cache
def chart_of(game: str, size: int) -> Chart:
    """The chart of one of `GAMES`, made once per process."""
    return Chart(GAMES[game], size)
