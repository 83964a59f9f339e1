"""Drawing replies token by token, with the log-probability of each."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, LogitsProcessorList

from marl_agents.local import forward, layers
from marl_agents.local.graphs import Graphs
from marl_agents.local.packed import PackedWeights
from marl_agents.local.stores import Cache
from marl_agents.local.switches import turned_off
from marl_agents.local.tree import Run, TokenTree, shared_length
from marl_agents.policy import Sampling

_CACHE_BYTES = 4 * 2**30
_PREFILL_TOKENS = 2048
_LOGITS_AT_ONCE = 2**25
_STRETCH = 128  # a running sum over the whole vocabulary would take longer than its softmax


@dataclass
class Draft:
    """A reply being written."""

    prompt: tuple[int, ...]
    limit: int
    rng: Random
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    done: bool = False

    @property
    def ids(self) -> tuple[int, ...]:
        return (*self.prompt, *self.tokens)


def cache_bytes(device: torch.device) -> int:
    """For one role's cache and packed weights: half of what a GPU has free, or a fixed amount elsewhere."""
    if device.type != "cuda":
        return _CACHE_BYTES
    free, _ = torch.cuda.mem_get_info(device)
    held_unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (free + held_unused) // 2


class Decoder:
    """Completes drafts for one set of weights. `clear` it when they change."""

    def __init__(self, model: Any, sampling: Sampling, stop_ids: Collection[int]) -> None:
        self._model, self._sampling, self._stop_ids = model, sampling, stop_ids
        config, (heads, depth) = model.config.get_text_config(), forward.key_shape(model)
        self._values_a_token = 2 * config.num_hidden_layers * heads * depth
        self._max_rows = max(1, _LOGITS_AT_ONCE // config.vocab_size)
        self.clear()

    @staticmethod
    def takes_trees(model: Any) -> bool:
        """Whether `model` decodes from a cache of tree nodes. Otherwise its own `generate` runs on padded rows."""
        return layers.serves(model) and "tree_decoding" not in turned_off(model)

    @staticmethod
    def packed_bytes(model: Any) -> int:
        """The size of the `PackedWeights` that `model` would decode from, or 0 for none."""
        if not Decoder.takes_trees(model):
            return 0
        return PackedWeights.size(model, forward.compute_dtype(model), cache_bytes(model.device) // 2)

    def clear(self) -> None:
        self._packed: PackedWeights | None = None
        self._budget = 0  # the tokens that the cache may hold
        self._evict()

    def _begin(self) -> None:
        """Share out the memory, now that a rollout begins and the last update has freed its own."""
        dtype, packed_bytes = forward.compute_dtype(self._model), self.packed_bytes(self._model)
        self._trees = self.takes_trees(self._model)
        self._packed = PackedWeights(dtype) if packed_bytes else None
        self._budget = (cache_bytes(self._model.device) - packed_bytes) // (self._values_a_token * dtype.itemsize)

    def _evict(self) -> None:
        self._tree, self._cache = TokenTree(), Cache()
        self._graphs: Graphs | None = None

    def complete(self, drafts: Sequence[Draft]) -> None:
        if not self._budget:
            self._begin()
        budget, trees = self._budget, self._trees
        for batch, tokens in self._batches(sorted(drafts, key=lambda draft: draft.prompt), budget, trees):
            if len(self._tree) + tokens > budget:
                prompts = {draft.prompt for draft in batch}
                if len(self._tree) + sum(map(self._tree.missing, prompts)) + sum(d.limit for d in batch) > budget:
                    self._evict()
            if trees:
                # Inference mode starts each operation sooner. But without packed weights, autocast needs its cache.
                with torch.inference_mode() if self._packed and self._model.device.type == "cpu" else nullcontext():
                    self._on_tree(batch, budget)
            else:
                self._on_rows(batch)

    def _batches(self, drafts: Sequence[Draft], budget: int, trees: bool) -> Iterator[tuple[list[Draft], int]]:
        """Batches whose keys and values fit an empty cache, each with its number of tokens."""
        batch: list[Draft] = []
        tokens = 0
        for draft in drafts:
            needed = len(draft.prompt) + draft.limit
            shared = shared_length(batch[-1].prompt, draft.prompt) if batch and trees else 0
            if batch and (tokens + needed - shared > budget or len(batch) == self._max_rows):
                yield batch, tokens
                batch, tokens, shared = [], 0, 0
            batch.append(draft)
            tokens += needed - shared
        if batch:
            yield batch, tokens

    def _on_tree(self, drafts: list[Draft], budget: int) -> None:
        runs = {prompt: self._tree.add(prompt) for prompt in dict.fromkeys(draft.prompt for draft in drafts)}
        capacity = self._cache.capacity
        self._cache.reserve(len(self._tree) + sum(draft.limit for draft in drafts), budget)
        if self._cache.capacity != capacity and forward.takes_graphs(self._model):
            self._graphs = Graphs(self._model)
        logits = self._prefill(list(runs.values()))
        place = {prompt: index for index, prompt in enumerate(runs)}
        rows = [place[draft.prompt] for draft in drafts]
        live = [(draft, np.append(runs[draft.prompt].path, [0] * draft.limit)) for draft in drafts]
        while True:
            self._sample([draft for draft, _ in live], logits, rows)
            if not (live := [(draft, path) for draft, path in live if not draft.done]):
                return
            # Drafts that are still word for word the same reach the same node, and share its forward pass.
            steps: dict[int, tuple[int, Run]] = {}
            rows = []
            for draft, path in live:
                end = len(draft.prompt) + len(draft.tokens)
                path[end - 1] = node = self._tree.child(int(path[end - 2]), draft.tokens[-1])
                rows.append(steps.setdefault(node, (len(steps), Run(path, end - 1, end)))[0])
            logits = self._logits([run for _, run in steps.values()], range(len(steps)), self._graphs)

    def _logits(self, runs: Sequence[Run], wanted: Sequence[int], graphs: Graphs | None = None) -> torch.Tensor:
        plan = forward.make_plan(self._model, self._tree, runs, wanted, self._cache, few_shapes=graphs is not None)
        if self._packed is not None:
            plan.project = self._packed.project
        return (graphs.logits(plan) if graphs else layers.logits(self._model, plan))[: len(wanted)]

    def _prefill(self, runs: list[Run]) -> torch.Tensor:
        """Compute the new tokens of each prompt, and return the logits after each prompt's last token."""
        logits = []
        chunk: list[Run] = []
        wanted: list[int] = []
        tokens = 0
        for path, start, stop in runs:
            start = min(start, stop - 1)  # a wholly cached prompt still needs its last token run: logits are not kept
            while start < stop:
                end = min(stop, start + _PREFILL_TOKENS - tokens)
                chunk.append(Run(path, start, end))
                tokens, start = tokens + end - start, end
                wanted += [tokens - 1] * (end == stop)
                if tokens == _PREFILL_TOKENS:
                    logits.append(self._logits(chunk, wanted))
                    chunk, wanted, tokens = [], [], 0
        return torch.cat([*logits, self._logits(chunk, wanted)] if chunk else logits)

    def _on_rows(self, drafts: list[Draft]) -> None:
        """For architectures that trees cannot serve: padded rows, in batches whose rows cannot affect each other."""
        threshold = forward.longrope_threshold(self._model)
        while live := [draft for draft in drafts if not draft.done]:
            # A row near the end of the context, or of longrope's short range, must not be carried past it by others.
            alike: dict[tuple[int, int | None], list[Draft]] = defaultdict(list)
            for draft in live:
                short = threshold is not None and len(draft.ids) <= threshold
                alike[draft.limit - len(draft.tokens), threshold if short else None].append(draft)
            for (steps, longest), batch in alike.items():
                width = max(len(draft.ids) for draft in batch)
                self._generate(batch, steps if longest is None else min(steps, longest - width + 1))

    def _generate(self, drafts: list[Draft], steps: int) -> None:
        """Add up to `steps` tokens to each draft with the model's own `generate`, made to follow our draws."""
        width, stop = max(len(draft.ids) for draft in drafts), min(self._stop_ids)
        ids = torch.tensor([(stop,) * (width - len(draft.ids)) + draft.ids for draft in drafts])
        mask = torch.arange(width) >= torch.tensor([[width - len(draft.ids)] for draft in drafts])

        def choose(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            rows = [row for row, draft in enumerate(drafts) if not draft.done]
            self._sample([drafts[row] for row in rows], logits, rows)
            chosen = torch.tensor([[stop if draft.done else draft.tokens[-1]] for draft in drafts])
            return torch.full_like(logits, -torch.inf).scatter(1, chosen.to(logits.device), 0.0)

        base = self._model.get_base_model() if hasattr(self._model, "get_base_model") else self._model
        own, base.generation_config = base.generation_config, GenerationConfig()  # it may add penalties of its own
        try:
            base.generate(
                input_ids=ids.to(base.device),
                attention_mask=mask.long().to(base.device),
                logits_processor=LogitsProcessorList([choose]),
                max_new_tokens=steps,
                eos_token_id=stop,
                pad_token_id=stop,
                use_cache=True,
            )
        finally:
            base.generation_config = own

    def _sample(self, drafts: Sequence[Draft], logits: torch.Tensor, rows: Sequence[int]) -> None:
        """Extend each draft by one token, drawn from its row of `logits` with its own random stream."""
        temperature, top_p = self._sampling.temperature, self._sampling.top_p
        index = torch.tensor(rows, device=logits.device)
        logprobs = (logits if temperature in (0, 1) else logits / temperature).log_softmax(-1)
        if temperature and top_p < 1:
            ranked, order = logprobs.exp().sort(-1, descending=True)
            beyond = ranked.cumsum(-1) - ranked >= top_p
            logprobs = logprobs.masked_fill(beyond.scatter(-1, order, beyond), -torch.inf).log_softmax(-1)
        tokens = self._draw(drafts, logprobs, index) if temperature else logprobs.argmax(-1)[index]
        for draft, token, logprob in zip(drafts, tokens.tolist(), logprobs[index, tokens].tolist(), strict=True):
            draft.tokens.append(token)
            draft.logprobs.append(logprob)
            draft.done = token in self._stop_ids or len(draft.tokens) == draft.limit

    def _draw(self, drafts: Sequence[Draft], logprobs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """By the inverse distribution function: first a stretch of the vocabulary, then a token in it."""
        size = math.gcd(logprobs.shape[1], _STRETCH)
        stretches = logprobs.softmax(-1).unflatten(1, (-1, size))
        points = torch.tensor([[1 - draft.rng.random()] for draft in drafts], device=logprobs.device)
        stretch, points = _locate(stretches.sum(-1)[rows], points)
        return stretch * size + _locate(stretches[rows, stretch], points)[0]


def _locate(masses: torch.Tensor, points: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The entry of each row in which a share in (0, 1] of its mass is reached, and the share of that entry."""
    edges = torch.nn.functional.pad(masses.cumsum(-1), (1, 0))
    points = points * edges[:, -1:]
    after = torch.searchsorted(edges, points)
    low, high = edges.gather(1, after - 1), edges.gather(1, after)
    return after[:, 0] - 1, (points - low) / (high - low)
