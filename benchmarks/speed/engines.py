"""Forcing replies on each way of generating. Every one still draws its token, which is then replaced."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any
from unittest.mock import patch

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessorList
from transformers.generation.continuous_batching import RequestState
from workloads import Engine, Ids

from marl_agents.local import drafts as drawing
from marl_agents.local.drafts import Draft
from marl_agents.local.policy import LocalPolicy

Generate = Callable[[list[list[int]]], Sequence[Sequence[int]]]


@dataclass
class _Dictated(Draft):
    reply: Ids = ()


def tree_engine(policy: LocalPolicy) -> Engine:
    draw = drawing._draw

    def dictate(drafts: Sequence[_Dictated], *arguments: torch.Tensor) -> torch.Tensor:
        return draw(drafts, *arguments).new_tensor([draft.reply[len(draft.tokens)] for draft in drafts])

    def engine(prompts: Sequence[Ids], replies: Sequence[Ids]) -> list[tuple[list[int], list[float]]]:
        limit = policy.sampling.max_completion_length
        drafts = [_Dictated(prompt, limit, Random(0), reply=r) for prompt, r in zip(prompts, replies, strict=True)]
        with patch.object(drawing, "_draw", dictate):
            policy.complete(drafts)
        return [(draft.tokens, draft.logprobs) for draft in drafts]

    return engine


def transformers_engine(model: Any, generate: Generate) -> Engine:
    """For a function that calls the model's `generate` or `generate_batch`."""

    def engine(prompts: Sequence[Ids], replies: Sequence[Ids]) -> list[tuple[Sequence[int], Ids]]:
        with _dictating(model, replies):
            return [(ids, ()) for ids in generate(list(map(list, prompts)))]

    return engine


@contextmanager
def _dictating(model: Any, replies: Sequence[Ids]) -> Iterator[None]:
    columns = iter(pad_sequence([torch.tensor(reply, device=model.device) for reply in replies]))
    update = RequestState.update_and_check_completion

    def favour(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return scores.scatter_(1, next(columns)[:, None], 1e4)

    def replace(state: Any, _: int, logprob: float | None) -> bool:
        reply = replies[int(state.request_id.removeprefix("req_"))]
        return update(state, reply[min(state.generated_len(), len(reply) - 1)], logprob)

    if manager := getattr(model, "_cached_continuous_batching_manager", None):
        manager._request_counter = 0
    with (
        patch.object(model, "generate", partial(model.generate, logits_processor=LogitsProcessorList([favour]))),
        patch.object(RequestState, "update_and_check_completion", replace),
    ):
        yield


class PaddedGenerate:
    """`generate` on padded rows. A row's keys and values last from one turn to the next."""

    def __init__(self, model: Any, config: Any) -> None:
        self._model, self._config = model, copy.deepcopy(config)
        self._config.return_dict_in_generate = True
        self._known: list[list[int]] = []
        self._ids = self._mask = torch.zeros(1, 0, dtype=torch.long, device=model.device)
        self._cache: Any = None

    def __call__(self, prompts: list[list[int]]) -> list[list[int]]:
        rows = [next((r for r, ids in enumerate(self._known) if p[: len(ids)] == ids), -1) for p in prompts]
        kept: dict[str, Any] = {}
        if -1 in rows:
            ids = mask = self._ids.new_zeros(len(prompts), 0)
        else:
            self._cache.batch_select_indices(self._ids.new_tensor(rows))
            ids, mask, kept = self._ids[rows], self._mask[rows], {"past_key_values": self._cache}
        new = [ids.new_tensor(prompt[known:]) for prompt, known in zip(prompts, mask.sum(1).tolist(), strict=True)]
        ids = torch.cat([ids, pad_sequence(new, True, padding_side="left")], 1)
        mask = torch.cat([mask, pad_sequence(list(map(torch.ones_like, new)), True, padding_side="left")], 1)
        output = self._model.generate(input_ids=ids, attention_mask=mask, generation_config=self._config, **kept)
        said = output.sequences[:, ids.shape[1] :]
        ends = torch.isin(said, said.new_tensor(self._config.eos_token_id)).long()
        real = ends.cumsum(1) == ends
        # The last token has not been through the model.
        self._ids, self._mask = output.sequences[:, :-1], torch.cat([mask, real], 1)[:, :-1]
        self._known = [row[own.bool()].tolist() for row, own in zip(self._ids, self._mask, strict=True)]
        self._cache = output.past_key_values
        return [row[own].tolist() for row, own in zip(said, real, strict=True)]
