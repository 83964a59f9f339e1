"""The learning figures of docs/results.md: runs the seeds that are missing, and prints the table.

python benchmarks/learning.py [EXPERIMENT ...] [--runs DIR] [--seeds N ...]

A finished run in DIR is copied into results/learning.json. With no experiment named, it only prints that file.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

RESULTS = Path(__file__).parent / "results" / "learning.json"
SMOL = "--model HuggingFaceTB/SmolLM2-135M-Instruct"
EXPERIMENTS = {
    "math": "math_hier-v0 --level 0",
    "math-successes": "math_hier-v0 --level 0 --steps 0 --set warm_start_successes_only=true",
    "smol": f"math_hier-v0 --level 0 {SMOL}",
    "doctor": "doctor_patient-v0 --level 0",
    "research": "deep_research-v0 --level 0",
    "ecommerce": "ecommerce-v0 --level 0",
    "toolbench": "toolbench-v0 --level 0",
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


def table(results: dict[str, dict[str, Any]]) -> str:
    lines = ["| Experiment | Seed | Base | Warm start | After RL | Gain | Sampled: warm start, RL |", "|---" * 7 + "|"]
    for name, seeds in results.items():
        gains = [100 * (r["final"]["success"] - r["warm_start"]["success"]) for r in seeds.values()]
        for (seed, r), gain in zip(seeds.items(), gains, strict=True):
            sampled = [f"{100 * r[stage]['sampled']:.1f}" for stage in ("warm_start", "final")]
            rl = [cell(r["final"]), f"{gain:+.1f}", ", ".join(sampled)] if r["steps"] else ["no RL", "", sampled[0]]
            lines.append(f"| {' | '.join([name, seed, cell(r.get('base')), cell(r['warm_start']), *rl])} |")
        if len(seeds) > 1 and all(r["steps"] for r in seeds.values()):
            means = [
                100 * fmean(r[stage]["success"] for r in seeds.values() if stage in r)
                for stage in ("base", "warm_start", "final")
            ]
            lines.append(f"| **{name}** | mean | {' | '.join(f'{m:.1f}' for m in means)} | **{fmean(gains):+.1f}** | |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", metavar="|".join(EXPERIMENTS))
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    flags = parser.parse_args()
    results = json.loads(RESULTS.read_bytes()) if RESULTS.exists() else {}
    for name in flags.experiments:
        results[name] = results.get(name, {}) | {str(seed): run(name, seed, flags.runs) for seed in flags.seeds}
        RESULTS.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    print(table(results))
