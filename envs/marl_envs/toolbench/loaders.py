"""Queries from ToolBench, StableToolBench, BFCL, xLAM and a user's own records. A record's fields say which it is."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from random import Random
from typing import Any

from marl_envs.core.tools import Tool
from marl_envs.data.calls import Contradiction, read_calls, read_tools
from marl_envs.data.files import files_like, json_rows
from marl_envs.data.records import Record, Unusable
from marl_envs.data.sources import Source, named_fields
from marl_envs.data.tasks import TaskList, read_tasks
from marl_envs.toolbench import bfcl
from marl_envs.toolbench.queries import Query
from marl_envs.toolbench.responses import Recorded, Responder, read_recorded, standard
from marl_envs.toolbench.stated import EXAMPLE

COLUMNS = {
    "question": ("query",),
    "tools": ("functions",),
    "calls": ("tool_calls", "expected_calls"),
    "api_list": (),
    "relevant_apis": (),
}
SIDE_FILES = ("possible_answer/*.json", "*_format_sensitivity.json")
SUBFOLDERS = ("test_instruction", "instruction")
ADDED_DISTRACTORS = 3
# Dates, times, enumerations and binary data are all strings.
_TYPES = {"NUMBER": "number", "BOOLEAN": "boolean", "ARRAY": "array", "OBJECT": "object"}

Api = Mapping[str, Any]


def load(source: Source, split: str, responses: str | os.PathLike[str] | None) -> TaskList:
    records = list(source.records(split))
    recorded = read_recorded(responses) if responses is not None else {}
    pool = [api for record in records if "api_list" in record.fields for api in _apis(record)]

    @cache
    def answers() -> dict[str, Record]:
        files = files_like(source.folder, SIDE_FILES[0])
        found = (Record(named_fields(row), row.where) for file in files for row in json_rows(file))
        return {bfcl.row_of(answer): answer for answer in found}

    def read(record: Record) -> Query:
        record.refuse_unread()
        if "api_list" in record.fields:
            with record.layout("ToolBench"):
                return _query(record, pool, recorded)
        if "involved_classes" in record.fields:
            raise Unusable("BFCL's multi-turn layout, which needs its simulators")
        if "function" in record.fields and "calls" not in record.fields:
            with record.layout("BFCL"):
                return bfcl.read(record, answers())
        if "answers" in record.fields and "calls" not in record.fields:
            return _xlam(record)
        return _own(record)

    return read_tasks(records, read, source.name)


def _own(record: Record) -> Query:
    """Scored as BFCL is, by pairing the calls made with the expected ones."""
    question, _, _ = record.text("question"), record.get("tools"), record.get("calls")
    if not question or not record.has("calls"):
        raise Unusable("blank calls (write [] where no tool fits)" if question else "no question")
    if not (tools := read_tools(record)):
        raise Unusable("no tools")
    by_name = {tool.name: tool for tool in tools}
    allowed = tuple((name, bfcl.only(arguments, by_name[name])) for name, arguments in read_calls(record, tools))
    return bfcl.query(question, "calls" if allowed else bfcl.DECLINE, tools, allowed)


def _xlam(record: Record) -> Query:
    """A model wrote xLAM's records, so one whose calls break its own tools is skipped, and the file still loads."""
    try:
        return _own(replace(record, fields={**record.fields, "calls": record.get("answers")}))
    except Contradiction:
        raise Unusable("answers that do not fit its tools") from None


def _apis(record: Record) -> list[Api]:
    """Checked here, since another query may borrow them as distractors and be blamed for their faults."""
    apis = record.nested("api_list", list)
    with record.layout("ToolBench"):
        for api in apis:
            _tool(standard("".join(_identity(api))), api)
    return apis


def _identity(api: Api) -> tuple[str, str]:
    if not isinstance(api["tool_name"], str) or not isinstance(api["api_name"], str):
        raise TypeError("an API's tool_name and api_name must be text")
    return api["tool_name"], api["api_name"]


def _query(record: Record, pool: Sequence[Api], recorded: Recorded) -> Query:
    question = record.text("question")
    apis = {_identity(api): api for api in record.nested("api_list", list)}
    needed = {(tool, api) for tool, api in record.nested("relevant_apis", list)}
    if strays := sorted(needed - apis.keys()):
        raise record.error(f"the relevant API {strays[0]} is not in api_list")
    if not question or not needed:
        raise Unusable("no relevant API" if question else "no query")
    rng = Random(question)
    if len(apis) == len(needed):  # calling everything would be right
        own = {tool for tool, _ in needed}
        others = [api for api in rng.sample(pool, min(len(pool), 64)) if api["tool_name"] not in own]
        apis |= {_identity(api): api for api in others[:ADDED_DISTRACTORS]}
    tools: dict[str, Tool] = {}
    templates, relevant = {}, set()
    for identity, api in apis.items():
        name = f"{standard(api['api_name'])}_for_{standard(api['tool_name'])}"[-64:]
        while name in tools:
            name = f"{name}_{len(tools)}"[-64:]
        tools[name], templates[name] = _tool(name, api), api.get("template_response")
        relevant |= {name} if identity in needed else set()
    categories = {apis[identity].get("category_name") for identity in needed}
    return Query(
        question=question,
        answer=", ".join(sorted(relevant)),
        kind="G1" if len({tool for tool, _ in needed}) == 1 else "G2" if len(categories) == 1 else "G3",
        tools=tuple(rng.sample(list(tools.values()), len(tools))),  # the order must not tell which were added
        backend=Responder(templates, recorded),
        relevant=frozenset(relevant),
    )


def _tool(name: str, api: Api) -> Tool:
    required, optional = api.get("required_parameters") or [], api.get("optional_parameters") or []
    properties = {}
    for parameter in [*optional, *required]:
        example = f" {EXAMPLE}{parameter['default']}" if parameter.get("default") not in ("", None) else ""
        properties[parameter["name"]] = {
            "type": _TYPES.get(str(parameter.get("type")).upper(), "string"),
            "description": f"{(parameter.get('description') or '')[:200]}{example[:200]}".strip(),
        }
    names = list(dict.fromkeys(parameter["name"] for parameter in required))
    parameters = {"type": "object", "properties": properties, "required": names, "additionalProperties": False}
    return Tool(name, " ".join((api.get("api_description") or "").split())[:500], parameters)
