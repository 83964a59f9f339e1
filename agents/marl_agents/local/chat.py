"""Between chats and token ids."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from marl_envs import UsageError
from marl_envs.core.thinking import CLOSERS, split_thinking
from marl_envs.core.views import Messages

_PROBE = "marl probe"


class ChatCodec:
    """Renders a model's chat template. Control-token strings inside a message are encoded as plain text."""

    def __init__(self, tokenizer: Any, template_kwargs: Mapping[str, Any], eos_ids: int | Sequence[int] | None) -> None:
        if not tokenizer.chat_template:
            raise UsageError(f"{tokenizer.name_or_path} has no chat template; use an instruction-tuned model")
        self.tokenizer, self._template_kwargs = tokenizer, template_kwargs
        self._control_ids = {token.content: id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        longest_first = sorted(self._control_ids, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        probe = ({"role": "system", "content": "s"}, {"role": "user", "content": _PROBE})
        ending = self._render((*probe, {"role": "assistant", "content": _PROBE}), False).rpartition(_PROBE)[2]
        closer = self._control.search(ending)
        self.end_id: int = self._control_ids[closer[0]] if closer else tokenizer.eos_token_id
        """The token with which the template closes a reply."""
        declared = [eos_ids] if isinstance(eos_ids, int) else list(eos_ids or ())
        self.stop_ids = frozenset(id for id in (self.end_id, tokenizer.eos_token_id, *declared) if id is not None)
        _, self._opened = split_thinking(self._render(probe, True).rpartition(_PROBE)[2])
        """The marker of a thought that the template opens for the model, or ""."""

    def prompts(self, chats: Sequence[Messages]) -> list[tuple[int, ...]]:
        """The ids that precede each chat's next reply."""
        keys = [tuple(message["content"] for message in chat) for chat in chats]
        encoded: dict[tuple[str, ...], tuple[int, ...]] = {}
        plain: dict[tuple[str, ...], str] = {}
        for key, chat in dict(zip(keys, chats, strict=True)).items():
            if any(map(self._control.search, key)):
                encoded[key] = self._defused(chat)
            else:
                plain[key] = self._render(chat, True)
        encoded.update(zip(plain, map(tuple, self._encode(list(plain.values()))), strict=True))
        return [encoded[key] for key in keys]

    def replies(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        """The ids that a model would sample to say each text and stop, after closing a thought that it was put in."""
        closer = CLOSERS.get(self._opened, "")
        closing = self._encode([closer])[0] if closer else []
        encoded = self._encode([text.removeprefix(self._opened) for text in texts], split_special_tokens=True)
        return [
            (*([] if text.startswith(self._opened) else closing), *ids, self.end_id)
            for text, ids in zip(texts, encoded, strict=True)
        ]

    def decode(self, ids: Sequence[int]) -> str:
        """A reply's text. It begins with the template's opening of a thought, so that one cut off stays private."""
        body = ids[:-1] if ids and ids[-1] in self.stop_ids else ids
        text = self.tokenizer.decode(list(body), skip_special_tokens=False, clean_up_tokenization_spaces=False)
        return self._opened + text

    def _render(self, chat: Messages, to_reply: bool) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                list(chat), tokenize=False, add_generation_prompt=to_reply, **self._template_kwargs
            )
        except jinja2.TemplateError as error:
            raise UsageError(f"the chat template of {self.tokenizer.name_or_path} refuses our chats: {error}") from None

    def _encode(self, texts: Sequence[str], **options: Any) -> list[list[int]]:
        if not texts:
            return []
        options |= {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return self.tokenizer(list(texts), **options)["input_ids"]

    def _defused(self, chat: Messages) -> tuple[int, ...]:
        """Break up the control strings in the content, so that those left after rendering are the template's own."""
        mark = "\ud800"  # a lone surrogate: environments let none into a message
        marked = [{**m, "content": self._control.sub(lambda t: mark.join(t[0]), m["content"])} for m in chat]
        pieces = self._control.split(self._render(tuple(marked), True))
        texts = self._encode([piece.replace(mark, "") for piece in pieces[::2]], split_special_tokens=True)
        ids = list(texts[0])
        for control, text in zip(pieces[1::2], texts[1:], strict=True):
            ids += [self._control_ids[control], *text]
        return tuple(ids)
