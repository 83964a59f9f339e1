"""Private thinking, as each family of models marks it."""

import re

_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # EXAONE
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",  # Mistral
    "\u25c1think\u25b7": "\u25c1/think\u25b7",  # Kimi
    "<|channel>thought": "<channel|>",  # Gemma
    "<unused94>thought": "<unused95>",  # MedGemma
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
}
_CHANNELS = {
    "<|channel|>analysis": "<|end|>",  # gpt-oss
    "to=self<|message|>": "<|eom|>",  # Muse
    "<|content_thinking|>": "<|end_message|>",  # Inkling
}
"""Their closing tokens end public messages too, so one that stands alone hides nothing."""
CLOSERS = _TAGS | _CHANNELS
"""By the marker that opens a thought, the one that closes it."""
_LONE_CLOSERS = frozenset({*_TAGS.values(), "assistantfinal"})  # the last is gpt-oss's, with control tokens left out
_FRAMING = (
    *_CHANNELS.values(),
    "<|start|>assistant", "<|channel|>final<|message|>", "<|channel|>commentary<|message|>", "<|return|>",
    "to=user<|message|>", "<|message_model|>", "<|content_text|>", "<|START_RESPONSE|>", "<|END_RESPONSE|>",
)  # fmt: skip
"""What those families put around their public text."""
MARKER = re.compile("|".join(map(re.escape, (*CLOSERS, *sorted(_LONE_CLOSERS), *_FRAMING))))
JSON_CALL = re.compile(r'<tool_call>\s*+[\[{](?:[^"<\\]++|"(?:[^"\\]++|\\.)*+")*+</tool_call>', re.DOTALL)
"""A whole call, in whose strings any tag is text. Nothing backtracks, so a search takes linear time."""
_MARKER_OR_CALL = re.compile(f"{MARKER.pattern}|{JSON_CALL.pattern}", re.DOTALL)


def split_thinking(text: str) -> tuple[str, str]:
    """Return the text outside thoughts, and the marker that opened the last one if it was left open, or else "".

    A closing marker with no opening one hides all that precedes it: some chat templates open the thought in the prompt.
    """
    kept: list[str] = []
    position = 0
    while found := _MARKER_OR_CALL.search(text, position):
        marker = found[0]
        kept.append(text[position : found.start()])
        position = found.end()
        if marker in _LONE_CLOSERS:
            kept.clear()
        elif marker in CLOSERS and not _only_named(text, found):
            end = text.find(CLOSERS[marker], position)
            if end < 0:
                return "".join(kept).strip(), marker
            position = end + len(CLOSERS[marker])
        elif marker not in _FRAMING:
            kept.append(marker)
    kept.append(text[position:])
    return "".join(kept).strip(), ""


def _only_named(text: str, opener: re.Match[str]) -> bool:
    """As in "`<think>`" or "with no <think> tag". Should a closing marker follow, it hides all this as well."""
    before, after = text[opener.start() - 1 : opener.start()], text[opener.end() : opener.end() + 6]
    quoted = before == "`" and after.startswith("`")
    return opener[0] in _TAGS and (quoted or (before == " " and after.startswith((" tag", " block"))))
