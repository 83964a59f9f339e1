"""The learning runs of docs/results.md.

python benchmarks/reference/learning.py EXPERIMENT ... [--data FOLDER] [--runs DIR] [--seeds N ...]

It runs the seeds that DIR lacks, and copies their scores into benchmarks/results/learning.json. An experiment on
public data needs that set's folder.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from marl_trainers.folder import RunFolder

RESULTS = Path(__file__).parents[1] / "results" / "learning.json"
SMOL = "--model HuggingFaceTB/SmolLM2-135M-Instruct"
ON_PUBLIC_DATA = {
    "ddxplus": f"doctor_patient-v0 {SMOL} --set eval_samples=0",
    "bfcl": f"toolbench-v0 {SMOL} --set eval_samples=0",
}
EXPERIMENTS = ON_PUBLIC_DATA | {
    "math-successes": "math_hier-v0 --level 0 --steps 0 --set warm_start_successes_only=true",
    "smol": f"math_hier-v0 --level 0 {SMOL}",
}


def run(name: str, seed: int, runs: Path, data: str | None) -> dict[str, Any]:
    folder = RunFolder(runs / f"{name}-{seed}")
    if folder.read_result() is None:
        command = ["train", *EXPERIMENTS[name].split(), "--seed", str(seed), "--out", str(folder.path)]
        if data:  # the untrained model is slow to score, and the same on every seed
            command += ["--data", data, "--set", f"score_base={json.dumps(seed == 0)}"]
        resume = ["--resume"] if folder.config.exists() else []
        subprocess.run([sys.executable, "-m", "marl_bench", *command, *resume], check=True)
    result = folder.read_result() or {}
    stages = {
        stage: {key: result[stage][key] for key in ("success", "ci95", "episodes")}
        | {"sampled": result[stage].get("sampled", {}).get("success")}
        for stage in ("base", "warm_start", "final")
        if result[stage]
    }
    return {**stages, "steps": result["steps"], "seconds": result["seconds"]}


def stored() -> dict[str, dict[str, Any]]:
    return json.loads(RESULTS.read_bytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--data")
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    flags = parser.parse_args()
    if any((name in ON_PUBLIC_DATA) != bool(flags.data) for name in flags.experiments):
        parser.error(f"--data goes with {' or '.join(ON_PUBLIC_DATA)}, and with no other experiment")
    for name in flags.experiments:
        finished = {str(seed): run(name, seed, flags.runs, flags.data) for seed in flags.seeds}
        results = stored()
        results[name] = results.get(name, {}) | finished
        RESULTS.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
