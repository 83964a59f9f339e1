"""The papers' claims of claim_list.yaml, each decided as a paired difference over seeds."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from marl_agents.settings import converted
from marl_bench.cells import Cell
from marl_bench.comparison import MARGIN, Decision, decide
from marl_bench.measurements import edition, like_with_like, measure
from marl_bench.report.tables import rate, text
from marl_bench.runner.requests import read_settings
from marl_bench.stats import Contest, Estimate

CLAIMS = Path(__file__).with_name("claim_list.yaml")
_LATE_ROLLOUTS = 3


class Reading(NamedTuple):
    value: float
    tasks: int = 0
    """For a success rate, the episodes behind it."""


class Claim(BaseModel, frozen=True, extra="forbid"):
    """claim_list.yaml explains the fields."""

    environment: str
    method: str
    rival: str | None = None
    measure: Annotated[str, Field(pattern=r"^(final|area|turns|(set|mean|late):.+)$")] = "final"
    says: Literal["higher", "lower", "same"] = "higher"
    reason: str = ""

    @property
    def curve(self) -> str | None:
        """The training metric that it needs, if any."""
        kind, _, name = self.measure.partition(":")
        return name if kind in ("mean", "late") else None

    def difference(self, cells: Sequence[Cell]) -> Estimate | None:
        """The method's measure less the rival's. `None` if fewer than two seeds have both."""
        methods = (self.method, self.rival)
        runs = [cell for cell in cells if cell.environment == self.environment and cell.method in methods]
        if any(edition(cell) != edition(runs[0]) for cell in runs):
            return None
        ours, theirs = self._readings(runs, self.method), self._readings(runs, self.rival)
        seeds = sorted(ours.keys() & theirs.keys())
        if len(seeds) < 2:
            return None
        our_values, their_values = ([side[seed].value for seed in seeds] for side in (ours, theirs))
        return Contest(our_values, their_values, is_paired=True, tasks=ours[seeds[0]].tasks).difference()

    def _readings(self, runs: Sequence[Cell], method: str | None) -> dict[int, Reading]:
        """By seed. With no `method`, they are those of the claim's own method before RL."""
        if self.measure == "area":
            areas = [row for row in measure(runs) if (row.method, row.measure) == (method, "area")]
            return {row.seed: Reading(row.value, row.tasks) for row in areas}
        own = [cell for cell in runs if cell.method == (method or self.method)]
        readings = {cell.seed: self._reading(cell, before_rl=method is None) for cell in own}
        return {seed: reading for seed, reading in readings.items() if reading is not None}

    def _reading(self, cell: Cell, before_rl: bool) -> Reading | None:
        kind, _, name = self.measure.partition(":")
        if self.curve:
            values = [] if before_rl else [value for _, value in cell.curves.get(name, ())]
            return Reading(fmean(values[-_LATE_ROLLOUTS:] if kind == "late" else values)) if values else None
        scores = like_with_like(cell.start if before_rl else cell.final)
        score = scores.get(name) if name else next(iter(scores.values()), None)
        if score is None:
            return None
        return Reading(score.turns) if kind == "turns" else Reading(score.success, score.episodes)


def read_claims(path: Path = CLAIMS) -> dict[str, Claim]:
    """The claims of the file at `path`, by their text."""
    return {words: converted(f"{path}: {words}", fields, Claim) for words, fields in read_settings(path).items()}


def claim_rows(claims: dict[str, Claim], cells: Sequence[Cell]) -> list[list[str]]:
    """For each of the `claims`: its text, its verdict, the difference, and what was compared.

    As in a report, the comparisons of one method with one rival are a family, and are corrected together.
    """
    families: dict[tuple[str, str | None], dict[str, Estimate]] = defaultdict(dict)
    for words, claim in claims.items():
        if difference := claim.difference(cells):
            families[claim.method, claim.rival][words] = difference
    decisions: dict[str, Decision] = {}
    for family in families.values():
        decisions |= zip(family, decide(list(family.values()), MARGIN), strict=True)
    rows = []
    for words, claim in claims.items():
        decision = decisions.get(words)
        verdict, figure = (_verdict(claim, decision), _figure(claim, decision)) if decision else ("not run", "none")
        if claim.reason and not is_decided(verdict):
            verdict += f". {claim.reason}"
        compared = f"{claim.environment}: `{claim.method}` less {f'`{claim.rival}`' if claim.rival else 'its start'}"
        rows.append([words, verdict, figure, compared + ", area" * (claim.measure == "area")])
    return rows


def is_decided(verdict: str) -> bool:
    """Whether a `verdict` of `claim_rows` settles its claim."""
    return verdict.startswith("**")


def _verdict(claim: Claim, decision: Decision) -> str:
    found = decision.difference
    assert found is not None
    if decision.verdict == "undecided":
        return f"undecided, needs {decision.remark}"
    if claim.says == "same" and decision.verdict != "equivalent" and min(abs(found.low), abs(found.high)) < MARGIN:
        return "undecided: there is a difference, which may be a small one"
    if decision.verdict == {"higher": "better", "lower": "worse", "same": "equivalent"}[claim.says]:
        return "**reproduced**"
    return "**not reproduced**" + (": equivalent" if decision.verdict == "equivalent" else "")


def _figure(claim: Claim, decision: Decision) -> str:
    found = decision.difference
    assert found is not None
    if claim.measure != "turns" and not claim.curve:
        figure = text(rate(found, signed=True))
    elif len(set(found.values)) == 1:
        figure = f"{found.mean:+z.2f} on every seed"
    else:
        figure = f"{found.mean:+z.2f} ({found.low:+z.2f} to {found.high:+z.2f})"
    return f"{figure}, {found.n} seeds"
