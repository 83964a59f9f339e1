"""The audit of a recipe: each of its environments, as its baseline plays it, goes through the checks of fitness."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from marl_agents import load_policies
from marl_agents.progress import progress
from marl_bench import cells
from marl_bench.audits import fitness
from marl_bench.audits.fitness import Check
from marl_bench.cells import Audit, Cell
from marl_bench.runner.recipe import Job, Recipe
from marl_bench.runner.stored import with_inputs
from marl_bench.runner.training import for_trainer
from marl_envs import UsageError
from marl_envs.data.holdout import hold_out
from marl_trainers.folder import RunFolder
from marl_trainers.settings.request import TRAIN

CHECKS = "Checks"
"""The caption of the table that has every result."""
_TASKS = 300
_DETAILS = {
    "roles": "Success when a script replaces one of the expert's roles",
    "trained roles": "Success when a script replaces one of the trained team's roles",
    "room": "The baseline's gain and headroom",
}
_NOTES = [
    f"roles: an idle or relaying script in any trained role loses at least {100 * fitness.LEAST_LOSS:g} points.",
    f"room: the baseline has gained at least {100 * fitness.LEAST_GAIN:g} points and is still "
    f"{100 * fitness.LEAST_HEADROOM:g} under the expert, on {fitness.SEEDS - fitness.SPARE_SEEDS} of "
    f"{fitness.SEEDS} seeds.",
    "wording: the test split tells the agents pairs of words that training never shows.",
    f"imitation: the best RL method is better than both {' and '.join(fitness.IMITATORS)}.",
]


def audit_recipe(
    name: str,
    recipe: Recipe,
    stored: Sequence[Cell],
    folder: Path | None,
    *,
    validation: bool = False,
    show_progress: bool = False,
) -> Audit:
    """Check whether the tasks of a recipe can tell methods apart.

    Args:
        name: Of the recipe, for the title.
        recipe: Gives the environments and the baseline.
        stored: Finished cells. With none, only the checks on scripts run.
        folder: The benchmark folder that they ran in. If it holds the baseline's weights, a trained team plays too.
        validation: Measure success on the validation split, as also happens if the cells were scored there.
        show_progress: On standard error.

    Returns:
        An audit whose table `CHECKS` has a row for each environment and check.
    """
    jobs = [recipe.job(environment, recipe.baseline, recipe.first_seed) for environment in recipe.environments]
    editions = {
        job.environment: (job.request["revision"], job.request["data_digest"]) for job in map(with_inputs, jobs)
    }
    current = [
        cell
        for cell in stored
        if cell.final and editions.get(cell.environment) == (cell.revision, cell.request.get("data_digest"))
    ]
    validation = validation or (bool(current) and all("validation" in cell.final for cell in current))
    usable = [cell for cell in current if ("validation" in cell.final) == validation]
    tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
    with progress("checking" if show_progress else None, len(jobs)) as advance:
        for job in jobs:
            for kind, check in _checks(job, usable, folder, validation).items():
                place = {"environment": job.environment}
                tables[CHECKS].append(place | {"check": kind, "result": check.result, "finding": check.finding})
                for row in check.rows:
                    tables[_DETAILS[kind]].append(place | row)
            advance(1)
    notes = list(_NOTES)
    if len(usable) < len(stored):
        notes.append(
            f"{len(stored) - len(usable)} cells of other environments, revisions, data or splits are left out."
        )
    request = {"recipe": name, "split": "validation" if validation else "test"}
    return Audit(kind="recipe", title=f"The tasks of {name}", tables=dict(tables), notes=notes, request=request)


def _checks(job: Job, finished: Sequence[Cell], folder: Path | None, validation: bool) -> dict[str, Check]:
    wanted = for_trainer(job.request["env"], job.request)
    if "expert" not in wanted.env.game.players or wanted.env.game.competitive:
        raise UsageError(f"{job.environment}: the checks need a cooperative game with scripted players")
    holdout = hold_out(wanted.env, job.request.get("eval_data", {}))
    test_name, test = next(iter(holdout.tests.items()))
    scored_set, env = ("validation", holdout.validation) if validation else (test_name, test)
    if env is None:
        raise UsageError(f"{job.environment}: the data is too small to have a validation split")
    runs = [cell for cell in finished if (cell.environment, cell.method) == (job.environment, job.method)]
    if any(scored_set not in scores for cell in runs for scores in (cell.start, cell.final)):
        raise UsageError(f"{job.environment}: the cells were not scored on {scored_set}; were they run by this recipe?")
    tasks = runs[0].final[scored_set].episodes if runs else job.request["set"].get("eval_episodes") or _TASKS
    roles = [role for role, spec in wanted.specs.items() if spec == TRAIN]

    checks = {"roles": fitness.roles_are_needed(env, load_policies(env, "expert"), roles, tasks)}
    if folder and (weights := _first_weights(runs, folder)):
        trained = load_policies(env, "expert", dict.fromkeys(roles, str(weights)))
        checks["trained roles"] = fitness.roles_are_needed(env, trained, roles, tasks)
    checks["room"] = fitness.leaves_room(runs, scored_set, expert=checks["roles"].rows[0]["success"])
    checks["wording"] = fitness.has_new_wording(holdout.train, test, tasks)
    checks["imitation"] = fitness.beats_imitation(finished, job.environment)
    return checks


def _first_weights(runs: Sequence[Cell], folder: Path) -> Path | None:
    """The final weights of the lowest seed that still has them."""
    for cell in sorted(runs, key=lambda cell: cell.seed):
        final = RunFolder(cells.run_folder(folder, cell.environment, cell.method, cell.seed)).final
        if final.exists():
            return final
    return None
