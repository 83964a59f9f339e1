"""The values that a ToolBench query states, and the parameters that they fit. Its queries have no gold arguments."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from marl_envs.core.tools import Tool

EXAMPLE = "For example: "
"""In a parameter's description, what precedes the publisher's example."""

NUMBER = re.compile(r"-?[0-9]{1,15}(?:\.[0-9]+)?")
_VALUE = re.compile(
    r"""(?P<url>https?://[^\s'"]*[\w/]|\b[a-z\d][\w.-]{0,80}\.(?:com|org|net|io)\b(?![\w.+-]{0,64}@))
    |(?P<email>\b[\w.+-]{1,64}@[\w.-]*\w)
    |(?<!\w)['"\u2018\u201c](?P<quoted>(?:[^'"\u2019\u201d\n]|(?<=\w)['\u2019](?=\w)){1,200})['"\u2019\u201d](?!\w)
    |(?P<number>\+\d[\d\ -]{6,20}\d|(?<![\w.])-?(?=[\w-]{0,40}\d)\w+(?:[.:/,-]\w+)*)
    |(?<=[\w,]\ |.\()(?P<name>[A-Z][^\W\d]+(?:\ [A-Z][^\W\d]+)*)\b""",
    re.VERBOSE,
)
_URL = re.compile(r"url|link|site|domain|uri\b")
_NO_PROSE = re.compile(r"(?:id|code|key|token|date|time|number|slug|hash|type|format|lat|lo?ng?|mail|auth\w*)s?$")
_FREE_TEXT = re.compile(r"^(?:q|s)$|query|search|keyword|term|text|title|name|word")
_PLACE = re.compile(r"city|location|place|town|destination|origin")
_BEFORE_A_PLACE = ("in", "to", "at", "near", "from", "for")
_BEFORE_A_SUBJECT = ("in", "for", "about", "by", "named", "called", "titled")
_FILLERS = ("the", "a", "an", "is", "of", "as", "number", "code")


class Value(NamedTuple):
    text: str
    kind: str
    """`url`, `email`, `quoted`, `number` (any word with a digit) or `name` (capitalised within a sentence)."""
    label: str
    """The word that introduces it, such as `id` in "the id is 7"."""


class Fit(NamedTuple):
    parameter: str
    value: Value
    sure: bool
    """Whether the value is meant for this very parameter, and not only for one of the API's."""


def words(text: object) -> list[str]:
    """In lower case, and with `2.50` read as `2.5`."""
    plain = re.sub(r"\.(\d{0,15}?)0{1,15}\b", r".\1", str(text).casefold())
    return re.findall(r"[^\W_]+", plain)


def example(schema: Mapping[str, Any]) -> str:
    return schema.get("description", "").partition(EXAMPLE)[2]


def shape(text: object) -> str:
    """`2024-05-01` has the shape `0-0-0`, and `USD` the shape `A`."""
    for pattern, mark in (("[A-Z]+", "A"), ("[a-z]+", "a"), (r"\d+", "0")):
        text = re.sub(pattern, mark, str(text))
    return str(text).lstrip("-")


def values_in(query: str, tools: Sequence[Tool]) -> list[Value]:
    """What a query spells out, less the names of the APIs and their parameters."""
    named = {word for tool in tools for word in words([tool.name, *tool.parameters["properties"]])}
    values = []
    for match in _VALUE.finditer(query):
        kind = str(match.lastgroup)
        text = match[kind].strip(" ,.")
        if kind == "quoted" and (inner := _VALUE.fullmatch(text)) and inner.lastgroup in ("url", "email"):
            kind = inner.lastgroup
        names_an_api = re.match(r"\W*(?:api|tool|endpoint)", query[match.end() : match.end() + 20], re.IGNORECASE)
        if not names_an_api and not set(words(text)) <= named and not re.search(r"\b(?:API|ID|URL)s?\b", text):
            before = [word for word in words(query[max(0, match.start() - 40) : match.start()]) if word not in _FILLERS]
            values.append(Value(text, kind, before[-1] if before else ""))
    return list(dict.fromkeys(values))


def fits(tool: Tool, values: Sequence[Value]) -> list[Fit]:
    """Each parameter of an API with each value that could be meant for it, the sure ones first."""
    found = []
    for parameter, schema in tool.parameters["properties"].items():
        name, required = parameter.casefold(), parameter in tool.parameters["required"]
        for value in values:
            if schema["type"] == "string" or (schema["type"] == "number" and NUMBER.fullmatch(value.text)):
                sure = _is_surely_for(value, name, example(schema), required)
                if sure or _may_be_for(value, name, example(schema), required):
                    found.append(Fit(parameter, value, sure))
    return sorted(found, key=lambda fit: (not fit.sure, fit.value.kind == "name"))


def _is_surely_for(value: Value, parameter: str, sample: str, required: bool) -> bool:
    takes_url = bool(_URL.search(parameter)) or sample.startswith("http")
    if takes_url or value.kind == "url":
        return takes_url and value.kind == "url"
    if value.kind == "email":
        return "mail" in parameter
    if len(value.label) > 1 and (parameter.endswith(value.label) if required else parameter == value.label):
        return value.kind != "name" or value.label not in _BEFORE_A_PLACE or shape(value.text) == shape(sample)
    if not required or value.text.isdecimal():
        return False
    if _is_code(sample):
        return shape(value.text) == shape(sample) and len(value.text) == len(sample)
    is_place = bool(_PLACE.search(parameter)) and not _NO_PROSE.search(parameter)
    return is_place and value.kind != "number" and value.label in _BEFORE_A_PLACE


def _may_be_for(value: Value, parameter: str, sample: str, required: bool) -> bool:
    if _URL.search(parameter) or _NO_PROSE.search(parameter) or _is_code(sample) or value.label == "id":
        return False
    takes_text = bool(_FREE_TEXT.search(parameter))
    if value.kind == "quoted":
        return required or takes_text
    return value.kind == "name" and required and takes_text and value.label in _BEFORE_A_SUBJECT


def _is_code(sample: str) -> bool:
    return sample.isupper() or len(sample) == 2 or sample.startswith("http") or any(map(str.isdigit, sample))
