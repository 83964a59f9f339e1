"""A learned value of a chat: a linear head on the hidden state of its last token."""

import copy
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn.utils.rnn import pad_sequence

from marl_agents import Turn
from marl_agents.local import forward, layers, packing
from marl_agents.local.policy import LocalPolicy
from marl_agents.local.scoring import Text
from marl_agents.local.tree import TokenTree
from marl_envs.core.views import Messages
from marl_trainers.models.weights import Weights
from marl_trainers.signals import Trunk

_MINIBATCHES, _LEAST_VIEWS = 16, 16
_HEAD_STEP = 0.1  # about the most that one step of the head moves a prediction


class ModelValueHead:
    """The `ValueHead` of a run.

    Args:
        policy: Renders the views, and with the trunk `policy` also gives their hidden states.
        weights: Those of the policy.
        learning_rate: Of the copy, or with the trunk `policy` of the head. `None` suits the head's width.
        budget: Distinct tokens in one pass.
    """

    def __init__(
        self, policy: LocalPolicy, weights: Weights, trunk: Trunk, learning_rate: float | None, budget: int
    ) -> None:
        self._policy, self._autocast, self._budget = policy, weights.autocast, budget
        width = policy.model.get_output_embeddings().weight.shape[1]
        # The last entry is the bias.
        self._head = torch.zeros(width + 1, device=weights.base.device, requires_grad=True)
        head_rate = learning_rate if trunk == "policy" and learning_rate else _HEAD_STEP / width
        groups: list[dict[str, Any]] = [{"params": [self._head], "lr": head_rate}]
        self._copy = None
        if trunk == "copy":
            with policy.in_use():
                self._copy = _trainable_copy(policy.model)
            groups.append({"params": [p for p in self._copy.parameters() if p.requires_grad], "lr": learning_rate})
        self._parameters = [parameter for group in groups for parameter in group["params"]]
        self._optimiser = torch.optim.Adam(groups)
        self._predicted: tuple[list[Text], np.ndarray] | None = None
        """The last prediction, while it holds. A fit is mostly of the views that were just predicted."""

    def predict(self, turns: Sequence[Turn], views: Sequence[Messages]) -> np.ndarray:
        """(views,): the value of each of `views`."""
        texts, values = self._texts(views), np.zeros(len(views))
        if self._predicted is not None and self._predicted[0] == texts:
            return self._predicted[1].copy()
        with torch.no_grad():
            for indices, predicted in self._passes(texts):
                values[indices] = predicted.cpu().numpy()
        if self._copy is not None:  # the policy's own trunk may change at any time
            self._predicted = texts, values.copy()
        return values

    def fit(self, turns: Sequence[Turn], views: Sequence[Messages], targets: ArrayLike) -> float:
        """Go once through `views` in minibatches. Returns the mean squared error that they had from their `targets`."""
        wanted = np.asarray(targets, dtype=np.float32)
        error = float(np.mean((self.predict(turns, views) - wanted) ** 2))
        self._predicted = None
        # Neighbouring views are of one episode, and share a prefix that a pass computes once.
        texts, size = self._texts(views), max(_LEAST_VIEWS, -(-len(views) // _MINIBATCHES))
        firsts = range(0, len(texts), size)
        for first in Random(len(texts)).sample(firsts, len(firsts)):
            batch = torch.as_tensor(wanted[first : first + size], device=self._head.device)
            for indices, predicted in self._passes(texts[first : first + size]):
                ((predicted - batch[indices]).square().sum() / size).backward()
            torch.nn.utils.clip_grad_norm_(self._parameters, 1.0)
            self._optimiser.step()
            self._optimiser.zero_grad()
        return error

    def state_dict(self) -> dict[str, Any]:
        """What has been learned, and the optimiser's state."""
        return {"parameters": [p.detach() for p in self._parameters], "optimiser": self._optimiser.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take on a `state` from `state_dict`."""
        self._predicted = None
        for parameter, saved in zip(self._parameters, state["parameters"], strict=True):
            parameter.data.copy_(saved)
        self._optimiser.load_state_dict(state["optimiser"])

    def _texts(self, views: Sequence[Messages]) -> list[Text]:
        """A view over the context length keeps its end."""
        return [Text(ids[-self._policy.context_length :], ()) for ids in self._policy.codec.prompts(views)]

    def _passes(self, texts: Sequence[Text]) -> Iterator[tuple[list[int], torch.Tensor]]:
        """The places in `texts` that each pass takes, and their values."""
        if layers.serves(self._policy.model):
            passes = [indices for family in packing.tree_passes(texts, self._budget) for indices in family.passes]
        else:
            passes = packing.row_passes(texts, self._budget)
        for indices in passes:
            with self._policy.in_use() if self._copy is None else self._autocast():
                states_BW = _last_states(self._copy or self._policy.model, [texts[i].prompt_ids for i in indices])
            features_BW = torch.nn.functional.layer_norm(states_BW.float(), states_BW.shape[1:])
            yield indices, features_BW @ self._head[:-1] + self._head[-1]


def _trainable_copy(model: Any) -> Any:
    """A frozen base under adapters is shared, not copied."""
    frozen = {id(parameter): parameter for parameter in model.parameters() if not parameter.requires_grad}
    twin = copy.deepcopy(model, frozen)
    for parameter in twin.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    return twin.eval()


def _last_states(model: Any, sequences: Sequence[tuple[int, ...]]) -> torch.Tensor:
    """(sequences, width): the hidden state at each one's last token."""
    if layers.serves(model):
        tree = TokenTree()
        runs = [tree.add(ids) for ids in sequences]
        new = [run for run in runs if run.start < run.stop]
        plan = forward.make_plan(model, tree, new, [run.path[-1] for run in runs])
        return layers.hidden_states(model, plan)[: len(sequences)]
    rows = [torch.tensor(ids, device=model.device) for ids in sequences]
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
    states = model.get_decoder()(input_ids=pad_sequence(rows, batch_first=True), attention_mask=mask, use_cache=False)
    return states.last_hidden_state[torch.arange(len(rows)), mask.sum(dim=1) - 1]
