"""The profile: each method's verdict against `grpo` on each probe game, and what it means."""

import math
import multiprocessing
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean
from typing import Any

from marl_agents.progress import progress
from marl_bench.comparison import DEFAULT_BASELINE, MARGIN, Row, judge
from marl_bench.measurements import Measurement
from marl_bench.probes.chart import chart_of
from marl_bench.probes.games import GAMES
from marl_bench.probes.studies import Method, Study, study
from marl_bench.stats import Interval
from marl_envs import UsageError
from marl_envs.errors import unknown
from marl_trainers.algorithm import Algorithm, find_algorithm

SEEDS = 30
MAX_SEEDS = 1000
BROKEN = 0.5
"""A method breaks at the size from which on its mean final score is under this."""
ELSEWHERE = "It also loses on the control, which lacks this difficulty, so its fault lies elsewhere."
NO_BIAS = "Its update points the right way here, so it loses by noise or by the cost of its sampler, and not by bias."
_SOUND_AIM = 0.9
Studies = Mapping[tuple[str, str], Study]
"""By game and method."""


def probe(
    methods: Mapping[str, Method],
    *,
    games: Iterable[str] = GAMES,
    seeds: int = SEEDS,
    first_seed: int = 0,
    jobs: int = 1,
    show_progress: bool = False,
) -> dict[str, Any]:
    """Compare methods with `grpo` on the probe games.

    Args:
        methods: By name. `grpo` runs whether or not it is among them.
        seeds: How many runs each verdict rests on. They have the seeds from `first_seed` on.
        jobs: Processes to use. With more than one, a method's spec must be a name or `file.py:name`.
        show_progress: On standard error.

    Returns:
        What `marl probe --json` prints.
    """
    games = list(dict.fromkeys(games))
    _check(methods, games, seeds)
    methods = {DEFAULT_BASELINE: Method(DEFAULT_BASELINE), **methods}
    algorithms = {name: find_algorithm(method.spec, method.settings) for name, method in methods.items()}
    pairs, notes = [], []
    for game in games:
        for name, algorithm in algorithms.items():
            if why := algorithm.objection(chart_of(game, GAMES[game].main_size).env):
                notes.append(f"{name} is left out of {game}: {why}.")
            else:
                pairs.append((game, name))
    studies = _run_all(pairs, methods, range(first_seed, first_seed + seeds), jobs, show_progress)
    for name, algorithm in algorithms.items():
        asked = {call for (_, method), own in studies.items() if method == name for call in own.asked}
        notes += limits(name, algorithm, asked)
    notes.append("Each batch of a table is trained once, so no method's clipping or KL term is exercised.")
    return {
        "baseline": DEFAULT_BASELINE,
        "seeds": seeds,
        "first_seed": first_seed,
        "margin": MARGIN,
        "notes": notes,
        "about": {game: _about(game) for game in games},
        "games": _findings(studies),
    }


def breaking_size(finals: Mapping[int, float]) -> int | None:
    """Given the final score at each size, the smallest size at and beyond which the method is broken."""
    sound = max((size for size, final in finals.items() if final >= BROKEN), default=-1)
    return min((size for size in finals if size > sound), default=None)


def limits(name: str, algorithm: Algorithm, asked: set[str]) -> list[str]:
    """Sentences on the parts of a method that a table cannot exercise, or only in part."""
    ignored = {
        "its ratio per turn": algorithm.ratio == "turn",
        "its own loss, for which the plain policy gradient stands in": algorithm.loss is not None,
        "its co-training schedule": algorithm.schedule is not None,
    }
    parts = [part for part, present in ignored.items() if present]
    parts += [f"its setting {setting}" for setting in algorithm.defaults if setting != "num_generations"]
    sentences = [f"{name}: a table does not exercise {'; '.join(parts)}."] if parts else []
    if algorithm.signals:
        answers = {
            "logprobs": "log-probabilities that depend on the last message alone",
            "embed": "embeddings that tell only whether two texts are equal",
            "value_head": "a value for each situation",
        }
        given = " and ".join(answer for call, answer in answers.items() if call in asked) or "nothing"
        sentences.append(
            f"{name}: its signals ({', '.join(algorithm.signals)}) got {given} from the table, "
            "which says little about what a language model would give them."
        )
    return sentences


def _check(methods: Mapping[str, Method], games: Sequence[str], seeds: int) -> None:
    if methods.get(DEFAULT_BASELINE, Method(DEFAULT_BASELINE)) != Method(DEFAULT_BASELINE):
        raise UsageError(f"{DEFAULT_BASELINE} is the baseline's name; give your method another")
    for game in games:
        if game not in GAMES:
            raise unknown("probe game", game, GAMES)
    if not 2 <= seeds <= MAX_SEEDS:
        raise UsageError(f"a verdict takes from 2 to {MAX_SEEDS} seeds, not {seeds}")


def _run_all(
    pairs: Sequence[tuple[str, str]],
    methods: Mapping[str, Method],
    seeds: Sequence[int],
    jobs: int,
    show_progress: bool,
) -> Studies:
    arguments = [methods[name] for _, name in pairs], [game for game, _ in pairs], [seeds] * len(pairs)
    studies = {}
    # A pool starts its processes only when it is given work.
    with (
        ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool,
        progress("probing" if show_progress else None, len(pairs)) as advance,
    ):
        results = pool.map(study, *arguments) if jobs > 1 else map(study, *arguments)
        for pair, found in zip(pairs, results, strict=True):
            studies[pair] = found
            advance(1)
    return studies


def _about(game: str) -> dict[str, Any]:
    rules = GAMES[game]
    return {
        "difficulty": rules.difficulty,
        "size": rules.main_size,
        "control": rules.sizes[0],
        "size_means": rules.size_means,
    }


def _verdicts(studies: Studies, size_of: Callable[[str], int]) -> dict[tuple[str, str], Row]:
    """The areas at one size of each game against the baseline's, with one method's verdicts corrected together."""
    areas = [
        Measurement(environment=game, method=name, seed=seed, measure="area", value=run.area)
        for (game, name), own in studies.items()
        for seed, run in own.runs[size_of(game)].items()
    ]
    return {(row.environment, row.method): row for row in judge(areas, DEFAULT_BASELINE, MARGIN).rows}


def _findings(studies: Studies) -> dict[str, dict[str, dict[str, Any]]]:
    main = _verdicts(studies, lambda game: GAMES[game].main_size)
    control = _verdicts(studies, lambda game: GAMES[game].sizes[0])
    findings: dict[str, dict[str, dict[str, Any]]] = {}
    for (game, name), own in studies.items():
        row, size = main[game, name], GAMES[game].main_size
        areas = {size: fmean(run.area for run in runs.values()) for size, runs in own.runs.items()}
        finals = {size: fmean(run.final for run in runs.values()) for size, runs in own.runs.items()}
        findings.setdefault(game, {})[name] = {
            "area": areas[size],
            "final": finals[size],
            "verdict": row.verdict,
            "difference": row.difference and row.difference.mean,
            "ci95": _bounds(row.difference),
            "more_seeds": row.more_seeds,
            "control": control[game, name].verdict,
            "sentence": _sentence(game, row, control[game, name], own),
            "uphill": own.direction and own.direction.uphill,
            "aim": own.direction and own.direction.aim,
            "rate": own.rate,
            "breaks_at": breaking_size(finals),
            "sizes": {str(size): area for size, area in areas.items()},
        }
    return findings


def _bounds(interval: Interval | None) -> list[float] | None:
    """A few seeds that all give the same difference bound nothing."""
    return [interval.low, interval.high] if interval and math.isfinite(interval.low) else None


def _sentence(game: str, row: Row, control: Row, own: Study) -> str:
    if row.verdict == "worse" and control.verdict == "worse":
        return ELSEWHERE
    if row.verdict == "worse":
        sound = own.direction is not None and own.direction.aim > _SOUND_AIM
        return NO_BIAS if sound and GAMES[game].finds_bias else GAMES[game].failure
    if row.verdict == "better" and control.verdict == "better":
        return "It also wins on the control, so not all of its gain comes from this difficulty."
    if row.verdict == "better":
        return f"It copes with this difficulty better than {DEFAULT_BASELINE} does."
    return f"It would take {row.remark} to decide." if row.verdict == "undecided" else ""
