"""`marl audit`: from flags to an audit, which is printed and perhaps stored."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from marl_bench import cells
from marl_bench.audits.credit import audit_credit
from marl_bench.audits.lazy import audit_lazy
from marl_bench.cells import Audit
from marl_bench.cli import display
from marl_bench.cli.flags import by_name
from marl_bench.cli.playing import Match
from marl_bench.report.tables import audit_tables
from marl_bench.report.terminal import terminal_table
from marl_bench.runner.recipe import checked_name, read_recipe
from marl_bench.runner.requests import ALL_ROLES
from marl_bench.runner.task_checks import CHECKS, audit_recipe
from marl_envs import UsageError
from marl_trainers.algorithm import BUILT_IN


def destination(kind: str, env_id: str, out: Path | None, name: str | None) -> Path | None:
    """Settled before the audit, so that a mistake does not cost its minutes."""
    if out is None:
        if name is not None:
            raise UsageError("--name names the audit stored in --out; give that too")
        return None
    stem = checked_name(name, "--name") if name else re.sub(r"[^\w.-]", "-", f"{kind}-{env_id.rpartition(':')[2]}")
    (out / "audits").mkdir(parents=True, exist_ok=True)
    path = out / "audits" / f"{stem}.json"
    if path.exists():
        raise UsageError(f"{path} exists already; remove it, or choose another --name")
    return path


def run_credit(match: Match, specs: Sequence[str], path: Path | None, **options: Any) -> None:
    """An algorithm is named as in a benchmark, by what follows its file."""
    algorithms = {spec.rpartition(":")[2]: spec for spec in specs or BUILT_IN}
    if len(algorithms) < len(set(specs)):
        raise UsageError("two of the algorithms have the same name; rename one")
    match = replace(match, settings=["temperature=1", *match.settings])
    env = match.make_env()
    audit = audit_credit(env, match.load_policies(env, {ALL_ROLES: "noisy"}), algorithms, progress=True, **options)
    _conclude(audit, match, {"policy": " ".join(match.policies) or "noisy", "level": env.options["level"]}, path)


def run_lazy(match: Match, cross: Sequence[str], path: Path | None, **options: Any) -> None:
    if not match.policies:
        raise UsageError("name who plays with --policy, such as --policy RUN_FOLDER")
    env, named = match.make_env(), {f"other {number}": spec for number, spec in enumerate(cross, 1)}
    # A supporting role that the audited team takes from its run comes from each other team's run too.
    chosen = by_name(match.policies)
    run = chosen.get(ALL_ROLES)
    supporting = {role: chosen[role] for role in env.game.supporting if role in chosen}
    others = {
        name: replace(match, policies=[spec]).load_policies(
            env, {role: spec if player == run else player for role, player in supporting.items()}
        )
        for name, spec in named.items()
    }
    audit = audit_lazy(env, match.load_policies(env, {}), others, progress=True, **options)
    audit = replace(audit, notes=[*audit.notes, *(f"{name.capitalize()} is {spec}." for name, spec in named.items())])
    _conclude(audit, match, {"policy": " ".join(match.policies), "level": env.options["level"]}, path)


def run_recipe(spec: str, folder: Path | None, validation: bool, path: Path | None, as_json: bool) -> None:
    recipe = read_recipe(spec)
    folder = folder or recipe.shipped
    stored = cells.read_cells(folder) if folder else []
    if folder and not stored:
        raise UsageError(f"{folder} holds no finished cell; leave it out to run only the checks that need none")
    audit = audit_recipe(Path(spec).stem, recipe, stored, folder, validation=validation, show_progress=True)
    details = {caption: rows for caption, rows in audit.tables.items() if caption != CHECKS}
    if as_json:
        print(json.dumps({**audit.request, "checks": audit.tables[CHECKS], "details": details, "notes": audit.notes}))
    else:
        _show(replace(audit, tables={**details, CHECKS: audit.tables[CHECKS]}))  # a terminal shows its last lines
    _store(audit, path, as_json)


def _conclude(audit: Audit, match: Match, request: dict[str, Any], path: Path | None) -> None:
    flags = {"data": match.data, "split": match.split, "solo": match.solo}
    flags |= {"env_arg": " ".join(match.env_args), "set": " ".join(match.settings)}
    audit = replace(audit, request=request | {name: value for name, value in flags.items() if value} | audit.request)
    _show(audit)
    _store(audit, path)


def _show(audit: Audit) -> None:
    for table in audit_tables(audit):
        display.show_text(terminal_table(table, display.width()))
    for note in audit.notes:
        display.show_text(note)


def _store(audit: Audit, path: Path | None, as_json: bool = False) -> None:
    if path is not None:
        cells.save(audit, path)
        display.show_text(f"Stored: {path}", stderr=as_json)
