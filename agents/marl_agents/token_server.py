"""A local policy's replies, drawn by vLLM: token ids in, token ids and log-probabilities out."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import openai

from marl_agents.policy import Policy, Reply, Request, Sampling
from marl_agents.remote import RemotePolicy, first_choice, post

if TYPE_CHECKING:
    from marl_agents.local.policy import LocalPolicy

PLAIN_SAMPLING = {
    "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0, "presence_penalty": 0.0,
    "frequency_penalty": 0.0, "watermarking": False,
}  # fmt: skip
"""The server would take whatever a request leaves out from the model's generation config."""
Ids = tuple[int, ...]
Generate = Callable[[Sequence[Ids], Sequence[dict[str, Any]]], list[tuple[Ids, tuple[float, ...]]]]
"""From prompts, and the fields of vLLM's `SamplingParams` for each, to each reply's ids and log-probabilities."""


class TokenPolicy(RemotePolicy):
    """Plays as `local` would, on vLLM's server. Set `model` to the server's name for the weights."""

    def __init__(self, local: "LocalPolicy", url: str, sampling: Sampling) -> None:
        super().__init__("", url, sampling)
        self.local = local

    async def complete(self, client: openai.AsyncOpenAI, request: Request) -> Reply:
        (prompt,) = self.local.prompts([request])
        settings = _settings(self.local, prompt, request)
        if settings is None:
            return Reply("", "overflow")
        body = {"model": self.model, "prompt": prompt, "return_token_ids": True, **settings, **PLAIN_SAMPLING}
        choice = first_choice(await post(client, "/completions", body))
        if tuple(choice["prompt_token_ids"]) != prompt:
            raise ValueError("the server changed the prompt")
        ids, logprobs = tuple(choice["token_ids"]), tuple(choice["logprobs"]["token_logprobs"])
        return _checked_reply(self.local, prompt, ids, logprobs, settings["max_tokens"])


class InProcessPolicy(Policy):
    """Plays as `local` would, on a vLLM in this process, which `generate` asks."""

    def __init__(self, local: "LocalPolicy", generate: Generate) -> None:
        self._local, self._generate = local, generate

    def act(self, requests: Sequence[Request]) -> list[Reply]:
        prompts, fitting = self._local.prompts(requests), {}
        for index, request in enumerate(requests):
            settings = _settings(self._local, prompts[index], request)
            if settings is not None:
                fitting[index] = settings
        drawn = self._generate([prompts[index] for index in fitting], list(fitting.values())) if fitting else []
        replies = [Reply("", "overflow")] * len(requests)
        for (index, settings), (ids, logprobs) in zip(fitting.items(), drawn, strict=True):
            try:
                replies[index] = _checked_reply(self._local, prompts[index], ids, logprobs, settings["max_tokens"])
            except ValueError as error:
                replies[index] = Reply(str(error), "fault")
        return replies


def _settings(local: "LocalPolicy", prompt: Ids, request: Request) -> dict[str, Any] | None:
    """How to draw one reply, under the names that vLLM uses. `None` if the prompt fills the context."""
    limit = min(local.sampling.max_completion_length, local.context_length - len(prompt))
    if limit < 1:
        return None
    return {
        "max_tokens": limit,
        "temperature": local.sampling.temperature,
        "seed": request.rng.getrandbits(63),
        "stop_token_ids": sorted(local.codec.stop_ids),
        "ignore_eos": True,  # only our own end tokens end a reply
        "logprobs": 0,
    }


def _checked_reply(local: "LocalPolicy", prompt: Ids, ids: Ids, logprobs: tuple[float, ...], limit: int) -> Reply:
    stopped = bool(ids) and ids[-1] in local.codec.stop_ids
    if len(logprobs) != len(ids) or not all(map(math.isfinite, logprobs)):
        raise ValueError("vLLM did not give a log-probability for each token")
    if not stopped and len(ids) != limit:
        raise ValueError("the reply ends at neither an end token nor the length limit")
    return Reply(local.codec.decode(ids), "stop" if stopped else "length", prompt, ids, logprobs)
