"""How much the next step leans on each role's steps: Dr. MAMR's causal influence and attention-suppression KL."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np

from marl_agents import Episode
from marl_agents.local.policy import LocalPolicy
from marl_agents.local.suppression import suppression_kl
from marl_bench.cells import shown_interval
from marl_bench.stats import paired
from marl_trainers.algorithms.influence import step_influence
from marl_trainers.signals import Models


def step_suppression(episodes: Sequence[Episode], models: Mapping[str, LocalPolicy]) -> dict[str, float]:
    """By turn id: the KL of the next step that a model played, when it cannot attend to this step's own words."""
    found = {}
    for episode in episodes:
        for step, after in pairwise(turn for turn in episode.turns if turn.token_ids):
            blanked = [
                replace(episode, events=(*episode.events[:at], event._replace(text=""), *episode.events[at + 1 :]))
                for at, event in enumerate(episode.events)
                if event.turn == step.index and event.sender in (step.agent, step.role) and after.agent in event.to
            ]
            views = [variant.view(after) for variant in blanked]
            found[step.id] = suppression_kl(models[after.role], episode.view(after), views, after.token_ids)
    return found


def reliance_rows(episodes: Sequence[Episode], models: Mapping[str, LocalPolicy]) -> list[dict[str, Any]]:
    """A row a role. An episode counts once, however many steps the role took in it."""
    measures = {"influence": step_influence(episodes, Models(models, models)), "KL": step_suppression(episodes, models)}
    rows = []
    for role in models:
        by_episode = [[turn.id for turn in episode.turns if turn.role == role] for episode in episodes]
        row: dict[str, Any] = {"role": role, "steps": sum(id in measures["KL"] for ids in by_episode for id in ids)}
        for name, values in measures.items():
            known = [[values[id] for id in ids if np.isfinite(values.get(id, np.nan))] for ids in by_episode]
            mean = paired(map(fmean, filter(None, known)))
            row[name] = mean.mean if mean.n else None
            row[f"{name}, 95%"] = shown_interval(mean.low, mean.high)
        rows.append(row)
    return rows
