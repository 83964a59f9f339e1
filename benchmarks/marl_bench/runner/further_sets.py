"""Scoring a finished cell's stored weights on further evaluation sets."""

from pathlib import Path

from marl_agents import evaluate, load_policies
from marl_agents.redaction import without_secrets
from marl_agents.teams import find_team
from marl_bench import cells
from marl_bench.cells import Cell, Score
from marl_bench.runner.recipe import Job
from marl_bench.runner.stored import Slot, locked
from marl_bench.runner.training import make_env
from marl_envs import UsageError


def lacking(cell: Cell, job: Job, sets: dict[str, str], redo: bool) -> dict[str, str]:
    """Those of the `sets` that the cell has no score for. With `redo`, also those whose content has changed."""
    missing = {}
    for name, source in sets.items():
        if name in cell.final and cell.added_sets.get(name) != without_secrets(source):
            raise UsageError(f"the cells have another set named {name!r}; write --eval-data NAME={source}")
        digest = make_env(job.request["env"], job.request).sibling(data=source, split="test").tasks.digest
        changed = cell.added_digests.get(name, digest) != digest
        if changed and not redo:
            raise UsageError(f"{source} has changed since {job} was scored on it; score it again with --redo")
        if changed or name not in cell.final:
            missing[name] = source
    return missing


def score(folder: Path, job: Job, sets: dict[str, str]) -> None:
    """Add to the job's cell its scores on the `sets`, before and after RL."""
    slot = Slot(folder, job)
    with locked(slot.run.path):
        cell = cells.load(Cell, slot.file)
        if find_team(str(slot.run.final)) is None:
            raise UsageError(f"{slot.run.path} no longer holds the cell's weights")
        settings, train = slot.run.read_config()["args"], make_env(job.request["env"], job.request)
        others = {role: spec for role, spec in job.request.get("policy", {}).items() if spec not in ("train", "frozen")}
        roles = {
            role: settings["server_kwargs"] | settings["roles"].get(role, {}) | {"temperature": 0} for role in others
        }
        seen = {task.content for task in train.tasks} if train.options["data"] is not None else set()
        for name, source in lacking(cell, job, sets, redo=True).items():
            env = train.sibling(data=source, split="test")
            overlap = sum(task.content in seen for task in env.tasks)
            if overlap:
                raise UsageError(f"{overlap} tasks of {name} are in the training data, so it is not held out")
            for weights, scores in ((slot.run.start, cell.start), (slot.run.final, cell.final)):
                policies = load_policies(env, None, dict.fromkeys(env.roles, str(weights)) | others, roles=roles)
                summary = evaluate(env, policies, min(settings["eval_episodes"], len(env.tasks))).summary()
                if summary["faults"]:
                    raise UsageError(
                        f"a server failed in {summary['faults']} episodes of {name}; run the command again"
                    )
                scores[name] = Score(
                    **{key: summary[key] for key in ("success", "ci95", "episodes", "turns", "faults")}
                )
            cell.added_sets[name], cell.added_digests[name] = source, env.tasks.digest
            cells.save(cell, slot.file)
