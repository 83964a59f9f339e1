"""Policies behind an HTTP server, and any server that speaks OpenAI's chat completions."""

import asyncio
import os
import re
from typing import Any
from urllib.parse import urlsplit

import openai

from marl_agents import background
from marl_agents.policy import AsyncPolicy, Reply, Request, Sampling, with_memory
from marl_envs import UsageError, from_openai

_OVERFLOW = re.compile(r"context[ _](length|size|window)|maximum context|too many tokens|prompt is too long", re.I)
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading a malformed response can raise."""
_REQUESTS_A_CLIENT = 8  # a client's connection pool takes time quadratic in its size


def client_options(url: str, sampling: Sampling) -> dict[str, Any]:
    """The arguments of an `openai` client for this address."""
    try:
        address = urlsplit(url)
        _ = address.port
    except ValueError as error:
        raise UsageError(f"{url} is not a valid address: {error}") from None
    if address.scheme not in ("http", "https") or not address.hostname:
        raise UsageError(f"{url} is not of the form http://HOST:PORT")
    return {
        "base_url": url if address.path.strip("/") else url.rstrip("/") + "/v1",
        "api_key": os.environ.get("OPENAI_API_KEY") or "none",
        "timeout": sampling.timeout,
        "max_retries": sampling.retries,
    }


class RemotePolicy(AsyncPolicy):
    """Asks concurrently, with time-outs and retries. A request that still fails is a fault, not a move.

    If the server refuses a whole first wave of requests in a way that no retry can mend, the run stops instead.
    """

    def __init__(self, model: str, url: str, sampling: Sampling) -> None:
        self.model, self.url, self.sampling = model, url, sampling
        self._slots: asyncio.LifoQueue[openai.AsyncOpenAI] = asyncio.LifoQueue()
        for slot in range(sampling.concurrency):
            if slot % _REQUESTS_A_CLIENT == 0:
                client = openai.AsyncOpenAI(**client_options(url, sampling))
            self._slots.put_nowait(client)
        self._answered = False
        self._asked = self._refused = 0

    async def aact(self, request: Request) -> Reply:
        # Connections belong to one event loop, and a caller may bring a new one each time.
        return await asyncio.wrap_future(background.submit(self._reply(request)))

    async def _reply(self, request: Request) -> Reply:
        self._asked += 1
        client = await self._slots.get()
        try:
            outcome = await self._ask(client, request)
        finally:
            self._slots.put_nowait(client)
        if isinstance(outcome, Reply):
            self._answered = True
            return outcome
        self._refused += _is_lasting(outcome)
        if not self._answered and self._refused >= min(self._asked, self.sampling.concurrency):
            raise UsageError(f"cannot use {self.model} at {self.url}: {outcome}")
        return Reply(f"{type(outcome).__name__}: {outcome}", "fault")

    async def _ask(self, client: openai.AsyncOpenAI, request: Request) -> Reply | Exception:
        try:
            return await self.complete(client, request)
        except UsageError:
            raise
        except openai.APIStatusError as error:
            # When all its requests together fill its cache, llama.cpp speaks of the context too, but with a 500.
            return Reply(str(error), "overflow") if error.status_code < 500 and _OVERFLOW.search(str(error)) else error
        except (openai.OpenAIError, *MALFORMED) as error:
            return error

    async def complete(self, client: openai.AsyncOpenAI, request: Request) -> Reply:
        raise NotImplementedError


async def post(client: openai.AsyncOpenAI, path: str, body: dict[str, Any]) -> Any:
    # `chat.completions.create` would spend milliseconds on walking the messages through its type hints.
    return await client.post(path, body=body, cast_to=object)


def first_choice(response: Any) -> dict[str, Any]:
    choice = response["choices"][0]
    if (reason := choice.get("finish_reason")) in ("abort", "error"):
        raise ValueError(f"the server ended the reply with {reason!r}")
    return choice


class ServerPolicy(RemotePolicy):
    """Messages in, text out. llama.cpp's server, known by its first response, needs requests of its own."""

    def __init__(self, spec: str, sampling: Sampling) -> None:
        parts = re.fullmatch(r"openai:(.+?)@(https?://\S+)", spec)
        if parts is None:
            raise UsageError(f"{spec!r} is not of the form openai:MODEL@http://HOST:PORT/v1")
        super().__init__(parts[1], parts[2], sampling)
        self._llama = False
        self._native_tools = True

    async def complete(self, client: openai.AsyncOpenAI, request: Request) -> Reply:
        seed = request.rng.getrandbits(31) if self.sampling.temperature else None
        response = await post(client, "/chat/completions", body := self._body(request, seed))
        if "timings" in response:
            if not self._llama:
                self._native_tools, self._llama = await self._renders_tools(client), True
            if (fitting := self._body(request, seed)) != body:
                response = await post(client, "/chat/completions", fitting)
        choice = first_choice(response)
        return Reply(from_openai(choice["message"]), "length" if choice.get("finish_reason") == "length" else "stop")

    def _body(self, request: Request, seed: int | None) -> dict[str, Any]:
        sampling = self.sampling
        body: dict[str, Any] = {
            "model": self.model,
            "temperature": sampling.temperature,
            "max_tokens": sampling.max_completion_length,
        }
        if self._native_tools:
            body |= (chat := request.env.openai_request()) | {"messages": with_memory(chat["messages"], request.memory)}
        else:
            body |= request.observation
        if sampling.top_p < 1:
            body["top_p"] = sampling.top_p
        if sampling.temperature:
            body["seed"] = seed
            if self._llama:  # it would cut the distribution three ways, and other servers refuse these fields
                body |= {"top_p": sampling.top_p, "top_k": 0, "min_p": 0}
        if sampling.chat_template_kwargs:
            body["chat_template_kwargs"] = dict(sampling.chat_template_kwargs)
        return body

    async def _renders_tools(self, client: openai.AsyncOpenAI) -> bool:
        """If a model's template has no place for tools, llama.cpp silently drops the schemas and all earlier calls."""
        tool = {"name": "marl_probe", "description": "", "parameters": {"type": "object", "properties": {}}}
        chat = {"messages": [{"role": "user", "content": "?"}], "tools": [{"type": "function", "function": tool}]}
        root = str(client.base_url).rstrip("/").removesuffix("/v1")
        try:
            return (
                "marl_probe" in (await post(client, f"{root}/apply-template", {"model": self.model, **chat}))["prompt"]
            )
        except openai.APIStatusError:
            return False  # behind a proxy, perhaps; tools as text suit any template


def _is_lasting(error: Exception) -> bool:
    if isinstance(error, openai.APIStatusError):
        return error.status_code < 500 and error.status_code not in (408, 409, 429)
    return isinstance(error, openai.APIConnectionError) and not isinstance(error, openai.APITimeoutError)
