"""Between chats and token ids."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import jinja2

from marl_envs import UsageError
from marl_envs.core.thinking import CLOSERS, split_thinking
from marl_envs.core.views import Messages

_PROBE = "marl probe"
_REMEMBERED_TOKENS, _REMEMBERED_REPLIES = 2**20, 4096


class _Recent(dict[Any, tuple[int, ...]]):
    """Ids that were worked out lately. It forgets them all when they are many."""

    _tokens = 0

    def look_up(self, keys: Sequence[Any], work_out: Callable[[list[Any]], Sequence[Any]]) -> list[tuple[int, ...]]:
        """The ids of each key. `work_out` is given the new keys at once."""
        if self._tokens > _REMEMBERED_TOKENS:
            self.clear()
            self._tokens = 0
        new = [key for key in dict.fromkeys(keys) if key not in self]
        for key, ids in zip(new, work_out(new) if new else (), strict=True):
            self[key] = tuple(ids)
            self._tokens += len(ids)
        return [self[key] for key in keys]


class ChatCodec:
    """Renders a model's chat template. Control-token strings inside a message are encoded as plain text."""

    def __init__(self, tokenizer: Any, template_kwargs: Mapping[str, Any], eos_ids: int | Sequence[int] | None) -> None:
        if not tokenizer.chat_template:
            raise UsageError(f"{tokenizer.name_or_path} has no chat template; use an instruction-tuned model")
        self.tokenizer, self._template_kwargs = tokenizer, template_kwargs
        self._control_ids = {token.content: id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        longest_first = sorted(self._control_ids, key=len, reverse=True)
        any_control = "|".join(map(re.escape, longest_first)) or "(?!)"
        self._control, self._before_control = re.compile(f"({any_control})"), re.compile(f"(?={any_control})")
        self._splits_at_controls = _splits_at_controls(tokenizer)
        self._prompts, self._pieces, self._texts = _Recent(), _Recent(), dict[tuple[int, ...], str]()
        probe = ({"role": "system", "content": "s"}, {"role": "user", "content": _PROBE})
        ending = self._render([(*probe, {"role": "assistant", "content": _PROBE})], False)[0].rpartition(_PROBE)[2]
        closer = self._control.search(ending)
        self.end_id: int = self._control_ids[closer[0]] if closer else tokenizer.eos_token_id
        """The token with which the template closes a reply."""
        declared = [eos_ids] if isinstance(eos_ids, int) else list(eos_ids or ())
        self.stop_ids = frozenset(id for id in (self.end_id, tokenizer.eos_token_id, *declared) if id is not None)
        _, self._opened = split_thinking(self._render([probe], True)[0].rpartition(_PROBE)[2])
        """The marker of a thought that the template opens for the model, or ""."""

    def prompts(self, chats: Sequence[Messages]) -> list[tuple[int, ...]]:
        """The ids that precede each chat's next reply."""
        keys = [tuple((message["role"], message["content"]) for message in chat) for chat in chats]
        by_key = dict(zip(keys, chats, strict=True))
        return self._prompts.look_up(keys, lambda new: self._new_prompts([by_key[key] for key in new]))

    def _new_prompts(self, chats: Sequence[Messages]) -> list[tuple[int, ...]]:
        typed = [any(self._control.search(message["content"]) for message in chat) for chat in chats]
        plain = [chat for chat, has_control in zip(chats, typed, strict=True) if not has_control]
        encoded = iter(self._encode_rendered(self._render(plain, True)) if plain else ())
        return [
            self._defused(chat) if has_control else next(encoded)
            for chat, has_control in zip(chats, typed, strict=True)
        ]

    def _encode_rendered(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        """Each turn's prompt repeats the messages before it, so texts are encoded in pieces, each of them once."""
        if not self._splits_at_controls:
            return list(map(tuple, self._encode(texts)))
        split = [self._before_control.split(text) for text in texts]
        encoded = iter(self._pieces.look_up(list(chain.from_iterable(split)), self._encode))
        return [tuple(chain.from_iterable(islice(encoded, len(pieces)))) for pieces in split]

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
        body = tuple(ids[:-1] if ids and ids[-1] in self.stop_ids else ids)
        if len(self._texts) > _REMEMBERED_REPLIES:
            self._texts.clear()
        if body not in self._texts:
            options = {"skip_special_tokens": False, "clean_up_tokenization_spaces": False}
            self._texts[body] = self.tokenizer.decode(list(body), **options)
        return self._opened + self._texts[body]

    def _render(self, chats: Sequence[Messages], to_reply: bool) -> list[str]:
        try:
            return self.tokenizer.apply_chat_template(
                list(map(list, chats)), tokenize=False, add_generation_prompt=to_reply, **self._template_kwargs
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
        pieces = self._control.split(self._render([tuple(marked)], True)[0])
        texts = self._encode([piece.replace(mark, "") for piece in pieces[::2]], split_special_tokens=True)
        ids = list(texts[0])
        for control, text in zip(pieces[1::2], texts[1:], strict=True):
            ids += [self._control_ids[control], *text]
        return tuple(ids)


def _splits_at_controls(tokenizer: Any) -> bool:
    """Whether a text has the ids of its pieces, if each piece but the first begins with a control token.

    The `tokenizers` library finds such tokens first, and encodes what lies between them separately. That fails only if
    finding one depends on the text before it, or if it may lie inside another added token.
    """
    if not tokenizer.is_fast or tokenizer.split_special_tokens:
        return False
    added = tokenizer.added_tokens_decoder.values()
    controls = [token for token in added if token.special]
    if any(token.lstrip or token.single_word or token.normalized for token in controls):
        return False
    openings = {token.content[0] for token in controls}
    return not any(opening in token.content[1:] for token in added for opening in openings)
