"""The table that stands in for a language model: its policy, its optimiser, and what it tells a signal."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike

from marl_agents import Turn
from marl_bench.probes.chart import Chart, softmax
from marl_envs.core.state import role_of
from marl_envs.core.views import Messages
from marl_trainers.signals import Models
from marl_trainers.step.examples import Example

_BETAS = 0.9, 0.999
_EMBEDDING_WIDTH = 64
_VALUE_RATE = 0.5


class Table:
    """One logit for each move of each row, trained by Adam."""

    def __init__(self, chart: Chart) -> None:
        self.chart, self.logits = chart, chart.start_logits.copy()
        self.chances = softmax(self.logits)
        self._mean, self._square = np.zeros(self.logits.shape), np.zeros(self.logits.shape)
        self._steps = np.zeros((len(chart.rows), 1))
        self._roles = [role_of(row.agent) for row in chart.rows]

    def gradient(self, examples: Sequence[Example]) -> np.ndarray:
        """(rows, moves): the gradient of the sum of weight x advantage x mean token log-probability."""
        pushes = np.zeros(self.logits.shape)
        rows = [self.chart.by_key[example.turn.state_key].row for example in examples]
        moves = [example.turn.token_ids[0] for example in examples]
        amounts = [example.weight * example.advantage / len(example.turn.token_ids) for example in examples]
        np.add.at(pushes, (rows, moves), amounts)
        return pushes - pushes.sum(axis=1, keepdims=True) * self.chances

    def update(self, examples: Sequence[Example], rate: float) -> None:
        """One step uphill. As in the trainer, a role with nothing to learn takes none, or momentum would move it."""
        if not examples:
            return
        roles = set(map(role_of, {example.turn.agent for example in examples}))
        rows = [index for index, role in enumerate(self._roles) if role in roles]
        gradient, (first, second) = self.gradient(examples)[rows], _BETAS
        self._steps[rows] += 1
        self._mean[rows] = first * self._mean[rows] + (1 - first) * gradient
        self._square[rows] = second * self._square[rows] + (1 - second) * gradient**2
        mean = self._mean[rows] / (1 - first ** self._steps[rows])
        square = self._square[rows] / (1 - second ** self._steps[rows])
        self.logits[rows] += rate * mean / (np.sqrt(square) + 1e-8)
        self.chances = softmax(self.logits)


class ValueTable:
    """A value head with one number for each agent's situation, whatever view it is shown."""

    def __init__(self) -> None:
        self._values: dict[str, float] = defaultdict(float)

    def predict(self, turns: Sequence[Turn], views: Sequence[Messages]) -> np.ndarray:
        return np.array([self._values[turn.state_key] for turn in turns])

    def fit(self, turns: Sequence[Turn], views: Sequence[Messages], targets: ArrayLike) -> float:
        errors = np.asarray(targets, dtype=float) - self.predict(turns, views)
        by_situation = defaultdict(list)
        for turn, error in zip(turns, errors.tolist(), strict=True):
            by_situation[turn.state_key].append(error)
        for key, own in by_situation.items():
            self._values[key] += _VALUE_RATE * fmean(own)
        return float(np.mean(errors**2))


class TableModels(Models):
    """Answers a signal as far as a table can. `asked` names the calls that it has answered."""

    def __init__(self, table: Table) -> None:
        super().__init__({}, {}, lambda *_: ValueTable())
        self._table = table
        self.asked: set[str] = set()

    def logprobs(self, turns: Sequence[Turn], views: Sequence[Messages]) -> np.ndarray:
        """A table reads only the last message. Without it, a move has its mean chance over all that turn's messages."""
        self.asked.add("logprobs")
        found = [
            self._chance(turn, view) if turn.token_ids else np.nan for turn, view in zip(turns, views, strict=True)
        ]
        return np.log(found) / [max(1, len(turn.token_ids)) for turn in turns]

    def embed(self, role: str, texts: Sequence[str]) -> np.ndarray:
        """Equal texts get the same vector, and others nearly always one at a right angle to it."""
        self.asked.add("embed")
        return np.eye(_EMBEDDING_WIDTH)[[zlib.crc32(text.encode()) % _EMBEDDING_WIDTH for text in texts]]

    def _chance(self, turn: Turn, view: Messages) -> float:
        chart = self._table.chart
        possible = chart.rows_at[turn.agent, turn.index]
        told = [row for row in possible if view[-1]["content"].endswith(chart.rows[row].message)] or possible
        return fmean([self._table.chances[row][chart.rows[row].moves.index(turn.text)] for row in told])
