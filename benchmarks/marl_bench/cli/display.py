"""What the commands print. Markup is off, so that a model's or a user's text stays text."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

import marl_envs
from marl_agents import Episode
from marl_agents.redaction import without_secrets
from marl_envs.core.game import PLAYERS
from marl_envs.core.state import role_of
from marl_envs.core.views import printable, transcript
from marl_trainers.algorithm import BUILT_IN

_STAGES = {"base": "base", "warm_start": "after warm start", "final": "after RL"}


def show_text(content: Any, stderr: bool = False) -> None:
    console = Console(markup=False, highlight=False, emoji=False, stderr=stderr)
    if isinstance(content, str):
        console.print(printable(without_secrets(content)), soft_wrap=True)
    else:
        console.print(content, crop=False)  # so that a long path stays whole


def width() -> int:
    return Console().width


def _table(*columns: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    return table


def note(text: str) -> None:
    show_text(f"note: {' '.join(text.split())}", stderr=True)


def show_catalogue() -> None:
    table = _table("environment", "roles", "about")
    table.columns[0].no_wrap = True
    for id in marl_envs.list_envs():
        env = marl_envs.make(id)
        table.add_row(id, ", ".join(env.roles), (type(env.game).__doc__ or "").strip().partition("\n")[0])
    show_text(table)
    show_text(f"algorithms: {', '.join(BUILT_IN)}, file.py:name")
    show_text(
        f"policies: {', '.join(PLAYERS)}, human, a run folder, a model's id or folder, openai:MODEL@URL, file.py:name"
    )


def _success(summary: Mapping[str, Any] | None) -> str:
    if not summary or summary["success"] is None:
        return "-"
    low, high = summary["ci95"]
    return f"{summary['success']:.1%} ({low:.1%} to {high:.1%})"


def _wins(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A label and a rate for each side of a competitive game."""
    sides = summary.get("wins", {})
    return [(f"  {role} wins", _success({"success": wins["rate"], **wins})) for role, wins in sides.items()]


def _terms(rewards: Mapping[str, Mapping[str, float]]) -> str:
    return "\n".join(
        f"{agent}: " + (", ".join(f"{term} {value:.3g}" for term, value in terms.items()) or "no reward")
        for agent, terms in rewards.items()
    )


def show_evaluation(summary: Mapping[str, Any]) -> None:
    show_text(
        f"success (95% interval): {_success(summary)} in {summary['episodes']} episodes on {summary['tasks']} tasks"
    )
    show_text(
        ", ".join(f"{name.replace('_', ' ')} {summary[name]}" for name in ("faults", "overflows", "parse_failures"))
    )
    for label, rate in _wins(summary):
        show_text(f"{label}: {rate}")
    for kind, scores in summary["kinds"].items():
        show_text(f"  {kind}: {_success(scores)} in {scores['episodes']} episodes")
    if summary["episodes"]:
        show_text("endings: " + ", ".join(f"{reason} {count}" for reason, count in summary["reasons"].items()))
        show_text(_terms(summary["rewards"]))


def _ending(episode: Episode) -> str:
    if episode.result is None:
        return f"not scored: {episode.fault or 'stopped early'}"
    if episode.competitive:
        winners = [role for role in episode.sides if episode.win(role) == 1]
        return f"{'won by ' + ', '.join(winners) if winners else 'a draw'}: {episode.result.reason}"
    return f"{'success' if episode.result.success else 'failure'}: {episode.result.reason}"


def _dialogue(episode: Episode) -> str:
    speakers = {*episode.instructions, *map(role_of, episode.instructions)}
    return f"{transcript(episode.events, speakers)}\n{_ending(episode)}"


def show_ending(episode: Episode) -> None:
    answer = episode.env.game_state.task.answer
    show_text(f"\n{_dialogue(episode)}" + (f"\nthe gold answer: {answer}" if answer else ""))
    if episode.result is not None:
        show_text(_terms(episode.result.rewards))


def show_training(result: Mapping[str, Any], episodes: Iterable[Episode], folder: Path, curves: Path | None) -> None:
    # The first held-out task of the last stage scored, whether it was solved or not.
    sample, previous = None, None
    for episode in episodes:
        labels = episode.labels
        if labels["phase"] != previous and (labels["phase"] != "rl" or sample is None):
            sample = episode
        previous = labels["phase"]
    if sample is not None:
        show_text(f"\nA sample dialogue:\n{_dialogue(sample)}")
    for name in (result["final"] or {}).get("sets", ()):
        table = _table(name, "greedy (95% interval)", "sampled", "tasks")
        for stage, label in _STAGES.items():
            if result[stage] is not None and name in result[stage]["sets"] and (stage != "final" or result["steps"]):
                scores = result[stage]["sets"][name]
                table.add_row(label, _success(scores), _success(scores.get("sampled")), str(scores["tasks"]))
                for row in _wins(scores):
                    table.add_row(*row)
        show_text(table)
    show_text(f"Run folder: {folder}" + (f"\nCurves: {curves}" if curves else ""))
