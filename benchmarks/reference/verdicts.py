"""The papers' claims, each as a paired difference over seeds."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from marl_bench.cells import Cell
from marl_bench.comparison import MARGIN, Decision, decide
from marl_bench.measurements import edition, like_with_like
from marl_bench.report.tables import rate, text
from marl_bench.stats import Contest, Estimate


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
    """It says instead that the difference is within the margin."""

    def difference(self, cells: Sequence[Cell]) -> Estimate | None:
        """`None` if fewer than two seeds have been run."""
        runs = {(cell.method, cell.seed): cell for cell in cells if cell.environment == self.environment}
        rival = self.rival or self.method
        pairs = [
            (cell, runs[rival, seed])
            for (method, seed), cell in runs.items()
            if method == self.method and (rival, seed) in runs
        ]
        if len(pairs) < 2 or any(edition(cell) != edition(pairs[0][0]) for pair in pairs for cell in pair):
            return None
        if callable(self.measure):
            return Contest([self.measure(a) for a, _ in pairs], [self.measure(b) for _, b in pairs], True).difference()
        ours = [like_with_like(a.final)[self.measure] for a, _ in pairs]
        theirs = [like_with_like(b.final if self.rival else b.start)[self.measure] for _, b in pairs]
        return Contest([s.success for s in ours], [s.success for s in theirs], True, ours[0].episodes).difference()


def turns(cell: Cell) -> float:
    return cell.final["test"].turns


def late_influence(cell: Cell) -> float:
    return fmean(value for _, value in cell.curves["reasoner/influence"][-3:])


def success_on_the_way(cell: Cell) -> float:
    return fmean(value for _, value in cell.curves["success"])


_DEBIASED = ("without-1-over-t", "with-1-over-t")
CLAIMS = [
    Claim("RL beats the warm start alone", "math", "grpo"),
    Claim("RL beats it at the short budget too", "math-short", "grpo"),
    Claim("1/T shortens episodes (turns)", "math-short", *_DEBIASED, turns),
    Claim("1/T lowers the reasoner's influence (nats)", "math-short", *_DEBIASED, late_influence),
    Claim("1/T shortens episodes, with the even teacher (turns)", "math-even", *_DEBIASED, turns),
    Claim("1/T lowers influence, with the even teacher (nats)", "math-even", *_DEBIASED, late_influence),
    Claim("Dr. MAMR beats ReMA", "math-short", "dr_mamr", "rema"),
    Claim("Dr. MAMR beats solo GRPO", "math-short", "dr_mamr", "solo"),
    Claim("Dropping 1/T helps", "math-short", "dr_mamr", "no-debias"),
    Claim("Influence helps", "math-short", "dr_mamr", "no-influence"),
    Claim("The restart reward helps", "math-short", "dr_mamr", "no-restart"),
    Claim("A similarity threshold of 0.8 changes little", "math-short", "dr_mamr", "threshold-0.8", small=True),
    Claim("A similarity threshold of 0.95 changes little", "math-short", "dr_mamr", "threshold-0.95", small=True),
    Claim("Top-K beats updating all", "math-half", "top-k", "all-nodes"),
    Claim("Memory helps", "math-half", "top-k", "no-memory"),
    Claim("Co-training beats a frozen patient", "doctor", "mrlx", "frozen-patient"),
    Claim("Co-training beats a frozen browser", "research", "mrlx", "frozen-browser"),
    Claim("The research team beats a solo agent", "research", "grpo", "solo"),
    Claim("The team converges sooner (training success)", "research", "grpo", "solo", success_on_the_way),
    Claim("Training carries over to a tool that RL never saw", "withheld-tool", "withholding", None, "withheld"),
]


def claim_rows(cells: Sequence[Cell]) -> list[list[str]]:
    """As in a report, the comparisons of one method with one rival are a family, and are corrected together."""
    families: dict[tuple[str, str | None], dict[Claim, Estimate]] = defaultdict(dict)
    for claim in CLAIMS:
        if difference := claim.difference(cells):
            families[claim.method, claim.rival][claim] = difference
    decisions: dict[Claim, Decision] = {}
    for family in families.values():
        decisions |= zip(family, decide(list(family.values()), MARGIN), strict=True)
    return [
        [
            claim.text,
            *(_outcome(claim, decisions[claim]) if claim in decisions else ["not run", "none"]),
            f"{claim.environment}: `{claim.method}` less {f'`{claim.rival}`' if claim.rival else 'its start'}",
        ]
        for claim in CLAIMS
    ]


def _outcome(claim: Claim, decision: Decision) -> list[str]:
    """The verdict and the difference, in words."""
    found = decision.difference
    assert found is not None
    if isinstance(claim.measure, str):
        figure = text(rate(found, signed=True))
    elif len(set(found.values)) == 1:
        figure = f"{found.mean:+z.2f} on every seed"
    else:
        figure = f"{found.mean:+z.2f} ({found.low:+z.2f} to {found.high:+z.2f})"
    if decision.verdict == "undecided":
        return [f"undecided, needs {decision.remark}", figure]
    if claim.small and decision.verdict != "equivalent" and min(abs(found.low), abs(found.high)) < MARGIN:
        return ["undecided", figure]  # there is a difference, but it may be a small one
    if decision.verdict == ("equivalent" if claim.small else "better"):
        return ["**reproduced**", figure]
    return ["**not reproduced**" + (": equivalent" if decision.verdict == "equivalent" else ""), figure]
