"""The papers' claims, each as a paired difference over seeds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from marl_bench.cells import Cell
from marl_bench.stats import ALPHA, Interval, holm, paired, paired_rates

LITTLE = 0.05
"""A difference in success within this, on both sides, matters little."""


@dataclass(frozen=True)
class Claim:
    """It says that `measure` is higher for `method` than for `rival`, or than before RL if there is none."""

    text: str
    environment: str
    method: str
    rival: str | None = None
    measure: str | Callable[[Cell], float] = "test"
    """An evaluation set, for its greedy success, or a function."""
    small: bool = False
    """It says instead that the difference matters little."""

    def interval(self, cells: Sequence[Cell]) -> Interval | None:
        own = {(cell.method, cell.seed): cell for cell in cells if cell.environment == self.environment}
        pairs = [
            (cell, own[self.rival or method, seed])
            for (method, seed), cell in own.items()
            if method == self.method and (self.rival or method, seed) in own
        ]
        if len(pairs) < 2:
            return None
        if not isinstance(name := self.measure, str):
            return paired(name(ours) - name(theirs) for ours, theirs in pairs)
        scores = [(a.final[name], (b.final if self.rival else b.start)[name]) for a, b in pairs]
        return paired_rates([a.success - b.success for a, b in scores], scores[0][0].episodes)


def turns(cell: Cell) -> float:
    return cell.final["test"].turns


def late_influence(cell: Cell) -> float:
    return fmean(value for _, value in cell.curves["reasoner/influence"][-3:])


def success_on_the_way(cell: Cell) -> float:
    return fmean(value for _, value in cell.curves["success"])


_DEBIASED = ("without-1-over-t", "with-1-over-t")
CLAIMS = [
    Claim("RL beats the warm start alone", "math", "grpo"),
    Claim("It does so at the short budget", "math-short", "grpo"),
    Claim("1/T shortens episodes (turns)", "math-short", *_DEBIASED, turns),
    Claim("1/T lowers the reasoner's influence (nats)", "math-short", *_DEBIASED, late_influence),
    Claim("1/T shortens episodes, with the even teacher (turns)", "math-even", *_DEBIASED, turns),
    Claim("1/T lowers its influence, with the even teacher (nats)", "math-even", *_DEBIASED, late_influence),
    Claim("Dr. MAMR beats ReMA", "math-short", "dr_mamr", "rema"),
    Claim("Dr. MAMR beats solo GRPO", "math-short", "dr_mamr", "solo"),
    Claim("Dropping 1/T helps", "math-short", "dr_mamr", "no-debias"),
    Claim("Influence helps", "math-short", "dr_mamr", "no-influence"),
    Claim("The restart reward helps", "math-short", "dr_mamr", "no-restart"),
    Claim("A threshold of 0.8 changes little", "math-short", "dr_mamr", "threshold-0.8", small=True),
    Claim("A threshold of 0.95 changes little", "math-short", "dr_mamr", "threshold-0.95", small=True),
    Claim("Top-K beats updating all", "math-half", "top-k", "all-nodes"),
    Claim("Memory helps", "math-half", "top-k", "no-memory"),
    Claim("Co-training beats a frozen patient", "doctor", "mrlx", "frozen-patient", "test-scripted"),
    Claim("Co-training beats a frozen browser", "research", "mrlx", "frozen-browser"),
    Claim("The research team beats a solo agent", "research", "grpo", "solo"),
    Claim("It converges sooner (mean training success, 0 to 1)", "research", "grpo", "solo", success_on_the_way),
    Claim("Training carries over to a tool that RL never saw", "withheld-tool", "withholding", None, "withheld"),
]


def claim_rows(cells: Sequence[Cell]) -> list[list[str]]:
    intervals = [claim.interval(cells) for claim in CLAIMS]
    # A claim that has not been run counts as a test too, so that no verdict weakens as cells are added.
    adjusted = holm(interval.p if interval else 1.0 for interval in intervals)
    rows = []
    for claim, found, p in zip(CLAIMS, intervals, adjusted, strict=True):
        compared = f"{claim.environment}: {claim.method} - {claim.rival or 'its start'}"
        if found is None:
            rows.append([claim.text, compared, "0", "not run", "undecided"])
            continue
        if claim.small:
            holds, fails = max(-found.low, found.high) < LITTLE, max(found.low, -found.high) > LITTLE
        else:
            holds, fails = p < ALPHA and found.mean > 0, p < ALPHA and found.mean < 0
        scale, digits = (100, 1) if isinstance(claim.measure, str) else (1, 2)
        figure = "{} ({} to {})".format(*(f"{scale * x:+.{digits}f}" for x in (found.mean, found.low, found.high)))
        if math.isinf(found.high):
            figure = f"{scale * found.mean:+.{digits}f} on every seed"
        verdict = "**reproduced**" if holds else "**not reproduced**" if fails else "undecided"
        rows.append([claim.text, compared, str(found.n), figure, verdict])
    return rows
