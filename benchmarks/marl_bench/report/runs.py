"""A run folder of `marl train`, read as a cell."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from marl_bench.cells import Cell, Score
from marl_envs import DataError
from marl_trainers.folder import RunFolder
from marl_trainers.settings.plan import Plan

_CURVES = ("eval_success", "success", "wins", "turns", "influence", "return", "entropy")


def run_cell(folder: Path) -> Cell:
    """The run in `folder` as a cell. An unfinished run has curves and no scores."""
    run = RunFolder(folder)
    config, result = run.read_config(), run.read_result() or {}
    try:
        plan = Plan.of(config)
        settings = plan.experiment
        options = dict(settings.pop("options"))
        solo = options.pop("solo", False)
        tokens, curves = _curves(run.read_metrics(), settings.get("num_iterations", 1))
        fields = {
            "environment": settings.pop("env_id"),
            "method": (config["algorithm"] or "custom").rpartition(":")[2] + ("-solo" if solo else ""),
            "seed": plan.start.seed,
            "request": {
                **{name: settings.pop(name, None) for name in ("algorithm", "model", "policies", "eval_data")},
                "env_arg": options,
                "data_digest": settings.pop("data_digest", None),
                "set": settings,
            },
            "steps": result.get("steps", 0),
            "generated_tokens": tokens,
            "seconds": result.get("seconds", 0.0),
            "start": scores_of(result.get("warm_start") or result.get("base")),
            "final": scores_of(result.get("final")),
            "curves": curves,
            "revision": plan.start.revision,
        }
        return TypeAdapter(Cell).validate_python(fields)
    except DataError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise DataError(
            f"{folder}: damaged {run.config.name}, {run.result.name} or {run.metrics.name} ({cause})"
        ) from None


def scores_of(stage: dict[str, Any] | None) -> dict[str, Score]:
    """The scores of a `stage` of a run's result, by evaluation set."""
    scores = {}
    for name, summary in (stage["sets"] if stage else {}).items():
        if summary["success"] is not None:
            sampled = {key: value for key, value in summary.get("sampled", {}).items() if key in ("samples", "solved")}
            scores[name] = TypeAdapter(Score).validate_python(summary | sampled)
    return scores


def _curves(metrics: list[dict[str, Any]], reuse: int) -> tuple[int, dict[str, list[tuple[int, float]]]]:
    curves: dict[str, list[tuple[int, float]]] = defaultdict(list)
    tokens = rollouts = 0
    for row in metrics:
        if row["phase"] != "rl":
            continue
        if "generated_tokens" in row:
            # A line holds the mean of the rollouts since the last, and a rollout serves `reuse` steps.
            played = math.ceil(row["step"] / reuse)
            tokens, rollouts = tokens + round(row["generated_tokens"] * (played - rollouts)), played
        for name, value in row.items():
            if name.rpartition("/")[2] in _CURVES and "/reward/" not in name and value is not None:
                curves[name].append((tokens, value))
    return tokens, dict(curves)
