"""The one move grammar: private thinking, tool calls, an answer, and speech."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from marl_envs.core.call_text import CALL_FORMAT, MAX_CALLS, OTHER_DIALECT, ToolCall, calls_in_block, leading_calls
from marl_envs.core.thinking import JSON_CALL, MARKER, split_thinking

MAX_MOVE_CHARS = 2**20
MAX_BLOCKS = 4096
_SHORT_MOVE = 512
_NEARLY_CLOSED = "</answer"  # without even this, the answer may have been cut off
_BLOCK_START = re.compile(r"<(tool_call|answer)>")
_BLOCK_TAGS = {tag: re.compile(f"<(/?){tag}>") for tag in ("tool_call", "answer")}
_ANY_TAG = re.compile(f"</?(?:tool_call|answer)>|{MARKER.pattern}")
# What follows an opening tag that a sentence only names: "in <answer> tags", "between <answer> and </answer>".
_NAMED_ALONE = re.compile(r"""[`'",.:;)]| [a-z(]""")
_NAMED_PAIR = re.compile(r"`? and `?</\w+>| ?(?:\.\.\.|\u2026)? ?</\w+>(?:`| (?:tag|block|format))")


@dataclass(frozen=True, slots=True)
class Move:
    """An agent's text, parsed. Nothing here holds its thinking, so any field may be shown to another role."""

    public: str = ""
    """Everything but the thinking."""
    speech: str = ""
    """The public text outside tool calls and the answer."""
    calls: tuple[ToolCall, ...] = ()
    answer: str | None = None
    """The content of the last `<answer>` block."""
    error: str | None = None
    """The first thing that did not follow the grammar. A whole call that lacks its tags is still in `calls`."""
    attempted_call: bool = False
    """Whether it tries to call a tool at all: also with a block left open, or in another model family's format."""


class _Block(NamedTuple):
    tag: str
    body: str
    closed: bool


def parse_move(text: str) -> Move:
    """Parse any text in linear time. Bad text gives a move with an `error`, never an exception."""
    # Short moves recur, within a group and whenever a history is read again. A call's arguments must not be shared,
    # and no call is without a quotation mark.
    return _parse_short(text) if len(text) <= _SHORT_MOVE and '"' not in text else _parse(text)


def _parse(text: str) -> Move:
    if len(text) > MAX_MOVE_CHARS:
        return Move(error=f"the move is longer than {MAX_MOVE_CHARS} characters")
    public, left_open = split_thinking(text)
    if public.count("<answer>") + public.count("<tool_call>") > MAX_BLOCKS:
        return Move(error=f"the move has more than {MAX_BLOCKS} tags", attempted_call="<tool_call>" in public)
    # Beside a call in tags, bare JSON is more likely its draft than a second call.
    calls, rest = leading_calls(public) if "<tool_call>" not in public else ([], public)
    speech, blocks = _split_blocks(rest)
    errors = [f"{left_open} was not closed"] if left_open else []
    answer, tagged = None, any(block.tag == "tool_call" for block in blocks)
    for tag, body, closed in blocks:
        if not closed:
            errors.append(f"<{tag}> was not closed")
        if tag == "tool_call" and len(calls) <= MAX_CALLS:
            calls += calls_in_block(body) if closed else leading_calls(body)[0]
        elif tag == "answer" and closed:
            answer = body.strip()
        elif tag == "answer" and body.endswith(_NEARLY_CLOSED):
            answer = body.removesuffix(_NEARLY_CLOSED).strip()
    if len(calls) > MAX_CALLS:
        errors.append(f"only the first {MAX_CALLS} tool calls of a move are read")
    errors += [call.error for call in calls if call.error]
    untagged = not tagged and bool(calls or OTHER_DIALECT.search(speech))
    if untagged:
        errors.append(f"a tool call is written as {CALL_FORMAT}")
    return Move(public, speech, tuple(calls[:MAX_CALLS]), answer, errors[0] if errors else None, tagged or untagged)


_parse_short = lru_cache(maxsize=4096)(_parse)


def _split_blocks(public: str) -> tuple[str, list[_Block]]:
    """The text outside the blocks, and the blocks. One that was left open reaches to the next."""
    speech: list[str] = []
    blocks: list[_Block] = []
    position, speaking = 0, True
    while opening := _BLOCK_START.search(public, position):
        tag, inside = opening[1], opening.end()
        if speaking:
            speech.append(public[position : opening.start()])
        end = _block_end(public, opening)
        named = (_NAMED_PAIR if end else _NAMED_ALONE).match(public, inside)
        if named:
            speech.append(public[opening.start() : named.end()])
            position, speaking = named.end(), True
        elif end:
            blocks.append(_Block(tag, public[inside : end - len(f"</{tag}>")], closed=True))
            position, speaking = end, True
        else:
            following = _BLOCK_START.search(public, inside)
            blocks.append(_Block(tag, public[inside : following.start() if following else None], closed=False))
            position, speaking = inside, False
    if speaking:
        speech.append(public[position:])
    return "".join(speech).strip(), blocks


def _block_end(public: str, opening: re.Match[str]) -> int | None:
    """Just after the closing tag, unless the same tag opens again first."""
    if call := JSON_CALL.match(public, opening.start()):
        return call.end()
    following = _BLOCK_TAGS[opening[1]].search(public, opening.end())
    return following.end() if following and following[1] else None


def format_answer(text: str) -> str:
    """The text of an answer. Tags in it are broken, so that a quoted page cannot close the block."""
    broken = _ANY_TAG.sub(lambda tag: f"{tag[0][0]} {tag[0][1:]}", text)
    return f"<answer>{broken}</answer>"
