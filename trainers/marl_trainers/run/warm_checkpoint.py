"""The checkpoint of a warm start that is under way, so that an interruption costs minutes and not hours."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import torch

from marl_envs.cache import staged
from marl_trainers.folder import RunFolder
from marl_trainers.models.loading import Base
from marl_trainers.run.checkpoints import damaged_file

logger = logging.getLogger("marl_trainers")
SAVE_SECONDS = 300
_STATE = "state.pt"


class WarmCheckpoint:
    """Keeps in `run` the `parameters` that `base` is learning, and the `state_dict` of each of the `learners`."""

    def __init__(
        self, run: RunFolder, base: Base, parameters: Sequence[torch.nn.Parameter], learners: Sequence[Any]
    ) -> None:
        self._run, self._path, self._base_mark = run, run.warm_checkpoint(base.roles[0]), base.mark
        self._parameters, self._learners = parameters, learners
        self._saved_at = time.monotonic()

    def restore(self) -> list[float]:
        """Go back to the checkpoint, if there is a usable one. Returns the losses of the steps up to it."""
        if not self._path.exists():
            return []
        file = damaged_file(self._path)
        if file is not None:
            logger.warning("%s is missing or damaged; the warm start begins again", file)
            return []
        state = torch.load(self._path / _STATE, map_location="cpu", weights_only=True)
        if state["base_mark"] != self._base_mark:
            logger.warning("the model has changed since %s was saved; the warm start begins again", self._path)
            return []
        with torch.no_grad():
            for parameter, saved in zip(self._parameters, state["parameters"], strict=True):
                parameter.copy_(saved)
        for learner, saved in zip(self._learners, state["learners"], strict=True):
            if saved:  # a gradient scaler has a state in float16 alone, and a resume may change the precision
                learner.load_state_dict(saved)
        return state["losses"]

    def save_if_due(self, losses: Sequence[float]) -> None:
        """Replace the checkpoint, if it is older than `SAVE_SECONDS`. `losses` are those of all steps so far."""
        if time.monotonic() - self._saved_at < SAVE_SECONDS:
            return
        state = {
            "base_mark": self._base_mark,
            "parameters": [parameter.detach() for parameter in self._parameters],
            "learners": [learner.state_dict() for learner in self._learners],
            "losses": losses,
        }
        with staged(self._path) as checkpoint:
            torch.save(state, checkpoint / _STATE)
            self._run.mark(checkpoint)
        self._saved_at = time.monotonic()
