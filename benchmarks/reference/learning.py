"""Runs with default settings, for docs/results.md.

python benchmarks/reference/learning.py EXPERIMENT ... [--runs DIR] [--seeds N ...]

It runs the seeds that DIR lacks, and copies their scores into benchmarks/results/learning.json.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from marl_bench.report.tables import Rate
from marl_bench.stats import paired_rates

RESULTS = Path(__file__).parents[1] / "results" / "learning.json"
SMOL = "--model HuggingFaceTB/SmolLM2-135M-Instruct"
EXPERIMENTS = {
    "math": "math_hier-v0 --level 0",
    "math-successes": "math_hier-v0 --level 0 --steps 0 --set warm_start_successes_only=true",
    "smol": f"math_hier-v0 --level 0 {SMOL}",
    "doctor": "doctor_patient-v0 --level 0",
    "research": "deep_research-v0 --level 0",
    "ecommerce": "ecommerce-v0 --level 0",
    "toolbench": "toolbench-v0 --level 0",
    "toolbench-batch-32": "toolbench-v0 --level 0 --set warm_start_batch_size=32",
    "team": "assistant_team-v0 --level 0",
}


def run(name: str, seed: int, runs: Path) -> dict[str, Any]:
    folder = runs / f"{name}-{seed}"
    if not (folder / "result.json").exists():
        command = ["train", *EXPERIMENTS[name].split(), "--seed", str(seed), "--out", str(folder)]
        resume = ["--resume"] if (folder / "config.json").exists() else []
        subprocess.run([sys.executable, "-m", "marl_bench", *command, *resume], check=True)
    result = json.loads((folder / "result.json").read_bytes())
    stages = {
        stage: {key: result[stage][key] for key in ("success", "ci95", "episodes")}
        | {"sampled": result[stage].get("sampled", {}).get("success")}
        for stage in ("base", "warm_start", "final")
        if result[stage]
    }
    return {**stages, "steps": result["steps"], "seconds": result["seconds"]}


def cell(scores: dict[str, Any] | None) -> str:
    if scores is None:
        return "not scored"
    low, high = scores["ci95"]
    return f"{100 * scores['success']:.1f} ({100 * low:.0f}-{100 * high:.0f})"


def rows(name: str, seeds: dict[str, Any]) -> Iterator[list[str]]:
    """A row a seed, and then their means."""
    gains = [r["final"]["success"] - r["warm_start"]["success"] for r in seeds.values()]
    for (seed, r), gain in zip(seeds.items(), gains, strict=True):
        sampled = [f"{100 * r[stage]['sampled']:.1f}" for stage in ("warm_start", "final")]
        rl = [cell(r["final"]), f"{100 * gain:+.1f}", ", ".join(sampled)] if r["steps"] else ["no RL", "", sampled[0]]
        yield [name, seed, cell(r.get("base")), cell(r["warm_start"]), *rl]
    if len(seeds) > 1 and all(r["steps"] for r in seeds.values()):
        means = [
            f"{100 * fmean(r[stage]['success'] for r in seeds.values() if stage in r):.1f}"
            for stage in ("base", "warm_start", "final")
        ]
        gained = paired_rates(gains, min(r["final"]["episodes"] for r in seeds.values()))
        shown = Rate(gained.mean, (gained.low, gained.high), signed=True)
        yield [f"**{name}**", "mean", *means, f"**{shown.number}** ({shown.interval})", ""]


def stored() -> dict[str, dict[str, Any]]:
    return json.loads(RESULTS.read_bytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    flags = parser.parse_args()
    for name in flags.experiments:
        finished = {str(seed): run(name, seed, flags.runs) for seed in flags.seeds}
        results = stored()
        results[name] = results.get(name, {}) | finished
        RESULTS.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
