"""The log-probabilities of given replies, with gradients if they are on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from marl_agents.local import attention, forward, packing
from marl_agents.local.attention import Store
from marl_agents.local.packing import Scored
from marl_agents.local.stores import Trunk
from marl_agents.local.tree import TokenTree

_LOGITS_AT_ONCE = 2**26
_LOGITS_IN_CPU_CACHE = 2**18


class Text(NamedTuple):
    """A reply to score that is not a played turn."""

    prompt_ids: tuple[int, ...]
    token_ids: tuple[int, ...]


class Pass(NamedTuple):
    """Some of the turns. The tensors have an entry for every reply token, turn after turn."""

    indices: list[int]
    logprobs: torch.Tensor
    entropies: torch.Tensor


@dataclass(frozen=True)
class Scorer:
    """Scores on prefix trees, or on padded rows for an architecture that they do not serve."""

    model: Any
    temperature: float = 1.0
    budget: int = 2048
    """Distinct tokens a pass."""
    autocast: Callable[[], AbstractContextManager[Any]] = nullcontext

    def passes(self, turns: Sequence[Scored]) -> Iterator[Pass]:
        """Run backward on each pass before taking the next. The gradient is whole once the iterator is exhausted."""
        if not attention.install(self.model):
            for indices in packing.row_passes(turns, self.budget):
                with self.autocast():
                    scores = self._on_rows([turns[index] for index in indices])
                yield Pass(indices, *scores)
            return
        for ids, passes in packing.tree_passes(turns, self.budget):
            trunk, store = Trunk(), None
            if ids:
                with self.autocast():
                    tree = TokenTree()
                    forward.hidden_states(self.model, forward.make_plan(self.model, tree, [tree.add(ids)], [], trunk))
                store = trunk.branches(len(ids))
            for indices in passes:
                with self.autocast():
                    scores = self._on_tree([turns[index] for index in indices], ids, store)
                yield Pass(indices, *scores)
            trunk.backward()

    @torch.no_grad()
    def logprobs(self, turns: Sequence[Scored]) -> list[torch.Tensor]:
        """(tokens,) for each turn."""
        found: dict[int, torch.Tensor] = {}
        for indices, logprobs, _ in self.passes(turns):
            found.update(zip(indices, logprobs.split([len(turns[i].token_ids) for i in indices]), strict=True))
        return [found[index] for index in range(len(turns))]

    def _on_tree(
        self, turns: Sequence[Scored], trunk: tuple[int, ...], store: Store | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        tree = TokenTree()
        tree.add(trunk)
        runs = [tree.add(turn.prompt_ids + turn.token_ids[:-1]) for turn in turns]
        nodes = [run.path[len(turn.prompt_ids) - 1 :] for run, turn in zip(runs, turns, strict=True)]
        wanted, rows = np.unique(np.concatenate(nodes), return_inverse=True)
        new = [run for run in runs if run.start < run.stop]
        hidden = forward.hidden_states(self.model, forward.make_plan(self.model, tree, new, wanted - len(trunk), store))
        return self._project(hidden, self.model.get_output_embeddings(), rows, turns)

    def _on_rows(self, turns: Sequence[Scored]) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = [torch.tensor(turn.prompt_ids + turn.token_ids[:-1], device=self.model.device) for turn in turns]
        ids = torch.nn.utils.rnn.pad_sequence(inputs, batch_first=True)
        mask = torch.nn.utils.rnn.pad_sequence([torch.ones_like(row) for row in inputs], batch_first=True)
        # The model's own logits, since an architecture may scale or cap them after its projection.
        logits = self.model(input_ids=ids, attention_mask=mask, use_cache=False).logits
        kept = torch.cat([logits[row, len(t.prompt_ids) - 1 : len(inputs[row])] for row, t in enumerate(turns)])
        return self._project(kept, torch.nn.Identity(), np.arange(len(kept)), turns)

    def _project(
        self, hidden: torch.Tensor, head: Any, rows: np.ndarray, turns: Sequence[Scored]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each reply token is scored from its row of `hidden`. Only one chunk's logits are in memory at a time."""
        targets = np.array([token for turn in turns for token in turn.token_ids])
        size = max(1, _LOGITS_AT_ONCE // self.model.config.get_text_config().vocab_size)
        chunks, order = hidden.split(size), np.argsort(rows, kind="stable")

        def score(chunk: torch.Tensor, at: torch.Tensor, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            return _Picked.apply(head(chunk), at, tokens, self.temperature)

        parts = []
        for number, chunk in enumerate(chunks):
            own = order[rows[order] // size == number]
            inputs = [chunk, *(torch.as_tensor(x, device=chunk.device) for x in (rows[own] % size, targets[own]))]
            again = chunk.requires_grad and number < len(chunks) - 1
            parts.append(checkpoint(score, *inputs, use_reentrant=False) if again else score(*inputs))
        back = torch.as_tensor(np.argsort(order), device=hidden.device)
        logprobs, entropies = (torch.cat(half)[back] for half in zip(*parts, strict=True))
        return logprobs, entropies


class _Picked(torch.autograd.Function):
    """The log-probabilities of `tokens` in the rows `at`, and those rows' entropies, which have no gradient.

    Only a few rows are in float32 at a time, and the backward pass needs only the logits as they came.
    """

    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, at: torch.Tensor, tokens: torch.Tensor, temperature: float) -> Any:
        totals, entropies = [], []
        for scaled in _pieces(logits, temperature):
            logprobs = scaled.log_softmax(-1)
            totals.append(scaled.amax(-1) - logprobs.amax(-1))
            entropies.append(-logprobs.mul_(scaled.softmax(-1)).sum(-1))
        entropy = torch.cat(entropies)[at]
        ctx.temperature = temperature
        ctx.save_for_backward(logits, at, tokens)
        ctx.mark_non_differentiable(entropy)
        return logits[at, tokens].float() / temperature - torch.cat(totals)[at], entropy

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor, _: torch.Tensor) -> Any:
        logits, at, tokens = ctx.saved_tensors
        grad, by_logit = grad / ctx.temperature, torch.empty_like(logits)
        by_row = grad.new_zeros(len(logits)).index_add_(0, at, grad)
        first = 0
        for scaled in _pieces(logits, ctx.temperature):
            end = first + len(scaled)
            part, own = scaled.softmax(-1).mul_(-by_row[first:end, None]), (at >= first) & (at < end)
            by_logit[first:end] = part.index_put_((at[own] - first, tokens[own]), grad[own], accumulate=True)
            first = end
        return by_logit, None, None, None


def _pieces(logits: torch.Tensor, temperature: float) -> Iterator[torch.Tensor]:
    for piece in logits.split(max(1, _LOGITS_IN_CPU_CACHE // logits.shape[1])) if logits.is_cpu else [logits]:
        yield piece.float() if temperature == 1 else piece.float() / temperature
