"""What a server's error means. Servers share no codes for these causes, so their wording has to be read."""

import re
from enum import Enum, auto
from random import SystemRandom

import openai

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading a malformed response can raise."""
_LONGEST_PAUSE = 60.0
_NO_CREDIT = re.compile(r"insufficient[_ ](quota|balance|credit|funds)|credit balance|billing_hard_limit", re.I)
_RATE_LIMIT = re.compile(r"rate[_ ]limit", re.I)
_FILTER = re.compile(r"content[_ ](filter|policy|management)|invalid_prompt", re.I)
_OVERFLOW = re.compile(r"context[ _](length|size|window)|maximum context|too many tokens|prompt is too long", re.I)
_BROKEN_CALL = re.compile(
    r"pars(e|ing) (the )?tool[ _]call|tool[ _]call parsing|failed to parse input at pos|tool_use_failed"
    r"|output that does not match the expected",
    re.I,
)


class FilteredError(Exception):
    """A content filter stopped the reply."""


class Cause(Enum):
    PASSING = auto()
    """Worth asking again: a time-out, a rate limit, a busy server, an empty or garbled response."""
    UNREACHABLE = auto()
    REFUSED = auto()
    FILTERED = auto()
    NO_CREDIT = auto()
    OVERFLOW = auto()
    BROKEN_CALL = auto()
    """The server could not parse the model's tool call. That is the model's mistake."""


def cause_of(error: Exception) -> Cause:
    """Why a request failed."""
    if isinstance(error, FilteredError):
        return Cause.FILTERED
    if isinstance(error, openai.APIConnectionError) and not isinstance(error, openai.APITimeoutError):
        return Cause.UNREACHABLE
    if not isinstance(error, openai.APIStatusError):
        return Cause.PASSING
    status, text = error.status_code, f"{error} {error.body}"  # the body has the codes
    if _BROKEN_CALL.search(text):  # first, since the message quotes the model, who may have said anything
        return Cause.BROKEN_CALL
    if status == 402 or _NO_CREDIT.search(text):
        return Cause.NO_CREDIT
    # When all its requests together fill its cache, llama.cpp speaks of the context too, but with a 500.
    if status >= 500 or status in (408, 409, 429) or _RATE_LIMIT.search(text):
        return Cause.PASSING
    if _FILTER.search(text):
        return Cause.FILTERED
    return Cause.OVERFLOW if _OVERFLOW.search(text) else Cause.REFUSED


def pause_after(error: Exception, attempt: int) -> float:
    """The seconds to wait before the next attempt: what the server asks for, or else twice as long each time."""
    headers = error.response.headers if isinstance(error, openai.APIStatusError) else {}
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return min(float(headers[name]) * unit, _LONGEST_PAUSE)
    return min(0.5 * 2**attempt, _LONGEST_PAUSE) * SystemRandom().uniform(0.75, 1)
