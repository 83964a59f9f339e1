"""The `nano` workload: where the time of one `grpo` cell of `core` goes, after its warm start.

OMP_NUM_THREADS=1 python benchmarks/speed/cell.py [TASK ...]
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from marl_agents.local.chat import ChatCodec
from marl_agents.local.decoding import Decoder
from marl_bench.runner import cell_runs
from marl_bench.runner.recipe import Job, read_recipe
from marl_bench.runner.stored import with_inputs
from marl_envs import GameEnv
from marl_trainers.run import stages
from marl_trainers.run.scoring import Scoring
from marl_trainers.step.update import Update

Parts = Mapping[str, Sequence[tuple[Any, str]]]
"""By name, the functions whose time it counts, each as its owner and its attribute."""
PARTS: Parts = {
    "Set-up": [(cell_runs, "make_trainer")],
    "Game": [(GameEnv, name) for name in ("reset", "step", "observe", "fork")],
    "Rendering": [(ChatCodec, "_render")],
    "Tokenising": [(ChatCodec, "prompts"), (ChatCodec, "decode")],
    "Decoding": [(Decoder, "complete")],
    "Update": [(Update, "backward"), (torch.optim.AdamW, "step")],
    "Saving": [(stages, "save_team")],
}
REST = "Rest"
SCORING: Parts = {"Of all, scoring": [(Scoring, "_evaluate")]}


@contextmanager
def timed(parts: Parts) -> Iterator[dict[str, float]]:
    """The processor seconds that the block spends in each of the `parts`. Of nested parts, the inner one counts."""
    seconds: dict[str, float] = defaultdict(float)
    entered, since = [REST], time.process_time()

    def book() -> None:
        nonlocal since
        now = time.process_time()
        seconds[entered[-1]] += now - since
        since = now

    def counted(name: str, function: Any) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            book()
            entered.append(name)
            try:
                return function(*arguments, **options)
            finally:
                book()
                entered.pop()

        return call

    with ExitStack() as patches:
        for name, places in parts.items():
            for owner, attribute in places:
                patches.enter_context(patch.object(owner, attribute, counted(name, getattr(owner, attribute))))
        yield seconds
        book()


def measure(job: Job) -> dict[str, float]:
    """The seconds of the `job`'s cell: in all, in each part, and in validation and testing."""
    with tempfile.TemporaryDirectory() as folder:
        cell_runs.run_start(Path(folder), job)
        with timed(PARTS) as seconds, timed(SCORING) as scoring:
            cell_runs.run_job(Path(folder), job, redo=False)
    by_part = {name: seconds[name] for name in (*PARTS, REST)}
    return {"Cell": sum(by_part.values())} | by_part | {name: scoring[name] for name in SCORING}


if __name__ == "__main__":
    recipe = read_recipe("core")
    columns = ["Task", "Cell", *PARTS, REST, *SCORING]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for task in sys.argv[1:] or recipe.environments:
        figures = measure(with_inputs(recipe.job(task, recipe.baseline, recipe.first_seed)))
        print(f"| {task} | {' | '.join(f'{value:.1f}' for value in figures.values())} |", flush=True)
