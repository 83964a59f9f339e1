"""Between our text moves and the OpenAI chat format with native tool calls."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from marl_envs.core.call_text import ToolCall, format_call
from marl_envs.core.moves import format_answer, parse_move
from marl_envs.core.state import Event
from marl_envs.core.thinking import CLOSERS, split_thinking
from marl_envs.core.tools import openai_parameters, wire_name
from marl_envs.core.views import chat, labelled


def to_openai(instructions: str, tools: Sequence[Mapping[str, Any]], seen: Iterable[Event]) -> dict[str, Any]:
    """A request's `messages` and `tools`. Every native call is followed by exactly one tool message."""
    if not tools:
        return {"messages": list(chat(instructions, seen, to_move=True))}
    messages: list[dict[str, Any]] = [{"role": "system", "content": instructions}]
    arrived: list[Event] = []
    unanswered: list[dict[str, Any]] = []

    def deliver() -> None:
        if arrived or messages[-1]["role"] != "tool":
            messages.append({"role": "user", "content": labelled(arrived)})
        arrived.clear()

    for event in seen:
        if event.kind == "move":
            deliver()
            messages.append(_assistant_message(event))
            calls = messages[-1].get("tool_calls", ())
            unanswered = [{"role": "tool", "tool_call_id": call["id"], "content": "(no result)"} for call in calls]
            messages += unanswered
        elif event.kind == "result" and unanswered:
            unanswered.pop(0)["content"] = event.text
        else:
            arrived.append(event)
    deliver()
    return {"messages": messages, "tools": [{"type": "function", "function": _function(tool)} for tool in tools]}


def _function(tool: Mapping[str, Any]) -> dict[str, Any]:
    return {**tool, "name": wire_name(tool["name"]), "parameters": openai_parameters(tool.get("parameters", {}))}


def _assistant_message(event: Event) -> dict[str, Any]:
    move = parse_move(event.text)
    if not move.calls or move.error:
        return {"role": "assistant", "content": event.text}
    calls = [
        {
            "id": f"call{event.turn:03d}{index:02d}",
            "type": "function",
            "function": {"name": wire_name(call.name), "arguments": json.dumps(call.arguments, ensure_ascii=False)},
        }
        for index, call in enumerate(move.calls)
    ]
    content = move.speech + ("" if move.answer is None else format_answer(move.answer))
    return {"role": "assistant", "content": content or None, "tool_calls": calls}


def from_openai(message: Any) -> str:
    """Turn an assistant message (a dict, or the `openai` client's object) into a move.

    Its reasoning becomes a think block, a refusal becomes speech, and native tool calls follow the text.
    """
    fields = message if isinstance(message, Mapping) else message.model_dump()
    text = _text(fields.get("content") or "") + (fields.get("refusal") or "")
    if reasoning := fields.get("reasoning_content") or fields.get("reasoning"):
        # A closing tag inside the reasoning would make the rest of it public.
        text = f"<think>{str(reasoning).replace('</think>', '</ think>')}</think>{text}"
    if not fields.get("tool_calls"):
        return text
    public, left_open = split_thinking(text)
    if left_open:  # the calls would be taken for part of the thought
        text += CLOSERS[left_open]
    # Some servers leave a call in the text as well. One with no tag is not read beside those that are added here.
    written = parse_move(text).calls if "<tool_call>" in public else ()
    for call in fields["tool_calls"]:
        name, arguments = call["function"]["name"], _arguments(call["function"].get("arguments") or {})
        if ToolCall(name, arguments) not in written:
            text += format_call(name, arguments)
    return text


def _text(content: str | Sequence[Mapping[str, Any]]) -> str:
    if isinstance(content, str):
        return content
    spoken = [part for part in content if part.get("type") not in ("thinking", "reasoning", "reasoning_text")]
    return "".join(part.get("text") or part.get("refusal") or "" for part in spoken)


def _arguments(given: Any) -> Any:
    try:
        return json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        return given  # kept as text: the game tells the agent what was wrong with it
