"""Giving each run its own run in Weights & Biases."""

import os
from pathlib import Path
from typing import Any

from marl_trainers.settings.plan import Plan

_opened: list[Any] = []


def open_wandb_run(plan: Plan) -> None:
    """Open a run for this `plan`, and finish the one of an earlier plan. A run that the user opened is left to them."""
    import wandb  # type: ignore[import-not-found, unused-ignore]

    if _opened and wandb.run is _opened.pop():
        wandb.finish()
    if wandb.run is None:
        about = {"environment": plan.start.env_id, "method": plan.update.algorithm}
        name = plan.place.run_name or Path(plan.place.output_dir).name
        _opened.append(wandb.init(project=os.environ.get("WANDB_PROJECT", plan.place.project), name=name, config=about))
