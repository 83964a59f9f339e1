"""`marl probe`: from flags to a profile, which is printed and perhaps stored."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from marl_bench.probes.studies import Method

_LEGEND = """\
area: the mean score over an equal budget of turns, where the starting policy has 0 and the best 1.
uphill: how far one budget's update follows the exact gradient. aim: the same without noise, so a low aim is bias.
breaks: the size of the game from which on the final score is under 0.5."""


def probe(
    algo: Annotated[
        list[str] | None, Option(help="A name from `marl list`, or file.py:name. Repeats. By default, all built in.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the algorithms that have it.")
    ] = None,
    game: Annotated[list[str] | None, Option(help="A probe game. Repeats. By default, all.")] = None,
    seeds: Annotated[int, Option(help="The runs that each verdict rests on.")] = 30,
    seed: Annotated[int, Option(min=0, metavar="FIRST", help="The first of the seeds.")] = 0,
    jobs: Annotated[int | None, Option(min=1, help="Processes. By default one per core, up to 8.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Store the profile there, for `marl report`.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the profile as JSON.")] = False,
) -> None:
    """Compare algorithms with grpo on tiny games that each isolate one difficulty. It needs no model."""
    from marl_agents.teams import write_json
    from marl_bench.cli.display import show_text
    from marl_bench.cores import default_jobs
    from marl_bench.probes import profile
    from marl_bench.probes.games import GAMES

    with redirect_stdout(sys.stderr):  # a user's file may print when it is loaded
        methods = _methods(algo or [], settings or [])
        path = _destination(out) if out else None
        jobs = jobs or default_jobs()
        found = profile.probe(methods, games=game or GAMES, seeds=seeds, first_seed=seed, jobs=jobs, show_progress=True)
    if path:
        write_json(path, found)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        _show(found)
    if path:
        show_text(f"Stored: {path}. `marl report {out}` draws it.", stderr=as_json)


def _methods(specs: Sequence[str], assigned: Sequence[str]) -> dict[str, "Method"]:
    """A method is named by what follows its file. With settings, `grpo` is another method than the baseline."""
    from marl_bench.cli.flags import assignments
    from marl_bench.probes.studies import Method
    from marl_envs import UsageError
    from marl_envs.errors import unknown
    from marl_trainers.algorithm import BUILT_IN, setting_names

    settings = assignments(assigned)
    known = {spec: setting_names(spec) for spec in specs or BUILT_IN}
    for key in settings:
        if not any(key in names for names in known.values()):
            raise unknown("algorithm setting", key, [name for names in known.values() for name in names])
    methods = {}
    for spec, names in known.items():
        own = {key: value for key, value in settings.items() if key in names}
        name = spec.rpartition(":")[2]
        if spec == "grpo" and own:
            name += f"[{','.join(f'{key}={value}' for key, value in own.items())}]"
        if name in methods:
            raise UsageError(f"two of the algorithms have the name {name}; rename one")
        methods[name] = Method(spec, own)
    return methods


def _destination(out: Path) -> Path:
    """Settled before the runs, so that a mistake does not cost their time."""
    from marl_envs import UsageError

    out.mkdir(parents=True, exist_ok=True)
    if (path := out / "probes.json").exists():
        raise UsageError(f"{path} exists already; remove it, or choose another --out")
    return path


def _show(profile: Mapping[str, Any]) -> None:
    from rich import box
    from rich.table import Table

    from marl_bench.cli.display import show_text
    from marl_envs.core.views import printable

    baseline, games = profile["baseline"], profile["games"]
    for method in dict.fromkeys(name for methods in games.values() for name in methods):
        found = {game: methods[method] for game, methods in games.items() if method in methods}
        compared = ("difference (95%)", "verdict") if method != baseline else ()
        title = printable(f"{method} against {baseline}" if compared else f"{baseline}, the baseline")
        table = Table("game", "area", *compared, "uphill", "aim", "breaks", box=box.SIMPLE_HEAD, pad_edge=False)
        for game, own in found.items():
            against = (_difference(own), own["verdict"]) if compared else ()
            direction = ("-" if own[name] is None else f"{own[name]:.2f}" for name in ("uphill", "aim"))
            breaks = "-" if own["breaks_at"] is None else str(own["breaks_at"])
            table.add_row(game, f"{own['area']:.2f}", *against, *direction, breaks)
        show_text(title)
        show_text(table)
        for game, own in found.items():
            if not compared:
                show_text(f"{game}: {profile['about'][game]['difficulty']}")
            elif own["sentence"]:
                show_text(f"{game}, {own['verdict']}: {own['sentence']}")
        show_text("")
    show_text(_LEGEND)
    for note in profile["notes"]:
        show_text(note)


def _difference(finding: Mapping[str, Any]) -> str:
    bounds = ", ".join(f"{bound:+.2f}" for bound in finding["ci95"] or ())
    return f"{finding['difference']:+.2f}" + (f" ({bounds})" if bounds else "")
