"""The laziness audit: what a team loses without each role's work, and with partners that it never met."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from marl_agents import Episode, Policy, evaluate
from marl_agents.policy import ScriptedPolicy
from marl_bench.audits.players import distinct_tasks, local_models, solving_roles
from marl_bench.cells import Audit, shown_interval
from marl_bench.stats import Interval, paired_rates
from marl_envs import GameEnv, UsageError

Team = Mapping[str, Policy]
_NEGLIGIBLE = 0.1  # of the team's success
_READ_EPISODES = 100
_AUDITED = "audited"


class _Trials:
    """Plays each line-up once, on the same tasks with the same seed."""

    def __init__(self, env: GameEnv, tasks: int, seed: int, bar: bool) -> None:
        self._env, self._tasks, self._seed, self._bar = env, tasks, seed, bar
        self._successes: dict[tuple[Policy, ...], np.ndarray] = {}

    @property
    def faults(self) -> int:
        return sum(int(np.isnan(outcomes).sum()) for outcomes in self._successes.values())

    def play(self, team: Team, label: str) -> tuple[Episode, ...]:
        episodes = evaluate(self._env, team, self._tasks, seed=self._seed, label=label if self._bar else None).episodes
        if all(episode.result is None for episode in episodes):
            raise UsageError(f"no episode could be scored; the first fault: {episodes[0].fault}")
        outcomes = [np.nan if episode.result is None else episode.result.success for episode in episodes]
        self._successes[self._key(team)] = np.array(outcomes, dtype=float)
        return episodes

    def successes(self, team: Team, label: str) -> np.ndarray:
        """(tasks,): 1, 0, or NaN for a fault."""
        if self._key(team) not in self._successes:
            self.play(team, label)
        return self._successes[self._key(team)]

    def _key(self, team: Team) -> tuple[Policy, ...]:
        return tuple(team[role] for role in self._env.roles)


def _loss(before: np.ndarray, after: np.ndarray) -> Interval:
    """Paired by task."""
    lost = (before - after)[~np.isnan(before - after)]
    if not len(lost):
        raise UsageError("faults left no task that was scored both ways")
    return paired_rates(lost.tolist(), len(lost))


def _verdict(loss: Interval, success: float) -> str:
    return "lazy" if loss.high < _NEGLIGIBLE * success and success else "needed" if loss.low > 0 else "undecided"


def _idle_row(trials: _Trials, team: Team, role: str) -> dict[str, Any]:
    whole = trials.successes(team, "the team")
    without = trials.successes({**team, role: ScriptedPolicy("idle")}, f"{role} idle")
    loss, success = _loss(whole, without), float(np.nanmean(whole))
    return {
        "role": role,
        "success": success,
        "with it idle": float(np.nanmean(without)),
        "lost": loss.mean,
        "95% interval": shown_interval(loss.low, loss.high),
        "verdict": _verdict(loss, success),
    }


def _cross_play(trials: _Trials, teams: Mapping[str, Team], roles: list[str]) -> dict[str, list[dict[str, Any]]]:
    played = {
        (role, guest, host): trials.successes({**teams[host], role: teams[guest][role]}, f"{role} of {guest} in {host}")
        for role, guest, host in product(roles, teams, teams)
    }
    tables, summary = {}, []
    for role in roles:
        tables[f"Success with {role} from one team (rows) and the rest from another (columns)"] = [
            {f"{role} from": guest} | {host: float(np.nanmean(played[role, guest, host])) for host in teams}
            for guest in teams
        ]
        unmixed, mixed = (
            np.mean([played[role, a, b] for a, b in product(teams, teams) if (a == b) == same], axis=0)
            for same in (True, False)
        )
        loss = _loss(unmixed, mixed)
        means = {"own teams": float(np.nanmean(unmixed)), "mixed teams": float(np.nanmean(mixed)), "lost": loss.mean}
        summary.append({"role swapped": role, **means, "95% interval": shown_interval(loss.low, loss.high)})
    return {"Cross-play": summary, **tables}


def audit_lazy(
    env: GameEnv,
    policies: Team,
    others: Mapping[str, Team] | None = None,
    *,
    tasks: int = 200,
    seed: int = 0,
    progress: bool = False,
) -> Audit:
    """For each role, the success lost when the `idle` player replaces it, and how much the next step leans on it.

    Args:
        env: The environment, on the split to play.
        policies: By role, as `load_policies` gives them.
        others: More teams by name, such as other seeds' runs, for cross-play.
        tasks: Every line-up plays these same tasks, with the same `seed`.
        progress: Show progress on standard error.

    Returns:
        An audit whose first table has a row for each role. A role is `lazy` when the whole 95% interval of the loss is
        under a tenth of the team's success, and otherwise `needed` when it is above 0.
    """
    others = others or {}
    if _AUDITED in others:
        raise UsageError(f"{_AUDITED!r} names the team under audit; give the other team another name")
    for name, team in {"the team": policies, **others}.items():
        if missing := [role for role in env.roles if role not in team]:
            raise UsageError(f"no policy plays {', '.join(missing)} in {name}")
    # A supporting role is part of the environment while a script plays it.
    roles = [role for role in env.roles if role in solving_roles(env) or not isinstance(policies[role], ScriptedPolicy)]
    if others and len(roles) < 2:
        raise UsageError(f"cross-play needs two roles to mix, and here there is only {roles[0]}")
    count, models = len(distinct_tasks(env, tasks)), local_models(policies)
    trials, notes = _Trials(env, count, seed, progress), []
    episodes = trials.play(policies, "the team")
    tables = {"Success when the idle player replaces a role": [_idle_row(trials, policies, role) for role in roles]}
    if models:
        from marl_bench.audits.reliance import reliance_rows

        read = episodes[:_READ_EPISODES]
        tables["How much the next step leans on a role's step, in nats per token"] = reliance_rows(read, models)
        notes.append(f"Influence and KL come from the first {len(read)} episodes.")
    else:
        notes.append("No local model plays, so there is no influence or KL.")
    if others:
        tables |= _cross_play(trials, {_AUDITED: policies, **others}, roles)
    if trials.faults:
        notes.append(f"Faults left {trials.faults} episodes unscored.")
    title = f"Laziness on {env.metadata['name']}"
    return Audit(kind="lazy", title=title, tables=tables, notes=notes, request={"tasks": count, "seed": seed})
