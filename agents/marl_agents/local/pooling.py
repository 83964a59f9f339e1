"""Token sequences as unit vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from marl_agents.local.packing import row_passes
from marl_agents.local.scoring import Text


@torch.no_grad()
def mean_states(body: Any, sequences: Sequence[Sequence[int]], budget: int) -> np.ndarray:
    """(sequences, width): the mean of each one's last hidden states. `body` is a model without its head."""
    vectors = np.zeros((len(sequences), body.config.get_text_config().hidden_size), dtype=np.float32)
    for indices in row_passes([Text(tuple(ids), ()) for ids in sequences], budget):
        rows = [torch.tensor(sequences[index], device=body.device) for index in indices]
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
        states = body(input_ids=pad_sequence(rows, batch_first=True), attention_mask=mask).last_hidden_state
        vectors[indices] = torch.nn.functional.normalize((states.float() * mask[..., None]).sum(dim=1)).cpu().numpy()
    return vectors
