"""Any server that speaks OpenAI's chat completions, as a policy."""

import asyncio
import logging
import re
from typing import Any

import openai

from marl_agents.cut_prompts import CutPrompts
from marl_agents.policy import Reply, Request, Sampling, with_memory
from marl_agents.redaction import without_secrets
from marl_agents.remote import RemotePolicy, first_choice, post
from marl_envs import UsageError, from_openai

_WANTS_OTHER_LIMIT = re.compile(r"(unsupported|not supported).*max_completion_tokens", re.I | re.S)
_TAKES_NO_TOOLS = re.compile(r"--enable-auto-tool-choice|does not support tools|tools param requires --jinja")
logger = logging.getLogger("marl_envs")


class ServerPolicy(RemotePolicy):
    """Messages in, text out. Requests are fitted to what the first responses show about the server."""

    def __init__(self, spec: str, sampling: Sampling) -> None:
        parts = re.fullmatch(r"openai:(.+?)@(https?://\S+)", spec)
        if parts is None:
            raise UsageError(f"{without_secrets(spec)!r} is not of the form openai:MODEL@http://HOST:PORT/v1")
        super().__init__(parts[1], parts[2], sampling)
        self._llama = False
        self._native_tools: bool | None = None  # not known until a request has had tools
        self._limit_name = "max_tokens"
        self._starts_in_thought = False
        self._probing = asyncio.Lock()
        self._cut_prompts = CutPrompts()
        self._warned_of_cuts = False

    async def complete(self, client: openai.AsyncOpenAI, request: Request) -> Reply:
        seed = request.rng.getrandbits(31) if self.sampling.temperature else None
        while True:  # each lesson is learnt once, so this ends
            body = self._body(request, seed)
            try:
                response = await post(client, "/chat/completions", body)
            except openai.APIStatusError as error:
                self._learn_from_refusal(str(error))
                if self._body(request, seed) == body:
                    raise
            else:
                await self._learn_from_response(client, body, response)
                if self._body(request, seed) == body:
                    return self._read(request, body, response)

    def _body(self, request: Request, seed: int | None) -> dict[str, Any]:
        sampling = self.sampling
        body: dict[str, Any] = {
            "model": self.model,
            "temperature": sampling.temperature,
            self._limit_name: sampling.max_completion_length,
        }
        if self._native_tools is False:
            body["messages"] = request.observation["messages"]
        else:
            body |= request.env.openai_request()
            body["messages"] = with_memory(body["messages"], request.memory)
        if sampling.top_p < 1:
            body["top_p"] = sampling.top_p
        if sampling.temperature:
            body["seed"] = seed
            if self._llama:  # it would cut the distribution three ways, and other servers refuse these fields
                body |= {"top_p": sampling.top_p, "top_k": 0, "min_p": 0}
        if sampling.chat_template_kwargs:
            body["chat_template_kwargs"] = dict(sampling.chat_template_kwargs)
        return body

    def _read(self, request: Request, body: dict[str, Any], response: Any) -> Reply:
        if self._cut_prompts.was_cut(request, body, _prompt_tokens(response)):
            if not self._warned_of_cuts:
                advice = "such episodes fail as overflows. Raise its context length (Ollama: OLLAMA_CONTEXT_LENGTH)"
                logger.warning("%s silently drops part of a long prompt; %s", self.url, advice)
            self._warned_of_cuts = True
            return Reply("the server dropped part of the prompt", "overflow")
        choice = first_choice(response)
        text, cut_off = from_openai(choice["message"]), choice.get("finish_reason") == "length"
        if not text.strip() and not cut_off:  # a model may spend its whole limit on thinking that is not shown
            raise ValueError("the server gave an empty reply")
        # With no reasoning parser, only a lone closing tag shows that the server's template opens a thought.
        before, closed, _ = text.partition("</think>")
        if closed and "<think>" not in before:
            self._starts_in_thought = True
        if cut_off and not closed and self._starts_in_thought:
            text = f"<think>{text}"
        return Reply(text, "length" if cut_off else "stop")

    def _learn_from_refusal(self, message: str) -> None:
        if _WANTS_OTHER_LIMIT.search(message):  # OpenAI's reasoning models. Many other servers would ignore this name.
            self._limit_name = "max_completion_tokens"
        if _TAKES_NO_TOOLS.search(message):
            self._native_tools = False

    async def _learn_from_response(self, client: openai.AsyncOpenAI, body: dict[str, Any], response: Any) -> None:
        """If a model's template has no place for tools, llama.cpp and vLLM silently drop them and all earlier calls."""
        self._llama = self._llama or "timings" in response
        if "tools" in body and (self._llama or _prompt_tokens(response)):  # vLLM always counts the tokens
            async with self._probing:
                if self._native_tools is None:
                    self._native_tools = await self._shows_tools(client, body)

    async def _shows_tools(self, client: openai.AsyncOpenAI, body: dict[str, Any]) -> bool:
        """Whether the server renders this chat differently with and without its tools."""
        root = str(client.base_url).rstrip("/").removesuffix("/v1")
        path, field = ("apply-template", "prompt") if self._llama else ("tokenize", "count")
        chat = {"model": self.model, "messages": body["messages"]}
        try:
            with_tools = (await post(client, f"{root}/{path}", chat | {"tools": body["tools"]}))[field]
            return with_tools != (await post(client, f"{root}/{path}", chat))[field]
        except (openai.APIStatusError, LookupError, TypeError):
            # Tools as text suit any template behind a proxy, and a server that is not vLLM has no such path.
            return not self._llama


def _prompt_tokens(response: Any) -> int:
    return (response.get("usage") or {}).get("prompt_tokens") or 0
