"""Noticing a server that silently drops what does not fit its context, as Ollama does."""

from collections.abc import Hashable, Mapping
from random import Random
from typing import Any
from weakref import WeakKeyDictionary

from marl_agents.policy import Request
from marl_envs.core.thinking import split_thinking

_SMALLEST_CONTEXT = 256
_FEWEST_WORDS = 20


class CutPrompts:
    """Compares the words that were sent with the tokens that the server says it read.

    Tokenizers spend at least a token on a word, so fewer than half as many tokens as words means that text was lost.
    The same goes for what a chat has gained since its last turn, which shows a cut much sooner.
    """

    def __init__(self) -> None:
        # An episode has one generator, so its entry goes when the episode does.
        self._last: WeakKeyDictionary[Random, dict[Hashable, tuple[int, int]]] = WeakKeyDictionary()

    def was_cut(self, request: Request, body: Mapping[str, Any], tokens: int) -> bool:
        """Whether the server, which read `tokens` tokens of this request's `body`, left some of it out."""
        contents = [(message["role"], message["content"] or "") for message in body["messages"]]
        # Templates may drop earlier thinking, so it is not counted, and a chat that has any may even shrink.
        public = [split_thinking(text)[0] if role == "assistant" else text.strip() for role, text in contents]
        has_thinking = public != [text.strip() for _, text in contents]
        words = sum(len(text.split()) for text in public)
        chats = self._last.setdefault(request.rng, {})
        chat = (request.agent, request.env.context_id(request.agent), public[0], repr(body.get("tools")))
        words_before, tokens_before = (0, 0) if has_thinking else chats.get(chat, (0, 0))
        chats[chat] = words, tokens
        new_words, new_tokens = words - words_before, tokens - tokens_before
        return tokens >= _SMALLEST_CONTEXT and new_words >= _FEWEST_WORDS and new_tokens < new_words / 2
