"""Dr. MAMR's two signals. Both compare a sampled step's probability under its real history and under another."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from marl_agents import Episode, Group, Turn
from marl_trainers.signals import Models, Signal


def step_influence(episodes: Sequence[Episode], models: Models) -> dict[str, float]:
    """By turn id: log p(next step | history) - log p(next step | history without this step), a mean over tokens.

    The next step is the next that a model played. A last step has none, and a branching one the mean of several.
    """
    pairs = {
        (step.id, after.id): (episode, step, after)
        for episode in episodes
        for step, after in pairwise(turn for turn in episode.turns if turn.token_ids)
    }.values()
    following = [after for *_, after in pairs]
    full = [episode.view(after) for episode, _, after in pairs]
    masked = [episode.view(after, without=[step.index]) for episode, step, after in pairs]
    found = defaultdict(list)
    for (_, step, _), gain in zip(pairs, _difference(models, following, full, masked), strict=True):
        found[step.id].append(gain)
    return {id: float(np.mean(gains)) for id, gains in found.items()}


def _difference(models: Models, turns: list[Turn], views: list[Any], others: list[Any]) -> np.ndarray:
    first, second = np.split(models.logprobs(turns * 2, views + others), 2)
    # Equal views must give exactly 0: the sign of a rounding error would be paid as a reward.
    return np.where([a == b for a, b in zip(views, others, strict=True)], 0.0, first - second)


def pooled(values: np.ndarray, vectors: np.ndarray, threshold: float) -> np.ndarray:
    """Each value becomes the mean of those whose unit vectors have at least this cosine with its own."""
    near = (vectors @ vectors.T >= threshold - 1e-6) | np.eye(len(values), dtype=bool)
    return near @ values / near.sum(axis=1)


@cache
def _encoder(name: str) -> Any:
    from marl_agents.local.embedding import Encoder

    return Encoder(name)


class Influence(Signal):
    """A step's influence, averaged over the similar steps of the same task and role."""

    def __init__(self, threshold: float, embedder: str | None) -> None:
        self.threshold, self.embedder, self.embeds = threshold, embedder, embedder is None

    def measure(self, groups: Sequence[Group], models: Models) -> list[np.ndarray]:
        influence = step_influence([episode for group in groups for episode in group.episodes], models)
        measured = [np.array([influence.get(turn.id, np.nan) for turn in group.turns]) for group in groups]
        steps = [
            [(at, turn) for at, turn in enumerate(group.turns) if not np.isnan(values[at])]
            for group, values in zip(groups, measured, strict=True)
        ]
        for role in dict.fromkeys(turn.role for own in steps for _, turn in own):
            texts = sorted({turn.text for own in steps for _, turn in own if turn.role == role})
            vectors = _encoder(self.embedder).embed(texts) if self.embedder else models.embed(role, texts)
            row = {text: index for index, text in enumerate(texts)}
            for own, values in zip(steps, measured, strict=True):
                at = [place for place, turn in own if turn.role == role]
                rows = [row[turn.text] for _, turn in own if turn.role == role]
                values[at] = pooled(values[at], vectors[rows], self.threshold)
        return measured


def restart_reward(confidence_gain: float, right: bool) -> float:
    """A restart pays when it made a right answer more likely, or a wrong one less."""
    return float(np.sign(confidence_gain)) * (1 if right else -1)


class Restart(Signal):
    """On a step with a restart: -1, 0 or 1, by what dropping the earlier steps did to the agent's final step."""

    embeds = False

    def measure(self, groups: Sequence[Group], models: Models) -> list[np.ndarray]:
        cases, finals, masked, full = [], [], [], []
        for episode in (episode for group in groups for episode in group.episodes):
            for step in (episode.turns[event.turn] for event in episode.events if event.kind == "restart"):
                *earlier, final = (turn for turn in episode.turns if turn.agent == step.agent)
                # A restart in the final step came too late to change what that step saw.
                dropped = [turn.index for turn in earlier] if step is final else []
                cases.append((step.id, episode.result is not None and episode.result.success))
                finals.append(final)
                masked.append(episode.view(final, without=dropped))
                full.append(episode.view(final, undo_restarts=[step.index]))
        paid = defaultdict(list)
        for (id, right), gain in zip(cases, _difference(models, finals, masked, full), strict=True):
            paid[id].append(restart_reward(gain, right))
        return [np.array([np.mean(paid.get(turn.id, np.nan)) for turn in group.turns]) for group in groups]
