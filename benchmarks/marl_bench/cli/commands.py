"""Each command's flags. A command imports what it needs only when it runs, so that `marl --help` is quick."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from marl_bench.cli.checking import check
from marl_bench.cli.grade import grade
from marl_bench.cli.probing import probe

app = typer.Typer(
    help="Environments and trainers for teams of language-model agents.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Env = Annotated[str, Argument(metavar="ENV", help="An id from `marl list`, or file.py:name.")]
Data = Annotated[str | None, Option(help="A file, a folder or hf:ID[:CONFIG]. By default, tasks are generated.")]
Level = Annotated[int | None, Option(help="0 to 3. By default 1; 0 for nano; a trained run's own.")]
Solo = Annotated[bool, Option("--solo", help="One agent in place of the team.")]
Split = Annotated[str, Option(help="train, validation or test.")]
EnvArgs = Annotated[list[str] | None, Option("--env-arg", metavar="KEY=VALUE", help="For make: prompts.ROLE=TEXT.")]
Policies = Annotated[
    list[str] | None,
    Option(
        metavar="[ROLE=]SPEC",
        help="expert, noisy, idle, random, human, a run folder, a model, openai:MODEL@URL or file.py:name.",
    ),
]
SamplingSettings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Sampling, such as temperature=0.7 or roles.ROLE.max_completion_length=64."
    ),
]
TrainerSettings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A trainer or algorithm setting, such as weights=lora.")
]
RecipeName = Annotated[str, Argument(metavar="RECIPE", help="core, quick, or a YAML file.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder. By default, a new one under runs/.")]


@app.command("list")
def list_command() -> None:
    """Show the environments, algorithms and policies."""
    from marl_bench.cli.display import show_catalogue

    show_catalogue()


@app.command()
def demo(seed: int = 0, out: Out = None) -> None:
    """Train two tiny math agents from scratch, in a few minutes on a CPU."""
    from marl_bench.cli.training import run_training

    run_training("math_hier-v0", {"model": "nano", "level": 0, "seed": seed, "out": out})


@app.command()
def play(
    env: Env,
    role: Annotated[str | None, Option("--as", metavar="ROLE", help="By default, the first role.")] = None,
    policy: Policies = None,
    data: Data = None,
    split: Split = "train",
    level: Level = None,
    solo: Solo = False,
    seed: Annotated[int | None, Option(help="Picks the task. By default, a random one.")] = None,
    env_arg: EnvArgs = None,
    settings: SamplingSettings = None,
) -> None:
    """Play one role yourself. The scripted expert plays the others unless --policy says otherwise."""
    from marl_bench.cli.playing import Match, play_by_hand

    play_by_hand(Match(env, policy or [], data, split, level, solo, env_arg or [], settings or []), role, seed)


@app.command("eval")
def eval_command(
    env: Env,
    policy: Policies = None,
    data: Data = None,
    split: Split = "test",
    level: Level = None,
    solo: Solo = False,
    episodes: Annotated[int | None, Option(min=1, help="By default, every task of --data, or 200 generated.")] = None,
    seed: int = 0,
    env_arg: EnvArgs = None,
    settings: SamplingSettings = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the episodes to a new JSON Lines file.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Measure success, with a 95% interval. Models are greedy unless a temperature is set."""
    from marl_bench.cli.evaluating import run_evaluation
    from marl_bench.cli.playing import Match

    match = Match(env, policy or [], data, split, level, solo, env_arg or [], settings or [])
    run_evaluation(match, episodes, seed, out, as_json)


@app.command()
def train(
    env: Env,
    algo: Annotated[str | None, Option(help="A name from `marl list`, or file.py:name. By default, grpo.")] = None,
    model: Annotated[
        list[str] | None, Option(metavar="[ROLE=]MODEL", help="nano (the default), a Hugging Face id or a folder.")
    ] = None,
    data: Data = None,
    eval_data: Annotated[list[str] | None, Option(metavar="[NAME=]DATA", help="A held-out set. Repeats.")] = None,
    level: Level = None,
    solo: Solo = False,
    policy: Annotated[
        list[str] | None, Option(metavar="ROLE=SPEC", help="train, frozen, or any policy of `marl eval`.")
    ] = None,
    steps: Annotated[int | None, Option(min=0, help="RL steps. By default, chosen by the model's size.")] = None,
    seed: int | None = None,
    out: Out = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out, with its settings.")] = False,
    config: Annotated[Path | None, Option(metavar="FILE", help="YAML, JSON or TOML. Flags override it.")] = None,
    env_arg: EnvArgs = None,
    settings: TrainerSettings = None,
    ray_address: Annotated[str | None, Option(metavar="HOST:PORT", help="A Ray cluster for co-training.")] = None,
) -> None:
    """Warm-start a team on scripted play, train it by RL, and score it on held-out tasks."""
    from marl_bench.cli.flags import assignments, by_name, models
    from marl_bench.cli.training import run_training
    from marl_bench.runner.requests import named_sets, read_settings, train_flags, with_flags

    changes = with_flags(assignments(settings or []), {"ray_address": ray_address})
    flags = {
        "algo": algo, "model": models(model or []), "data": data, "level": level, "solo": solo or None, "steps": steps,
        "seed": seed, "out": out, "eval_data": named_sets(eval_data or []), "policy": by_name(policy or []),
        "env_arg": assignments(env_arg or []), "set": changes,
    }  # fmt: skip
    run_training(env, with_flags(train_flags(read_settings(config), config) if config else {}, flags), resume)


app.command()(probe)


@app.command()
def bench(
    recipe: RecipeName,
    algo: Annotated[
        list[str] | None, Option(help="A name from `marl list`, or file.py:name, to compare. Repeats.")
    ] = None,
    seeds: Annotated[int | None, Option(min=1, help="By default, the recipe's number.")] = None,
    first_seed: Annotated[
        int | None, Option("--seed", min=0, metavar="FIRST", help="The first of the seeds. By default, the recipe's.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the cells and their cost, and run nothing.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default runs/RECIPE. Finished cells are kept.")] = None,
    only: Annotated[
        list[str] | None, Option(metavar="ENV[/METHOD]", help="Run some cells. Takes * and repeats.")
    ] = None,
    validation: Annotated[bool, Option("--validation", help="Score on the validation split, for tuning.")] = False,
    eval_data: Annotated[
        list[str] | None, Option(metavar="[NAME=]DATA", help="Also score the cells on this set, with no retraining.")
    ] = None,
    redo: Annotated[
        bool, Option("--redo", help="Replace the cells whose settings, files or data have changed.")
    ] = False,
    shipped: Annotated[
        bool | None, Option(help="Use the recipe's published cells where comparable. By default, only with --algo.")
    ] = None,
    model: Annotated[str | None, Option(help="In place of the recipe's.")] = None,
    data: Annotated[str | None, Option(help="In place of the recipe's.")] = None,
    settings: TrainerSettings = None,
    jobs: Annotated[int | None, Option(min=1, help="Cells at once. By default, the recipe's `jobs`.")] = None,
    gpus_per_cell: Annotated[float, Option(min=0, help="With --jobs or Ray, the GPUs that a cell gets.")] = 0,
    ray_address: Annotated[str | None, Option(metavar="HOST:PORT", help="Run cells on Ray; `local` starts it.")] = None,
) -> None:
    """Compare algorithms over environments and seeds, at an equal budget and from the same warm starts."""
    from dataclasses import replace
    from functools import partial

    from marl_bench.cli.benchmarking import conclude, run_cells, show_agenda
    from marl_bench.cli.flags import assignments
    from marl_bench.cores import cores
    from marl_bench.runner.agenda import make_agenda
    from marl_bench.runner.pools import Workers
    from marl_bench.runner.recipe import read_recipe
    from marl_bench.runner.requests import named_sets, with_flags
    from marl_envs import UsageError

    chosen = read_recipe(recipe)
    if shipped and chosen.shipped is None:
        raise UsageError(f"no cells of {recipe} come with the package; leave out --shipped")
    if algo or shipped:
        chosen = chosen.with_algorithms(algo or [])
    if shipped is False or (shipped is None and (not algo or chosen.baseline in algo)):
        chosen = replace(chosen, shipped=None)
    first_seed = chosen.first_seed if first_seed is None else first_seed
    changes = with_flags(assignments(settings or []), {"eval_split": "validation" if validation else None})
    overrides = with_flags({}, {"model": model, "data": data, "set": changes})
    chosen = replace(chosen, seeds=seeds or chosen.seeds, first_seed=first_seed, overrides=overrides)
    folder = (out or Path("runs", Path(recipe).stem + "-validation" * validation)).resolve()
    survey = partial(make_agenda, chosen, folder, only or (), named_sets(eval_data or []), redo)
    if dry_run:
        show_agenda(survey(), folder)
    else:
        if jobs is None:  # the recipe's number is meant for its own model, on this machine's cores
            jobs = 1 if model or gpus_per_cell or ray_address else min(chosen.most_at_once, cores())
        failures = run_cells(chosen, survey, Workers(jobs, gpus_per_cell, ray_address))
        conclude(folder, chosen.baseline, failures)


audit = typer.Typer(
    help="Measure how right credit is, who is lazy, and whether a recipe's tasks tell methods apart.",
    rich_markup_mode=None,
)
app.add_typer(audit, name="audit")
AuditOut = Annotated[Path | None, Option(metavar="DIR", help="Store it in DIR/audits, where `marl report` looks.")]
AuditName = Annotated[str | None, Option(help="Of the stored audit. By default, its kind and environment.")]


@audit.command()
def credit(
    env: Env,
    policy: Policies = None,
    algo: Annotated[
        list[str] | None, Option(help="A name from `marl list`, or file.py:name. Repeats. By default, all built in.")
    ] = None,
    tasks: Annotated[int, Option(min=1)] = 16,
    forks: Annotated[int, Option(help="Playouts from before and after each turn.")] = 16,
    group_size: Annotated[int | None, Option(help="By default, each algorithm's own.")] = None,
    data: Data = None,
    split: Split = "train",
    level: Level = None,
    solo: Solo = False,
    seed: int = 0,
    env_arg: EnvArgs = None,
    settings: SamplingSettings = None,
    out: AuditOut = None,
    name: AuditName = None,
) -> None:
    """Score each algorithm's credit against the advantages that forking finds. By default, the noisy teacher plays."""
    from marl_bench.cli.auditing import destination, run_credit
    from marl_bench.cli.playing import Match

    match = Match(env, policy or [], data, split, level, solo, env_arg or [], settings or [])
    path = destination("credit", env, out, name)
    run_credit(match, algo or [], path, tasks=tasks, forks=forks, group_size=group_size, seed=seed)


@audit.command()
def lazy(
    env: Env,
    policy: Policies = None,
    cross: Annotated[list[str] | None, Option(metavar="SPEC", help="Another team, for cross-play. Repeats.")] = None,
    tasks: Annotated[int, Option(min=2)] = 200,
    data: Data = None,
    split: Split = "test",
    level: Level = None,
    solo: Solo = False,
    seed: int = 0,
    env_arg: EnvArgs = None,
    settings: SamplingSettings = None,
    out: AuditOut = None,
    name: AuditName = None,
) -> None:
    """For each role: the success lost when it idles, its causal influence, and its attention-suppression KL."""
    from marl_bench.cli.auditing import destination, run_lazy
    from marl_bench.cli.playing import Match

    match = Match(env, policy or [], data, split, level, solo, env_arg or [], settings or [])
    run_lazy(match, cross or [], destination("lazy", env, out, name), tasks=tasks, seed=seed)


@audit.command("recipe")
def recipe_command(
    recipe: RecipeName,
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="Its benchmark folder. By default, the shipped cells if any.")
    ] = None,
    validation: Annotated[bool, Option("--validation", help="Measure success on the validation split.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    out: AuditOut = None,
    name: AuditName = None,
) -> None:
    """Check that a recipe's tasks need their roles, leave RL room, test new wording and favour RL over imitation."""
    from marl_bench.cli.auditing import destination, run_recipe

    run_recipe(recipe, folder, validation, destination("recipe", Path(recipe).stem, out, name), as_json)


@app.command()
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR ...", help="Benchmark folders or run folders.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="By default, report.html in the first folder.")] = None,
    baseline: Annotated[str | None, Option(metavar="METHOD", help="By default, grpo.")] = None,
    margin: Annotated[
        float | None, Option(metavar="FRACTION", help="Differences within it are equivalent. By default, 0.05.")
    ] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print the verdicts as JSON. Only --out then writes files.")
    ] = False,
) -> None:
    """Write one HTML file with curves, verdicts, audits and episodes, and its tables as CSV, Markdown and LaTeX."""
    from marl_bench.cli import display
    from marl_bench.report.page import make_report, verdicts
    from marl_bench.report.terminal import terminal_report

    if not as_json:
        display.show_text(terminal_report(make_report(folders, out, baseline, margin), display.width()))
        return
    if out is not None:
        make_report(folders, out, baseline, margin)
    print(json.dumps(verdicts(folders, baseline, margin)))


app.command()(check)
app.command()(grade)
