"""The log-probabilities of given replies, with gradients if they are on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from marl_agents.local import forward, layers, packing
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
        if not layers.serves(self.model):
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
                    layers.hidden_states(self.model, forward.make_plan(self.model, tree, [tree.add(ids)], [], trunk))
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
        plan = forward.make_plan(self.model, tree, new, wanted - len(trunk), store)
        hidden, head = layers.hidden_states(self.model, plan), self.model.get_output_embeddings()
        return self._project(hidden, lambda chunk: plan.project(chunk, (head,))[0], rows, turns)

    def _on_rows(self, turns: Sequence[Scored]) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = [turn.prompt_ids + turn.token_ids[:-1] for turn in turns]
        threshold = forward.longrope_threshold(self.model) or max(map(len, inputs))
        # A token is scored as it was drawn: with the short frequencies for as long as all before it was short.
        short = {row: ids[:threshold] for row, ids in enumerate(inputs) if len(turns[row].prompt_ids) <= threshold}
        long = {row: ids for row, ids in enumerate(inputs) if len(ids) > threshold}
        short_logits, long_logits = self._padded_logits(short), self._padded_logits(long)
        pieces = []
        for row, turn in enumerate(turns):
            first = len(turn.prompt_ids) - 1
            if row in short:
                pieces.append(short_logits[row][first:])
            if row in long:
                pieces.append(long_logits[row][max(first, threshold) :])
        kept = torch.cat(pieces)
        return self._project(kept, torch.nn.Identity(), np.arange(len(kept)), turns)

    def _padded_logits(self, rows: Mapping[int, tuple[int, ...]]) -> dict[int, torch.Tensor]:
        """(tokens, vocabulary) for each row of ids, from one pass."""
        if not rows:
            return {}
        inputs = [torch.tensor(ids, device=self.model.device) for ids in rows.values()]
        padded = torch.nn.utils.rnn.pad_sequence(inputs, batch_first=True)
        mask = torch.nn.utils.rnn.pad_sequence([torch.ones_like(ids) for ids in inputs], batch_first=True)
        # The model's own logits, since an architecture may scale or cap them after its projection.
        logits = self.model(input_ids=padded, attention_mask=mask, use_cache=False).logits
        return {row: own[: len(rows[row])] for row, own in zip(rows, logits, strict=True)}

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
    """The log-probabilities of `tokens` in the rows `at`, and those rows' entropies.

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
        ctx.set_materialize_grads(False)  # so that entropies cost nothing unless the loss uses them
        return logits[at, tokens].float() / temperature - torch.cat(totals)[at], entropy

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor | None, entropy_grad: torch.Tensor | None) -> Any:
        logits, at, tokens = ctx.saved_tensors

        def by_row(by_token: torch.Tensor) -> torch.Tensor:
            return by_token.new_zeros(len(logits)).index_add_(0, at, by_token)[:, None]

        grad = torch.zeros(len(at), device=logits.device) if grad is None else grad / ctx.temperature
        row_grad, by_logit = by_row(grad), torch.empty_like(logits)
        row_entropy_grad = None if entropy_grad is None else by_row(entropy_grad / ctx.temperature)
        first = 0
        for scaled in _pieces(logits, ctx.temperature):
            end = first + len(scaled)
            part, own = scaled.softmax(-1).mul_(-row_grad[first:end]), (at >= first) & (at < end)
            if row_entropy_grad is not None:  # dH/dz = -p log p - p H
                probabilities = scaled.softmax(-1)
                terms = torch.special.entr(probabilities)
                part += row_entropy_grad[first:end] * (terms - probabilities * terms.sum(-1, keepdim=True))
            by_logit[first:end] = part.index_put_((at[own] - first, tokens[own]), grad[own], accumulate=True)
            first = end
        return by_logit, None, None, None


def _pieces(logits: torch.Tensor, temperature: float) -> Iterator[torch.Tensor]:
    for piece in logits.split(max(1, _LOGITS_IN_CPU_CACHE // logits.shape[1])) if logits.is_cpu else [logits]:
        yield piece.float() if temperature == 1 else piece.float() / temperature
