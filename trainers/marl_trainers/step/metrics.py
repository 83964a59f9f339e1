"""What a step's episodes say about each role."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import isnan
from statistics import fmean

from marl_agents import Episode, Group
from marl_agents.rollouts import OVERFLOW
from marl_envs.core.state import role_of
from marl_trainers.credit import tied

logger = logging.getLogger("marl_trainers")
_MANY_CUT_OFF = 0.25


class Warnings:
    """Says once in a run why its steps teach little."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def check(self, step: int, metrics: Mapping[str, float], has_advantages: bool) -> None:
        """Look at the `metrics` of a `step`, and at whether any of its turns `has_advantages`."""
        if not has_advantages and metrics.get("tied_groups", 1) == 1:
            self._once(
                "ties",
                f"step {step} has nothing to learn from: in every group, all episodes earned the same. If they all "
                "fail, try a lower level or a longer warm start; if they all succeed, a higher level; "
                "or raise num_generations",
            )
        for name, share in metrics.items():
            if name.endswith("/cut_off") and share > _MANY_CUT_OFF:
                role = name.removesuffix("/cut_off")
                self._once(name, f"in step {step}, {share:.0%} of {role}'s moves were cut off by max_completion_length")

    def _once(self, kind: str, message: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            logger.warning("%s", message)


def rollout_metrics(
    episodes: Sequence[Episode], groups: Sequence[Group], measurements: Sequence[Episode] = ()
) -> dict[str, float]:
    """Means over the scored `episodes` and the `groups`. `measurements` count in `faults` and `generated_tokens`."""
    results = [episode.result for episode in episodes if episode.result is not None]
    values: dict[str, list[float]] = defaultdict(list)
    terms: dict[str, float] = defaultdict(float)
    for result in results:
        returns: dict[str, float] = defaultdict(float)
        for agent, paid in result.rewards.items():
            returns[role_of(agent)] += sum(paid.values())
            for term, value in paid.items():
                terms[f"{role_of(agent)}/reward/{term}"] += value
        for role, value in returns.items():
            values[f"{role}/return"].append(value)
    roles = dict.fromkeys(role_of(agent) for result in results[:1] for agent in result.rewards)
    for episode in episodes:
        if episode.result is not None and episode.competitive:  # one side or the other always succeeds
            for role in episode.sides:
                values[f"{role}/wins"].append(episode.win(role))
        elif episode.result is not None:
            values["success"].append(episode.result.success)
        for role in roles if episode.result is not None else ():
            values[f"{role}/turns"].append(sum(turn.role == role for turn in episode.turns))
    turns = {turn.id: turn for episode in episodes for turn in episode.turns}.values()
    for turn in turns:
        values[f"{turn.role}/parse_failures"].append(turn.parse_error is not None)
        values[f"{turn.role}/cut_off"].append(turn.finish_reason == "length")
        if turn.token_ids:
            values[f"{turn.role}/tokens"].append(len(turn.token_ids))
    for group in (group for group in groups if len(group.episodes) > 1):
        ties = {agent: tied(group.returns(agent)) for agent in group.agents}
        for agent, tie in ties.items():
            values[f"{role_of(agent)}/tied_groups"].append(tie)
        values["tied_groups"].append(all(ties[turn.agent] for turn in group.judged))
    everything = [*episodes, *measurements]
    generated = {turn.id: len(turn.token_ids) for episode in everything for turn in episode.turns}
    return {
        **{name: fmean(samples) for name, samples in values.items()},
        **{name: total / len(results) for name, total in terms.items()},
        "faults": sum(episode.fault is not None for episode in everything),
        "overflows": sum(result.reason == OVERFLOW for result in results),
        "generated_tokens": sum(generated.values()),
    }


def progress_note(metrics: Mapping[str, float]) -> str:
    """What a progress bar shows of a rollout's `metrics`."""
    shown = [name for name in metrics if name == "success" or name.endswith("/wins")]
    return ", ".join(f"{name} {metrics[name]:.2f}" for name in shown)


def signal_metrics(groups: Sequence[Group]) -> dict[str, float]:
    """Each signal's mean for each role, over the turns that it has a value for."""
    values: dict[str, list[float]] = defaultdict(list)
    for group in groups:
        for name, measured in group.signals.items():
            for turn, value in zip(group.turns, measured, strict=True):
                if not isnan(value):
                    values[f"{turn.role}/{name}"].append(value)
    return {name: fmean(samples) for name, samples in values.items()}
