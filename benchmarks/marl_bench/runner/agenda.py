"""What a benchmark folder still lacks, as steps in order. Mistakes in any cell's settings come out here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from marl_agents.specs import check_roles
from marl_bench import cells
from marl_bench.runner import cell_runs, further_sets, shipped, sweeps
from marl_bench.runner.recipe import Job, Recipe
from marl_bench.runner.stored import Slot, with_inputs
from marl_bench.runner.training import for_trainer, make_config
from marl_envs import UsageError
from marl_trainers.algorithm import find_algorithm, setting_names


@dataclass(frozen=True)
class Step:
    """One piece of a worker's work, which is `function(folder, job)`."""

    kind: Literal["warm start", "cell", "scoring"]
    name: str
    function: Callable[[Path, Job], None]
    folder: Path
    job: Job
    after: str | None = None
    """The name of the step that must be done first."""


@dataclass
class Agenda:
    tuning: list[Step] = field(default_factory=list)
    """The trials of sweeps. Once they are done, the agenda must be made again."""
    steps: list[Step] = field(default_factory=list)
    undecided: list[Job] = field(default_factory=list)
    """The cells that wait for those trials."""
    finished: list[Job] = field(default_factory=list)
    spared: list[Job] = field(default_factory=list)
    """The baseline's cells for which shipped ones stand in. Those that have a step too must yet prove comparable."""
    offers: list[shipped.Offer] = field(default_factory=list)
    """One for each of the baseline's cells. They are to be taken once the steps are done."""
    notes: list[str] = field(default_factory=list)


def make_agenda(
    recipe: Recipe, folder: Path, only: Sequence[str] = (), more_sets: dict[str, str] | None = None, redo: bool = False
) -> Agenda:
    """Compare a recipe with what a benchmark folder holds. Nothing is written.

    Args:
        recipe: The recipe, with the flags that change it.
        folder: The benchmark folder, which need not exist.
        only: Patterns that choose some of the recipe's cells.
        more_sets: By name, further evaluation sets on which the cells are to be scored.
        redo: Replace what ran with other settings or inputs, in place of refusing.

    Returns:
        The steps that are left, and notes for the user.
    """
    jobs = list(recipe.jobs(only))
    if not jobs:
        raise UsageError("no cell matches --only; a pattern is ENVIRONMENT, ENVIRONMENT/METHOD or */METHOD")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    agenda, more_sets, tuning = Agenda(), more_sets or {}, folder / "tuning"
    source = None if more_sets else recipe.shipped
    if recipe.shipped and more_sets:
        agenda.notes.append("the shipped cells are not used, since they have no weights to score on another set")
    methods: dict[tuple[str, str], Job] = {}
    for key, job in {(job.environment, job.method): job for job in jobs}.items():
        objection = _objection(job, more_sets)
        if objection:
            agenda.notes.append(f"skipping {job.method} on {job.environment}: {objection}")
            continue
        job = with_inputs(job)
        if source and job.method == recipe.baseline and not sweeps.has_begun(job, recipe.tuning_seeds, tuning):
            job = shipped.with_shipped_tuning(source, job)
        methods[key] = _tuned_if_possible(job, recipe.tuning_seeds, tuning, redo, agenda)
    if not methods and not cells.read_cells(folder):
        raise UsageError("; ".join(["no method applies to its environment", *agenda.notes]))
    settled = [
        replace(methods[job.environment, job.method], seed=job.seed)
        for job in jobs
        if (job.environment, job.method) in methods
    ]
    for job in settled:
        if job.grid:
            agenda.undecided.append(job)
            continue
        if job.method == recipe.baseline:
            agenda.offers.append(shipped.offer(source, folder, job))
            if _spare(agenda, agenda.offers[-1], redo):
                continue
        if not _add_steps(agenda.steps, job, folder, more_sets, redo):
            agenda.finished.append(job)
    if source:
        agenda.notes += shipped.obstacles(agenda.offers)
    agenda.notes += _cautions(agenda, folder)
    for environment in sweeps.unequal_grids(job for job in jobs if (job.environment, job.method) in methods):
        agenda.notes.append(f"on {environment}, some methods get more tuning than others; give all the same grid")
    return agenda


def _objection(job: Job, more_sets: dict[str, str]) -> str | None:
    """Check a method's settings at every point of its grid, and say why it does not apply, if it does not."""
    try:
        for point in job.grid or [{}]:
            wanted = for_trainer(job.request["env"], job.with_settings(point).request)
            algorithm = find_algorithm(wanted.algorithm_spec, wanted.asked["algorithm_kwargs"])
            env, config = wanted.env, make_config(wanted.asked, setting_names(wanted.algorithm_spec))
            check_roles(env, job.request.get("policy", {}) | config.roles)
        if config.eval_episodes == 0:
            raise UsageError("a benchmark needs eval_episodes above 0")
        if more_sets and config.eval_split == "validation":
            raise UsageError("a validation run leaves test sets untouched; leave out --eval-data")
        for source in (*more_sets.values(), *job.request.get("eval_data", {}).values()):
            env.sibling(data=source, split="test")
        return algorithm.objection(env)
    except UsageError as error:
        raise UsageError(f"{job.environment}/{job.method}: {error}") from None


def _tuned_if_possible(job: Job, seeds: int, folder: Path, redo: bool, agenda: Agenda) -> Job:
    """Put the missing trials of a method's sweep on the agenda. If none is missing, the sweep chooses."""
    missing = [trial for trial in sweeps.trials(job, seeds) if _add_steps(agenda.tuning, trial, folder, {}, redo)]
    return sweeps.tuned(job, seeds, folder) if job.grid and not missing else job


def _spare(agenda: Agenda, offered: shipped.Offer, redo: bool) -> bool:
    """Plan to use a shipped cell for the baseline's job, if it may be comparable. Say whether that is the plan."""
    folder, job = offered.folder, offered.job
    if offered.obstacle() or Slot(folder, job).request() is not None:
        return False
    agenda.spared.append(job)
    if start := _add_start(agenda.steps, job, folder):
        function = partial(shipped.run_unless_comparable, offered=offered, redo=redo)
        agenda.steps.append(Step("cell", f"{job} (shipped if comparable)", function, folder, job, start))
    return True


def _add_steps(steps: list[Step], job: Job, folder: Path, more_sets: dict[str, str], redo: bool) -> bool:
    """Add to `steps` what a job still needs, and say whether it needs anything."""
    slot, before = Slot(folder, job), len(steps)
    cell = slot.finished(redo)
    if cell is None or cell.sweep != job.sweep:
        start = None if cell or slot.has_begun(redo) else _add_start(steps, job, folder)
        steps.append(Step("cell", str(job), partial(cell_runs.run_job, redo=redo), folder, job, start))
    sets = further_sets.lacking(cell, job, more_sets, redo) if cell else more_sets
    if sets:
        after = str(job) if len(steps) > before else None
        name = f"{job} on {', '.join(sets)}"
        steps.append(Step("scoring", name, partial(further_sets.score, sets=sets), folder, job, after))
    return len(steps) > before


def _add_start(steps: list[Step], job: Job, folder: Path) -> str | None:
    """The name of the step that makes the job's warm start, or `None` if that is ready."""
    start = cell_runs.start_folder(folder, job)
    if cell_runs.is_ready(start):
        return None
    name = f"{job.environment}/start-{start.parent.name.rpartition('-')[2]}/{job.seed}"
    if all(step.name != name for step in steps):
        steps.append(Step("warm start", name, cell_runs.run_start, folder, job))
    return name


def _cautions(agenda: Agenda, folder: Path) -> Iterator[str]:
    if any(step.job.tokens is None for step in (*agenda.tuning, *agenda.steps)):
        yield "without max_generated_tokens, methods get equal steps, and a branching sampler more tokens"
    starting = [step.job for step in agenda.steps if step.kind == "warm start"]
    lost = dict.fromkeys(f"{job.environment} seed {job.seed}" for job in starting if _start_is_lost(job, folder))
    if lost:
        yield (
            f"{folder} has finished cells of {', '.join(lost)}, but not their warm starts. These are trained again, "
            "and differ on another processor or thread count"
        )
    outdated = dict.fromkeys(job.environment for job in agenda.finished if Slot(folder, job).may_be_outdated())
    if outdated:
        yield (
            f"cells of {', '.join(outdated)} ran under an earlier revision of the game or of the data's splits. "
            "The report keeps them apart from new cells, and --redo replaces them"
        )


def _start_is_lost(job: Job, folder: Path) -> bool:
    """Whether a finished cell began from the start that is missing, as in a folder restored from its cells."""
    for cell in cells.read_matching(folder, job.environment, "*", job.seed):
        with suppress(UsageError):  # a file that the cell names may be gone
            sibling = replace(job, request=cell.request)
            if cell_runs.start_folder(folder, sibling) == cell_runs.start_folder(folder, job):
                return True
    return False
