"""A role's process. It imports nothing heavy until `run`, so one that is not ready is one that Ray cannot place."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marl_envs import UsageError
from marl_trainers.settings.request import Request


@dataclass(frozen=True)
class Job:
    """What the driver asks of one actor."""

    request: Request
    callbacks: Any
    mailbox: Any
    adapters: Sequence[str]
    """The roles that it plays for. There are none unless it is the explorer."""
    workplace: str


class Actor:
    def run(self, job: Job) -> dict[str, Any]:
        """Do the `job`. Returns the role's last `weights`, and its `steps` and generated `tokens`."""
        if not (Path(job.workplace).is_dir() and Path(job.request.model).is_dir()):
            raise UsageError(
                f"every node of the cluster must see {job.workplace} and the run folder, at the same paths"
            )
        os.chdir(job.workplace)
        from marl_trainers.cotraining.learners import learn

        return learn(job.request, job.callbacks, job.mailbox, job.adapters)
