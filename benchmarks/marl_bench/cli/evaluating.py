"""`marl eval`."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from marl_agents import Episode, evaluate, write_episodes
from marl_bench.cli import display
from marl_bench.cli.playing import Match
from marl_envs import UsageError

_GENERATED_EPISODES = 200


class _EpisodeFile:
    """Keeps each episode as it ends. If the file cannot be written, play goes on, since the score is worth more."""

    def __init__(self, path: Path) -> None:
        if path.exists():
            raise UsageError(f"{path} exists already")
        if not path.parent.is_dir():
            raise UsageError(f"{path.parent}: no such folder")
        self.path, self.kept = path, 0
        self.error: OSError | None = None

    def add(self, episode: Episode) -> None:
        if self.error is not None:
            return
        try:
            write_episodes(self.path, [episode])
            self.kept += 1
        except OSError as error:
            self.error = error

    def put_in_order(self, episodes: Sequence[Episode]) -> None:
        """Episodes end in any order. With no room for a second copy, they stay as they are."""
        ordered = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        try:
            write_episodes(ordered, episodes)
            ordered.replace(self.path)
            self.error = None
        except OSError:
            with suppress(OSError):
                ordered.unlink()


def run_evaluation(match: Match, episodes: int | None, seed: int, out: Path | None, as_json: bool) -> None:
    env = match.make_env()
    if not match.policies:
        raise UsageError("name who plays with --policy, such as --policy expert")
    file = _EpisodeFile(out) if out else None
    if episodes is None and env.options["data"] is None:
        episodes = _GENERATED_EPISODES
    policies = match.load_policies(env, {})
    keep = file.add if file else None
    try:
        evaluation = evaluate(env, policies, episodes, seed=seed, label="evaluating", on_episode=keep)
    except (KeyboardInterrupt, UsageError):
        if file and file.kept:
            display.note(f"{out} keeps the {file.kept} episodes that had ended")
        raise
    if file:
        file.put_in_order(evaluation.episodes)
    summary = {**evaluation.summary(), "skipped_records": len(env.tasks.skipped)}
    if as_json:
        print(json.dumps(summary))
    else:
        display.show_evaluation(summary)
    faults = [episode.fault for episode in evaluation.episodes if episode.fault]
    if faults and not summary["episodes"]:
        raise UsageError(f"no episode could be scored; the first fault: {faults[0]}")
    if faults:
        display.note(f"{len(faults)} episodes were not scored; the first fault: {faults[0]}")
    if file and file.error:
        raise UsageError(f"{out} holds only {file.kept} of {len(evaluation.episodes)} episodes: {file.error.strerror}")
