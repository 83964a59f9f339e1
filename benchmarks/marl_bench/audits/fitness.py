"""The checks of whether a task can tell methods apart. All but the last name only a baseline and scripts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from marl_agents import Episode, Evaluation, Policy, evaluate
from marl_agents.policy import ScriptedPolicy
from marl_bench.audits.players import distinct_tasks
from marl_bench.audits.wording import new_wording
from marl_bench.cells import Cell
from marl_bench.comparison import compare
from marl_bench.measurements import like_with_like
from marl_envs import GameEnv

LEAST_LOSS, LEAST_GAIN, LEAST_HEADROOM = 0.2, 0.15, 0.1
SEEDS, SPARE_SEEDS = 10, 1
"""Of so many seeds, so many may lack the gain or the headroom."""
IDLERS = ("idle", "relay")
IMITATORS = ("sft", "raft")
"""The names under which a recipe has the methods that only imitate successes."""
_TRAINING_EPISODES = 2
"""Of each scripted player, per test episode."""


@dataclass(frozen=True)
class Check:
    result: Literal["passed", "failed", "undecided", "not run"]
    finding: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    """The figures behind it."""


def _played(env: GameEnv, team: Mapping[str, Policy] | str, tasks: int) -> Evaluation:
    """The episodes of a `team`, or of one scripted player in all roles, on at most so many `tasks` of `env`."""
    policies = dict.fromkeys(env.roles, ScriptedPolicy(team)) if isinstance(team, str) else team
    return evaluate(env, policies, len(distinct_tasks(env, tasks)))


def roles_are_needed(env: GameEnv, team: Mapping[str, Policy], roles: Sequence[str], tasks: int) -> Check:
    """Whether the `team` loses enough on so many `tasks` of `env` when an idler takes any one of the `roles`."""
    whole = _played(env, team, tasks).summary()["success"]
    rows = []
    for role in roles:
        for script in (name for name in IDLERS if name in env.game.players):
            success = _played(env, {**team, role: ScriptedPolicy(script)}, tasks).summary()["success"]
            rows.append(
                {"role": role, "script": script, "success": whole, "with the script": success, "lost": whole - success}
            )
    least = min(rows, key=lambda row: row["lost"])
    finding = f"The least loss is {_points(least['lost'])} points, with {least['script']} as {least['role']}."
    return Check("passed" if _reaches(least["lost"], LEAST_LOSS) else "failed", finding, rows)


def leaves_room(runs: Sequence[Cell], evaluation_set: str, expert: float) -> Check:
    """Whether the baseline's `runs` gained enough on an `evaluation_set`, and stay under the `expert`'s success."""
    rows: list[dict[str, Any]] = []
    for cell in sorted(runs, key=lambda cell: cell.seed):
        start, final = (like_with_like(scores)[evaluation_set].success for scores in (cell.start, cell.final))
        holds = _reaches(final - start, LEAST_GAIN) and _reaches(expert - final, LEAST_HEADROOM)
        figures = {"start": start, "final": final, "gain": final - start, "under the expert": expert - final}
        rows.append({"seed": cell.seed, **figures, "holds": holds})
    if not rows:
        return Check("not run", f"The expert has {_points(expert)}%, and the baseline has no cell.")
    good = sum(row["holds"] for row in rows)
    before, after = (_points(fmean(row[name] for row in rows)) for name in ("start", "final"))
    finding = f"On {good} of {len(rows)} seeds: from {before}% to {after}%, where the expert has {_points(expert)}%."
    if len(rows) - good > SPARE_SEEDS * max(1, len(rows) / SEEDS):
        return Check("failed", finding, rows)
    return Check("passed" if good >= SEEDS - SPARE_SEEDS else "undecided", finding, rows)


def has_new_wording(train: GameEnv, test: GameEnv, tasks: int) -> Check:
    """Whether so many `tasks` of `test` have wording that the expert and the teacher never meet on `train`."""
    training: list[Episode] = []
    for player in ("expert", "noisy"):
        training += _played(train, player, _TRAINING_EPISODES * tasks).episodes
    pairs, share = new_wording(training, _played(test, "expert", tasks).episodes)
    if not pairs:
        return Check("failed", f"No recurring pair of words is missing from {len(training):,} training episodes.")
    return Check("passed", f'{_points(share)}% of the test episodes have a new pair of words, such as "{pairs[0]}".')


def beats_imitation(cells: Sequence[Cell], environment: str) -> Check:
    """Whether the RL method with the highest final success on an `environment` is `better` than both imitators there.

    The verdicts are those of a report on all `cells` with each imitator as its baseline.
    """
    own = [cell for cell in cells if cell.environment == environment]
    missing = [name for name in IMITATORS if all(cell.method != name for cell in own)]
    candidates = dict.fromkeys(cell.method for cell in own if _is_rl_method(cell))
    if missing or not candidates:
        return Check("not run", f"There is no cell of {' or '.join(missing) or 'an RL method'}.")
    comparisons = {name: compare(cells, name) for name in IMITATORS}
    finals = [row for name in candidates if (row := comparisons[IMITATORS[0]].find(environment, name))]
    best = max(finals, key=lambda row: row.score.mean).method
    verdicts, parts = set(), []
    for name, comparison in comparisons.items():
        row = comparison.find(environment, best)
        assert row is not None and row.difference is not None
        verdicts.add(row.verdict)
        parts.append(f"{100 * row.difference.mean:+z.1f} points against {name} ({row.verdict})")
    finding = f"The best is {best}, with {' and '.join(parts)}."
    if verdicts & {"worse", "equivalent"}:
        return Check("failed", finding)
    return Check("undecided" if "undecided" in verdicts else "passed", finding)


def is_copy(cell: Cell) -> bool:
    """Whether `cell` only repeats a method with other randomness in RL."""
    return cell.request.get("set", {}).get("data_seed") is not None


def _is_rl_method(cell: Cell) -> bool:
    """A solo agent plays another game, and a copy would give its method a second chance."""
    return cell.steps > 0 and cell.method not in IMITATORS and not cell.request.get("solo") and not is_copy(cell)


def _reaches(difference: float, least: float) -> bool:
    return round(difference, 9) >= least


def _points(share: float) -> str:
    return f"{100 * share:z.1f}"
