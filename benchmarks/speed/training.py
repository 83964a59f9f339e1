"""One training step of stock TRL, of padded rows and of our trainer, on the same transcripts.

python benchmarks/speed/training.py [--model qwen2.5-0.5b] [--workload math] [--set tasks=8]
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from arms import ARMS, TIED, Setup
from command import Run, parser, rounded, save
from floors import Rates, floors, measure_rates
from meter import free_memory
from workloads import Script


def compare(run: Run, script: Script, rates: Rates, arms: list[str], steps: int) -> dict[str, Any]:
    def measure(arm: Callable[[Setup], dict[str, Any]]) -> dict[str, Any]:
        free_memory()
        with tempfile.TemporaryDirectory() as folder:
            return arm(Setup(run.model(), script, run.dtype, steps, folder, run.in_integers))

    limits = floors(run.model(), script, run.fastest_dtype, rates)
    tokens = {
        "generated": sum(len(reply.token_ids) for reply in script.replies),
        "trained": sum(len(turn.token_ids) for group in script.groups for turn in group.judged),
    }
    results = {}
    for name in arms:
        results[name] = result = measure(ARMS[name])
        assert (counted := result.pop("tokens")) == tokens, f"{name} has {counted}, and the script has {tokens}"
        result["times_floor"] = {phase: result["seconds"][phase] / max(own.values()) for phase, own in limits.items()}
        print(name, rounded(result), flush=True)
    summary = {"tokens": tokens, "floor_seconds": limits, "arms": results}
    if "ours" in results:
        own = results["ours"]["seconds"]["step"]
        summary["speedup_over"] = {name: results[name]["seconds"]["step"] / own for name in arms if name != "ours"}
        if len(script.groups) > 1:
            summary["ours_with_half_tied"] = measure(TIED)
    return summary


def main(arguments: list[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--arm", action="append", choices=ARMS, help="by default, all")
    options.add_argument("--steps", type=int, help="the last is reported; by default 1 on a CPU and 3 elsewhere")
    given = options.parse_args(arguments)
    run = Run(given)
    steps, rates = given.steps or (1 if run.device.type == "cpu" else 3), measure_rates(run.device, run.fastest_dtype)
    results = run.each(lambda script: compare(run, script, rates, given.arm or list(ARMS), steps))
    save(
        Path(given.out), "training", results | {"steps": steps, "gflops": rates.flops / 1e9, "gb_s": rates.bytes / 1e9}
    )


if __name__ == "__main__":
    main()
