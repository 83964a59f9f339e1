"""Drawing replies token by token, with the log-probability of each."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, LogitsProcessorList

from marl_agents.local import forward, layers
from marl_agents.local.attention import one_by_one
from marl_agents.local.drafts import Draft, extend
from marl_agents.local.graphs import Graphs
from marl_agents.local.guessing import Guesser
from marl_agents.local.kernels import model as compiled
from marl_agents.local.packed import PackedWeights, without_copy
from marl_agents.local.stores import Cache
from marl_agents.local.switches import turned_off
from marl_agents.local.tree import Run, TokenTree, shared_length
from marl_agents.policy import Sampling

_CACHE_BYTES = 4 * 2**30
_PREFILL_TOKENS = 2048
_LOGITS_AT_ONCE = 2**25
_GUESSING_TOKENS = 32  # guesses fill a pass up to this size. Beyond it, a token costs nearly its share of a pass


def cache_bytes(device: torch.device) -> int:
    """For one role's cache and packed weights: half of what a GPU has free, or a fixed amount elsewhere."""
    if device.type != "cuda":
        return _CACHE_BYTES
    free, _ = torch.cuda.mem_get_info(device)
    held_unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (free + held_unused) // 2


class _Cursor:
    """Where a draft stands in the tree. `place` is its position in the batch."""

    def __init__(self, place: int, draft: Draft, prompt_path: np.ndarray) -> None:
        self.place, self.draft = place, draft
        self.node = int(prompt_path[-1])
        self._path = np.append(prompt_path, [0] * draft.limit)

    @property
    def left(self) -> int:
        """The most tokens that the draft may still draw."""
        return self.draft.limit - len(self.draft.tokens)

    @property
    def _depth(self) -> int:
        """The position of the draft's last token."""
        return len(self.draft.prompt) + len(self.draft.tokens) - 1

    def follow(self, tree: TokenTree) -> None:
        """Move to the node of the token just drawn."""
        self._path[self._depth] = self.node = tree.child(self.node, self.draft.tokens[-1])

    def run(self, tree: TokenTree, guess: Sequence[int]) -> Run:
        """The present node, and those of a `guess` after it."""
        node = self.node
        for depth, token in enumerate(guess, self._depth + 1):
            self._path[depth] = node = tree.child(node, token)
        return Run(self._path, self._depth, self._depth + 1 + len(guess))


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
        in_integers = forward.takes_integers(model) and compiled.serves(model)
        dtype = torch.int16 if in_integers else forward.compute_dtype(model)
        return PackedWeights.size(model, dtype, cache_bytes(model.device) // 2)

    @staticmethod
    def takes_kernels(model: Any) -> bool:
        """Whether that copy is a `CompiledModel` instead."""
        return Decoder.packed_bytes(model) > 0 and compiled.serves(model)

    def clear(self) -> None:
        self._packed: PackedWeights | compiled.CompiledModel | None = None
        self._tree, self._cache = TokenTree(), Cache()
        self._graphs: Graphs | None = None
        self.begun = False

    def begin(self) -> None:
        """Share out the memory, now that a rollout begins and the last update has freed its own."""
        dtype, packed_bytes = forward.compute_dtype(self._model), self.packed_bytes(self._model)
        self._trees = self.takes_trees(self._model)
        self._guessing_tokens = _GUESSING_TOKENS
        if self.takes_kernels(self._model):
            self._packed = compiled.CompiledModel(self._model)
            if dtype == torch.float32:  # the arithmetic is then most of a pass much sooner
                self._guessing_tokens //= 2
        elif packed_bytes:
            self._packed = PackedWeights(dtype)
        # The tokens that the cache may hold.
        self._budget = (cache_bytes(self._model.device) - packed_bytes) // (self._values_a_token * dtype.itemsize)
        self.begun = True

    def room_for(self, prompts: Sequence[tuple[int, ...]], limit: int) -> int:
        """How many of the first `prompts` fit in the cache together, with a reply of `limit` tokens each."""
        if not self._trees or sum(len(prompt) + limit for prompt in prompts) <= self._budget:
            return len(prompts)
        tree = TokenTree()
        for count, prompt in enumerate(prompts):
            tree.add(prompt)
            if len(tree) + (count + 1) * limit > self._budget:
                return count
        return len(prompts)

    def _make_room(self, drafts: Sequence[Draft]) -> None:
        """Unless the `drafts` fit as it is, empty the cache but for what it has of their prompts."""
        missing = {prompt: self._tree.missing(prompt) for prompt in dict.fromkeys(draft.prompt for draft in drafts)}
        if len(self._tree) + sum(missing.values()) + sum(draft.limit for draft in drafts) <= self._budget:
            return
        tree, kept = TokenTree(), list[int]()
        for prompt, count in missing.items():
            known = prompt[: len(prompt) - count]
            old_path, new = self._tree.add(known).path, tree.add(known)
            kept += old_path[new.start :].tolist()
        self._tree = tree
        self._cache.keep(kept)

    def complete(self, drafts: Sequence[Draft]) -> None:
        if not self.begun:
            self.begin()
        budget, trees = self._budget, self._trees
        for batch, tokens in self._batches(sorted(drafts, key=lambda draft: draft.prompt), budget, trees):
            if trees:
                # Inference mode starts each operation sooner. But without packed weights, autocast needs its cache.
                with torch.inference_mode() if self._packed and self._model.device.type == "cpu" else nullcontext():
                    if len(self._tree) + tokens > budget:
                        self._make_room(batch)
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
        prompts = list(dict.fromkeys(draft.prompt for draft in drafts))
        runs = dict(zip(prompts, self._tree.add_batch(prompts), strict=True))
        capacity = self._cache.capacity
        self._cache.reserve(len(self._tree) + sum(draft.limit for draft in drafts), budget)
        if self._cache.capacity != capacity and forward.takes_graphs(self._model):
            self._graphs = Graphs(self._model)
        live = [_Cursor(place, draft, runs[draft.prompt].path) for place, draft in enumerate(drafts)]
        guesser = Guesser(drafts, self._stop_ids)
        steps = self._steps(live, guesser)
        logits = self._prefill(steps, [run.start for run in runs.values()])
        while live := self._advance(live, steps, logits):
            steps = self._steps(live, guesser)
            logits = self._logits(steps, range(sum(step.stop - step.start for step in steps)), self._graphs)

    def _advance(self, live: list[_Cursor], steps: list[Run], logits: torch.Tensor) -> list[_Cursor]:
        """Extend each draft while `steps` hold its last node, whose `logits` are known. Returns those not done."""
        nodes = [node for path, start, stop in steps for node in path[start:stop].tolist()]
        row_of, ready = {node: row for row, node in enumerate(nodes)}, live
        while ready:
            rows = [row_of[cursor.node] for cursor in ready]
            extend([cursor.draft for cursor in ready], logits, rows, self._sampling, self._stop_ids)
            ready = [cursor for cursor in ready if not cursor.draft.done]
            for cursor in ready:
                cursor.follow(self._tree)
            ready = [cursor for cursor in ready if cursor.node in row_of]
        return [cursor for cursor in live if not cursor.draft.done]

    def _steps(self, live: list[_Cursor], guesser: Guesser) -> list[Run]:
        """The next pass: each draft's last token, and then a guess while there is room for one."""
        # Drafts that are still word for word the same reach the same node, and share its forward pass.
        distinct = {cursor.node: cursor for cursor in live}.values()
        room = 0 if self._graphs else self._guessing_tokens - len(distinct)  # a new shape would need a new graph
        if room > 0:  # wrong guesses stay in the cache, and must leave room for the replies
            room = min(room, self._cache.capacity - len(self._tree) - sum(cursor.left for cursor in live))
        steps = []
        for cursor in distinct:
            guess = guesser.guess(cursor.place, min(room, cursor.left - 1)) if room > 0 else []
            room -= len(guess)
            steps.append(cursor.run(self._tree, guess))
        return steps

    def _logits(self, runs: Sequence[Run], wanted: Sequence[int], graphs: Graphs | None = None) -> torch.Tensor:
        if isinstance(self._packed, compiled.CompiledModel):
            return self._packed.logits(self._tree, runs, wanted, self._cache)
        plan = forward.make_plan(self._model, self._tree, runs, wanted, self._cache, few_shapes=graphs is not None)
        if self._packed is not None:
            plan.project = self._packed.project
        elif plan.project is one_by_one:
            plan.project = without_copy
        return (graphs.logits(plan) if graphs else layers.logits(self._model, plan))[: len(wanted)]

    def _prefill(self, steps: list[Run], cached: list[int]) -> torch.Tensor:
        """The logits of each prompt's first step. The prompt is computed with it, but for its `cached` tokens."""
        logits = []
        chunk: list[Run] = []
        wanted: list[int] = []
        tokens = 0
        for (path, last_of_prompt, stop), known in zip(steps, cached, strict=True):
            start = min(known, last_of_prompt)  # a wholly cached prompt still runs its last token: no logits are kept
            while start < stop:
                end = min(stop, start + _PREFILL_TOKENS - tokens)
                chunk.append(Run(path, start, end))
                wanted += [tokens + position - start for position in range(max(start, last_of_prompt), end)]
                tokens, start = tokens + end - start, end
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
            extend([drafts[row] for row in rows], logits, rows, self._sampling, self._stop_ids)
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
