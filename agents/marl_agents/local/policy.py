"""A local model as a policy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from marl_agents.local.chat import ChatCodec
from marl_agents.local.decoding import Decoder
from marl_agents.local.drafts import Draft
from marl_agents.local.pooling import mean_states
from marl_agents.local.scoring import Scorer, Text
from marl_agents.policy import Policy, Reply, Request, Sampling
from marl_envs import UsageError
from marl_envs.core.views import Messages


class LocalPolicy(Policy):
    """Plays one role. Keys and values are kept from turn to turn until `release`.

    `activate` is entered around every use of the model, to select the role's adapter and precision. `budget` is the
    number of tokens in a pass that scores or embeds.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        sampling: Sampling,
        activate: Callable[[], AbstractContextManager[Any]] = nullcontext,
        budget: int = 2048,
    ) -> None:
        self.model, self.sampling, self._activate, self._budget = model, sampling, activate, budget
        self.codec = ChatCodec(tokenizer, sampling.chat_template_kwargs, model.generation_config.eos_token_id)
        own = getattr(model.config.get_text_config(), "max_position_embeddings", None) or tokenizer.model_max_length
        self.context_length: int = min(own, sampling.context_length or own)
        self._decoder = Decoder(model, sampling, self.codec.stop_ids)

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        prompts = self.prompts(requests)
        drafts = [
            Draft(prompt, min(self.sampling.max_completion_length, self.context_length - len(prompt)), request.rng)
            for prompt, request in zip(prompts, requests, strict=True)
        ]
        self.complete([draft for draft in drafts if draft.limit > 0])
        return [self._reply(draft) for draft in drafts]

    def room_for(self, requests: Sequence[Request]) -> int:
        if not self._decoder.begun:
            with self.in_use():
                self._decoder.begin()
        prompts = self.codec.prompts([request.observation["messages"] for request in requests])
        return self._decoder.room_for(prompts, self.sampling.max_completion_length)

    def complete(self, drafts: Sequence[Draft]) -> None:
        with self.in_use():
            self._decoder.complete(drafts)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The model as this role's, with no gradient and no dropout."""
        training = self.model.training  # changing the mode visits every module, so it is left alone if it can be
        try:
            if training:
                self.model.eval()
            with torch.no_grad(), self._activate():
                yield
        finally:
            if training:
                self.model.train()

    def mean_logprobs(self, views: Sequence[Messages], replies: Sequence[tuple[int, ...]]) -> np.ndarray:
        """The mean token log-probability of each reply after its view. NaN where they overflow the context."""
        texts = [Text(*pair) for pair in zip(self.codec.prompts(views), replies, strict=True)]
        fitting = list(dict.fromkeys(text for text in texts if sum(map(len, text)) <= self.context_length))
        with self.in_use():
            scores = Scorer(self.model, self.sampling.temperature or 1.0, self._budget).logprobs(fitting)
        means = {text: logprobs.mean().item() for text, logprobs in zip(fitting, scores, strict=True)}
        return np.array([means.get(text, np.nan) for text in texts])

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """(texts, width), at unit length. A text over the context length keeps its end."""
        with self.in_use():
            ids = [reply[-self.context_length :] for reply in self.codec.replies(texts)]
            return mean_states(self.model.get_decoder(), ids, self._budget)

    def prompts(self, requests: Sequence[Request]) -> list[tuple[int, ...]]:
        return self.codec.prompts([request.observation["messages"] for request in requests])

    def check(self, request: Request) -> None:
        messages = request.observation["messages"]
        # A token is at least a byte, so a short prompt needs no tokenizing. The margin covers the template's text.
        if sum(len(message["content"].encode()) for message in messages) + 512 < self.context_length:
            return
        if (length := len(self.codec.prompts([messages])[0])) >= self.context_length:
            task = request.env.game_state.task.id
            raise UsageError(
                f"the first prompt of task {task} has {length} tokens, over the context length of {self.context_length}"
            )

    def release(self) -> None:
        self._decoder.clear()

    def _reply(self, draft: Draft) -> Reply:
        if not draft.tokens:
            return Reply("", "overflow")
        stopped = draft.tokens[-1] in self.codec.stop_ids
        text = self.codec.decode(draft.tokens)
        return Reply(text, "stop" if stopped else "length", draft.prompt, tuple(draft.tokens), tuple(draft.logprobs))
