"""A run folder of `marl train`, read as a cell."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from marl_agents.records import check_version
from marl_agents.teams import read_json
from marl_bench.cells import Cell, Score
from marl_envs import DataError

_CURVES = ("eval_success", "success", "turns", "influence", "return", "entropy")
# Settings that do not make two runs different experiments.
_INCIDENTAL = ("seed", "data_seed", "output_dir", "run_name", "disable_tqdm", "report_to", "logging_", "save_")


def is_run(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(
        (folder / name).exists() for name in ("result.json", "metrics.jsonl", "episodes.jsonl")
    )


def log_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The place and content of each line of a log, but for a last line that is still being written."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            where = f"{path}, line {number}"
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                if line.strip() and line.endswith(b"\n"):
                    raise DataError(f"{where}: not valid JSON") from None
            else:
                check_version(row, where)
                yield where, row


def run_cell(folder: Path) -> Cell:
    """An unfinished run has curves and no scores."""
    config = read_json(folder / "config.json")
    result = read_json(folder / "result.json") if (folder / "result.json").exists() else {}
    try:
        options, args = dict(config["options"]), config["args"]
        solo = options.pop("solo", False)
        tokens, curves = _curves(folder / "metrics.jsonl", args.get("num_iterations", 1))
        fields = {
            "environment": config["env_id"],
            "method": (config["algorithm"] or "custom").rpartition(":")[2] + ("-solo" if solo else ""),
            "seed": args["seed"],
            "request": {
                **{name: config.get(name) for name in ("algorithm", "model", "policies", "eval_data")},
                "env_arg": options,
                "set": {name: value for name, value in args.items() if not name.startswith(_INCIDENTAL)},
            },
            "steps": result.get("steps", 0),
            "generated_tokens": tokens,
            "seconds": result.get("seconds", 0.0),
            "start": scores_of(result.get("warm_start") or result.get("base")),
            "final": scores_of(result.get("final")),
            "curves": curves,
        }
        return TypeAdapter(Cell).validate_python(fields)
    except DataError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise DataError(f"{folder}: damaged config.json, result.json or metrics.jsonl ({cause})") from None


def scores_of(stage: dict[str, Any] | None) -> dict[str, Score]:
    """A stage of `result.json`, by evaluation set."""
    scores = {}
    for name, summary in (stage["sets"] if stage else {}).items():
        if summary["success"] is not None:
            sampled = {key: value for key, value in summary.get("sampled", {}).items() if key in ("samples", "solved")}
            scores[name] = TypeAdapter(Score).validate_python(summary | sampled)
    return scores


def _curves(metrics: Path, reuse: int) -> tuple[int, dict[str, list[tuple[int, float]]]]:
    curves: dict[str, list[tuple[int, float]]] = defaultdict(list)
    tokens = rollouts = 0
    for _, row in log_rows(metrics):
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
