"""Playing a trained team again: with the options that it was trained with, and on tasks that it has not seen."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import marl_envs
from marl_agents.teams import Team
from marl_envs import DataError, GameEnv
from marl_envs.data.holdout import fingerprints, hold_out, without_trained
from marl_envs.data.splits import SPLITS
from marl_trainers.folder import RunFolder

logger = logging.getLogger("marl_envs")


def options_for(team: Team, data: Any) -> dict[str, Any]:
    """The options of `make` with which the `team` was trained, as far as they suit the `data` that it now plays."""
    options = {name: value for name, value in team.options.items() if name not in ("data", "split")}
    if "data" not in team.options or _same_source(team.options["data"], data):
        return options
    options.pop("columns", None)  # they name the fields of that one source
    if data is None:  # generated tasks bring their own corpus or store
        return {name: value for name, value in options.items() if not _describes_files(name, value)}
    return options


def _describes_files(name: str, value: Any) -> bool:
    is_path = isinstance(value, str) and (re.search(r"[/\\]|\.\w+$", value) or Path(value).is_dir())
    return bool(is_path) or name.endswith("_columns")


def _same_source(trained: str, data: Any) -> bool:
    """By name, since a run folder and its data may have moved, and a path may be relative."""
    return isinstance(data, str) and Path(trained).name == Path(data).name


def own_split(team: Team, options: Mapping[str, Any]) -> GameEnv | None:
    """The split that `options` name as the run of `team` made it, or `None` if the run had other data.

    A set with no splits is otherwise used whole, so that `train` and `validation` would hold the run's test tasks.
    """
    run, split = RunFolder(team.folder.parent), options["split"]
    if split not in SPLITS or options.get("data") is None or not run.is_run():
        return None
    config = run.read_config()
    named = config["eval_data"]  # the run's test sets, if they were not part of this data
    if (named and split == "test") or None in named.values() or not config.get("data_digest"):
        return None
    try:
        training = marl_envs.make(team.env_id, **{**options, "split": "train"})
        holdout = hold_out(training, named, config.get("split_rule", 1))
    except DataError:  # no run could train on this data, or a named set has gone
        return None
    if holdout.digest != config["data_digest"]:
        return None
    if split == "validation" and holdout.validation is None:
        raise DataError("the run's data is too small to have a validation split")
    return {**holdout.tests, "train": holdout.train, "validation": holdout.validation}[split]


def held_out(env: GameEnv, teams: Sequence[Team]) -> GameEnv:
    """The environment without the loaded tasks on which any of the `teams` trained."""
    if env.options["data"] is None:
        return env
    return without_trained(env, {task for team in teams for task in _trained_on(team, env)})


def _trained_on(team: Team, env: GameEnv) -> list[str]:
    run, data = RunFolder(team.folder.parent), env.options["data"]
    if run.trained.exists() or team.env_id != env.metadata["name"]:
        return run.trained_tasks()
    source = team.options.get("data")
    if source is None:
        return []
    # With no list, the training set is worked out again. Here the user has named the game, and perhaps the file.
    config = run.read_config() if run.is_run() else {}
    if not Path(source).expanduser().exists() and _same_source(source, data):
        source = data
    try:
        training = marl_envs.make(team.env_id, **team.options | {"data": source})
        return fingerprints(hold_out(training, config.get("eval_data", {}), config.get("split_rule", 1)).train.tasks)
    except DataError as error:
        logger.warning("cannot tell whether %s trained on these tasks (%s)", team.folder, error)
        return []
