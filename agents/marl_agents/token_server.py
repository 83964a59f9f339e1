"""A local policy's replies, drawn by vLLM's server: token ids in, token ids and log-probabilities out."""

import math
from typing import TYPE_CHECKING

import openai

from marl_agents.policy import Reply, Request, Sampling
from marl_agents.remote import RemotePolicy, first_choice, post

if TYPE_CHECKING:
    from marl_agents.local.policy import LocalPolicy

PLAIN_SAMPLING = {
    "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0, "presence_penalty": 0.0,
    "frequency_penalty": 0.0, "watermarking": False,
}  # fmt: skip
"""The server would take whatever a request leaves out from the model's generation config."""


class TokenPolicy(RemotePolicy):
    """The chat template, the context length and the end tokens are `local`'s. Set `model` to the adapter's name."""

    def __init__(self, local: "LocalPolicy", url: str, sampling: Sampling) -> None:
        super().__init__("", url, sampling)
        self.local = local

    async def complete(self, client: openai.AsyncOpenAI, request: Request) -> Reply:
        codec, (prompt,) = self.local.codec, self.local.prompts([request])
        limit = min(self.sampling.max_completion_length, self.local.context_length - len(prompt))
        if limit < 1:
            return Reply("", "overflow")
        body = {
            "model": self.model,
            "prompt": prompt,
            "max_tokens": limit,
            "temperature": self.sampling.temperature,
            "seed": request.rng.getrandbits(63),
            "stop_token_ids": sorted(codec.stop_ids),
            "ignore_eos": True,  # only our own end tokens end a reply
            "logprobs": 0,
            "return_token_ids": True,
            **PLAIN_SAMPLING,
        }
        choice = first_choice(await post(client, "/completions", body))
        ids, logprobs = tuple(choice["token_ids"]), tuple(choice["logprobs"]["token_logprobs"])
        stopped = ids[-1] in codec.stop_ids
        if tuple(choice["prompt_token_ids"]) != prompt:
            raise ValueError("the server changed the prompt")
        if len(logprobs) != len(ids) or not all(map(math.isfinite, logprobs)):
            raise ValueError("the server did not give a log-probability for each token")
        if not stopped and len(ids) != limit:
            raise ValueError("the reply ends at neither an end token nor the length limit")
        return Reply(codec.decode(ids), "stop" if stopped else "length", prompt, ids, logprobs)
