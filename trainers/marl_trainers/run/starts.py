"""What a run starts from: its sets of tasks, and the key under which runs share a prepared start. No torch."""

import hashlib
import json
from dataclasses import replace

from marl_envs.data.holdout import Holdout, hold_out, without_trained
from marl_trainers.folder import RunFolder
from marl_trainers.settings.plan import part_of
from marl_trainers.settings.request import FROZEN, TRAIN, Request, merged, name_sets, storable, teams_of

_PRECISION = ("bf16", "fp16")


def trained_before(request: Request) -> list[str]:
    """The fingerprints of the tasks that the models of a `request` met in the runs that they come from."""
    runs = {team.folder.parent for team in teams_of(request.model)}
    return sorted({fingerprint for run in runs for fingerprint in RunFolder(run).trained_tasks()})


def tasks_of(request: Request) -> Holdout:
    """The sets of tasks for a `request`. No test task is one that its models have been or will be trained on."""
    holdout = hold_out(request.env, name_sets(request.eval_data), request.split_rule)
    if holdout.digest is None or request.split_rule == 1:  # a run stored in format 1 keeps the sets that it had
        return holdout
    trained = trained_before(request)
    return replace(holdout, tests={name: without_trained(env, trained) for name, env in holdout.tests.items()})


def start_key(request: Request, holdout: Holdout | None = None) -> str:
    """Eight hex digits. Requests with the same key and seed have the same weights and scores before RL.

    Args:
        request: What a run is asked.
        holdout: Its tasks, if they have been read already.
    """
    asked = {name: value for name, value in request.asked.items() if value is not None and name != "seed"}
    settings = merged(request.defaults, asked) | request.describe()
    settings["data_digest"] = (holdout or tasks_of(request)).digest
    if not settings["memory"] and not request.env.game.competitive:  # or only trained roles have memories and scores
        settings["policies"] = {role: TRAIN if spec == FROZEN else spec for role, spec in settings["policies"].items()}
    settings["roles"] = {
        f"{role}.{name}": value
        for role, chosen in settings.get("roles", {}).items()
        for name, value in chosen.items()
        if name != "learning_rate"
    }
    kept = {name: settings[name] for name in settings if part_of(name) in ("start", "scoring") or name in _PRECISION}
    return hashlib.sha256(json.dumps(storable(kept), sort_keys=True).encode()).hexdigest()[:8]
