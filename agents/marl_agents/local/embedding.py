"""Texts as unit vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModel

from marl_agents.local.models import best_device, load_model
from marl_agents.local.pooling import mean_states

_MAX_TOKENS = 512


class Encoder:
    """Any `transformers` model by its id or folder, such as a sentence encoder."""

    def __init__(self, name: str) -> None:
        model, self._tokenizer = load_model(name, AutoModel, dtype=torch.float32)
        self._model: Any = model.to(best_device()).eval()

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        ids = self._tokenizer([text or " " for text in texts], truncation=True, max_length=_MAX_TOKENS)["input_ids"]
        return mean_states(self._model, ids, 4 * _MAX_TOKENS)
