"""Asking an HTTP server for moves: its address and key, time-outs, retries and faults."""

import asyncio
import os
from typing import Any
from urllib.parse import unquote, urlsplit

import openai

from marl_agents import background
from marl_agents.policy import AsyncPolicy, Reply, Request, Sampling
from marl_agents.redaction import without_secrets
from marl_agents.server_errors import MALFORMED, Cause, FilteredError, cause_of, pause_after
from marl_envs import UsageError

UNREADABLE_CALL = "<tool_call>(a call that the server could not read)</tool_call>"
_OPENAI = "https://api.openai.com/v1"
_NO_KEY = "none"
_REQUESTS_A_CLIENT = 8  # a client's connection pool takes time quadratic in its size


def _origin(url: str) -> tuple[str, str, int] | None:
    """Scheme, host and port, which together say whose server it is. `None` if this is no address."""
    try:
        address = urlsplit(url.strip())
        port = address.port or {"http": 80, "https": 443}[address.scheme]
    except (ValueError, KeyError):
        return None
    return (address.scheme, address.hostname, port) if address.hostname and address.scheme[:4] == "http" else None


def key_for(url: str) -> str | None:
    """The `NAME_API_KEY` of the environment whose `NAME_BASE_URL` is this server. `OPENAI`'s defaults to OpenAI's."""
    variables = {**os.environ, "OPENAI_BASE_URL": os.environ.get("OPENAI_BASE_URL") or _OPENAI}
    for name, address in sorted(variables.items()):
        if name.endswith("_BASE_URL") and _origin(address) == _origin(url):
            key = os.environ.get(name.removesuffix("_BASE_URL") + "_API_KEY")
            if key:
                return key
    return None


def client_options(url: str, sampling: Sampling) -> dict[str, Any]:
    """The arguments of an `openai` client for this address."""
    if _origin(url) is None:
        raise UsageError(f"{without_secrets(url)} is not a valid address of the form http://HOST:PORT")
    return {
        "base_url": url if urlsplit(url).path.strip("/") else url.rstrip("/") + "/v1",
        "api_key": key_for(url) or _NO_KEY,
        "timeout": sampling.timeout,
        "max_retries": sampling.retries,
    }


class RemotePolicy(AsyncPolicy):
    """Asks concurrently, with time-outs and retries. A request that still fails is a fault, not a move.

    The run stops instead if the account has no credit, or if the server refuses a whole first wave of requests.
    """

    def __init__(self, model: str, url: str, sampling: Sampling) -> None:
        self.model, self.url, self.sampling = model, without_secrets(url), sampling
        # The client's own retries would also repeat a model's broken call, and its time-out starts anew at each byte.
        options: dict[str, Any] = client_options(url, sampling) | {"max_retries": 0}
        self._secrets = [secret for secret in (key_for(url), unquote(urlsplit(url).password or "")) if secret]
        self._slots: asyncio.LifoQueue[openai.AsyncOpenAI] = asyncio.LifoQueue()
        for slot in range(sampling.concurrency):
            if slot % _REQUESTS_A_CLIENT == 0:
                client = openai.AsyncOpenAI(**options)
            self._slots.put_nowait(client)
        self._answered = False
        self._asked = self._refused = 0

    async def complete(self, client: openai.AsyncOpenAI, request: Request) -> Reply:
        """Make one attempt at a reply."""
        raise NotImplementedError

    async def aact(self, request: Request) -> Reply:
        # Connections belong to one event loop, and a caller may bring a new one each time.
        return await asyncio.wrap_future(background.submit(self._reply(request)))

    async def _reply(self, request: Request) -> Reply:
        self._asked += 1
        client = await self._slots.get()
        try:
            outcome = await self._with_retries(client, request)
        finally:
            self._slots.put_nowait(client)
        if isinstance(outcome, Exception):
            return self._without_answer(outcome)
        self._answered = True
        return outcome

    async def _with_retries(self, client: openai.AsyncOpenAI, request: Request) -> Reply | Exception:
        unused = request.rng.getstate()
        for attempt in range(self.sampling.retries + 1):
            request.rng.setstate(unused)  # so that an outage does not change what a seed plays
            try:
                async with asyncio.timeout(self.sampling.timeout):
                    return await self.complete(client, request)
            except UsageError:
                raise
            except TimeoutError:
                failure: Exception = TimeoutError(f"no whole reply within {self.sampling.timeout:g} s")
            except (openai.OpenAIError, FilteredError, *MALFORMED) as error:
                failure = error
            if attempt == self.sampling.retries or cause_of(failure) not in (Cause.PASSING, Cause.UNREACHABLE):
                break
            await asyncio.sleep(pause_after(failure, attempt))
        return failure

    def _without_answer(self, error: Exception) -> Reply:
        cause, message = cause_of(error), without_secrets(str(error))
        for secret in self._secrets:  # some servers quote the key that they refuse
            message = message.replace(secret, "***")
        if cause in (Cause.OVERFLOW, Cause.BROKEN_CALL):
            self._answered = True
            return Reply(message, "overflow") if cause is Cause.OVERFLOW else Reply(UNREADABLE_CALL)
        self._refused += cause in (Cause.REFUSED, Cause.UNREACHABLE)
        all_refused = not self._answered and self._refused >= min(self._asked, self.sampling.concurrency)
        if all_refused or cause is Cause.NO_CREDIT:
            if isinstance(error, openai.AuthenticationError) and not self._secrets:
                message += f" (no key was sent: set OPENAI_BASE_URL={self.url} beside OPENAI_API_KEY)"
            raise UsageError(f"cannot use {self.model} at {self.url}: {message}")
        return Reply(f"{type(error).__name__}: {message}", "fault")


async def post(client: openai.AsyncOpenAI, path: str, body: dict[str, Any]) -> Any:
    """The server's JSON answer to a body."""
    # `chat.completions.create` would spend milliseconds on walking the messages through its type hints.
    return await client.post(path, body=body, cast_to=object)


def first_choice(response: Any) -> dict[str, Any]:
    """A response's only choice, unless the server or its filter broke it off."""
    choice = response["choices"][0]
    reason = choice.get("finish_reason")
    if reason == "content_filter":
        raise FilteredError("the server's content filter stopped the reply")
    if reason in ("abort", "error"):
        raise ValueError(f"the server ended the reply with {reason!r}")
    return choice
