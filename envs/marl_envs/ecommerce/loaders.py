"""Tasks from tau2-bench's retail folder or one of its results files, and a user's own requests with a store."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from marl_envs.core.call_text import ToolCall
from marl_envs.core.tools import ToolError, check_call
from marl_envs.data.calls import read_calls
from marl_envs.data.files import Row, files_like, json_object, read_text
from marl_envs.data.records import Record, Unusable
from marl_envs.data.sources import Source, named_fields
from marl_envs.data.tasks import TaskList, read_tasks
from marl_envs.ecommerce import prompts
from marl_envs.ecommerce.dialogue import NOTES
from marl_envs.ecommerce.operations import READS, WRITES, subject
from marl_envs.ecommerce.requests import Calls, Visit
from marl_envs.ecommerce.rewards import TRANSFER
from marl_envs.ecommerce.store import Store
from marl_envs.errors import DataError

COLUMNS = {
    "request": ("question", "message"),
    "customer": ("user_id", "email"),
    "calls": ("actions", "tool_calls", "expected_calls"),
    "user_scenario": (),
    "evaluation_criteria": (),
}
OPTIONAL_COLUMNS = ("facts",)
SIDE_FILES = ("db.json", "split_tasks.json", "policy.md")
_ASKS_FOR_A_YES = re.compile(r"confirm|consent|approv|permission|\byes\b", re.IGNORECASE)


def split_ids(source: Source) -> dict[str, list[str]]:
    """A folder's task ids by split. A single file is used whole."""
    if source.folder is None or not Path(source.data).expanduser().is_dir():
        return {}
    if (path := next(iter(files_like(source.folder, "split_tasks.json")), None)) is None:
        return {}
    splits = json_object(path)
    if not all(isinstance(ids, list) for ids in splits.values()):
        raise DataError(f"{path}: it must map each split to a list of task ids")
    return {name: list(map(str, splits[name])) for name in ("train", "validation", "test") if name in splits}


def _find_store(source: Source, given: str | os.PathLike[str] | None) -> Path:
    """A results file holds no store, so it is also looked for in the folders beside that file's."""
    if given is not None:
        return path / "db.json" if (path := Path(given).expanduser()).is_dir() else path
    for pattern in ("db.json", "../*/db.json"):
        if len(found := files_like(source.folder, pattern)) == 1:
            return found[0]
    raise DataError(f"{source.name}: found no single db.json beside it; name the store with store=PATH")


def _task_records(source: Source, split: str) -> Iterator[Record]:
    for record in source.records(split):
        if "simulations" in record.fields:
            rows = (Row(task, f"{record.where}, task {n}") for n, task in enumerate(record.nested("tasks", list), 1))
            yield from (Record(named_fields(row), row.where) for row in rows)
        else:
            yield record


def load(source: Source, split: str, store_file: str | os.PathLike[str] | None) -> TaskList:
    from marl_envs.ecommerce.layout import read_store  # generated tasks should not wait for pydantic's import

    records, splits = list(_task_records(source, split)), split_ids(source)
    for record in records[:1]:
        record.get("request", "user_scenario")  # another kind of file should not be blamed on a missing store
    if splits:
        wanted = set(splits[source.resolve(split, set(splits))])
        records = [record for record in records if record.text("id") in wanted]
    path = _find_store(source, store_file)
    store, policy = read_store(path), files_like(path.parent, "policy.md")
    rules = read_text(policy[0]) if policy else prompts.POLICY
    # We hold a store to its own rules. Where it has none on this, a request that states the change is consent to it.
    needs_yes = bool(policy and _ASKS_FOR_A_YES.search(rules))

    def read(record: Record) -> Visit:
        record.refuse_unread()
        if "user_scenario" not in record.fields:
            return replace(_own(record, store, rules), needs_yes=needs_yes)
        with record.layout("tau2-bench"):
            return replace(_visit(record, store, rules), needs_yes=needs_yes)

    return read_tasks(records, read, source.name)


def _own(record: Record, store: Store, policy: str) -> Visit:
    request, customer, _ = record.text("request"), record.text("customer"), record.get("calls")
    if not request or not record.has("calls"):
        raise Unusable("blank calls (write [] where nothing changes)" if request else "no request")
    user = customer if customer in store.tables.users else store.tables.by_email.get(customer.casefold())
    if user is None:
        raise record.error(f"the customer {customer!r} is neither a user id nor an email in the store")
    calls, goal = read_calls(record, prompts.STORE), store
    for number, (name, arguments) in enumerate(calls, 1):
        try:
            goal = WRITES[name](goal, arguments) if name in WRITES else goal
        except ToolError as error:
            raise record.error(f"the store refuses call {number}, {name}: {error}") from None
        if name in WRITES and goal.get(*subject(name, arguments))["user_id"] != user:
            raise record.error(f"call {number}, {name}, is for another customer than {customer!r}")
    facts = [record.unambiguous(fact, "fact") for fact in record.parts("facts")]
    if not goal.changes and not facts and all(name != TRANSFER for name, _ in calls):
        raise Unusable("no change and no facts to tell")
    identity = f"My email is {store.get('users', user)['email']}."
    return _task(
        calls,
        store,
        goal,
        question=request,
        user=user,
        scenario=f"{identity} {request}",
        facts=tuple(facts),
        policy=policy,
        identity=identity,
    )


def _task(calls: Calls, store: Store, goal: Store, **fields: Any) -> Visit:
    writes = tuple((name, arguments) for name, arguments in calls if name in WRITES)
    answer = "; ".join(f"{name}({', '.join(map(str, arguments.values()))})" for name, arguments in writes)
    kind = "change" if goal.changes else "no change"
    return Visit(
        answer=answer or "no change", kind=kind, store=store, goal=goal, gold_calls=calls, writes=writes, **fields
    )


def _visit(record: Record, store: Store, policy: str) -> Visit:
    if record.nested("initial_state", dict, default=None):
        raise Unusable("an initial state of its own")
    told, criteria = record.nested("user_scenario", dict)["instructions"], record.nested("evaluation_criteria", dict)
    parts = (
        [told] * 2
        if isinstance(told, str)
        else [told["reason_for_call"], told.get("known_info"), told.get("unknown_info")]
    )
    reason, *known = (record.as_text(part, "user_scenario") for part in parts)
    manner = "" if isinstance(told, str) else record.as_text(told.get("task_instructions"), "user_scenario")
    calls = tuple((action["name"], action.get("arguments", {})) for action in criteria.get("actions") or ())
    goal = store
    for name, arguments in calls:
        try:
            check_call(ToolCall(name, arguments), prompts.STORE)
        except ToolError as error:
            raise record.error(f"a gold action is not a valid call: {error}") from None
        with contextlib.suppress(ToolError):  # tau2 too goes on past a gold write that the store refuses
            goal = WRITES[name](goal, arguments) if name in WRITES else goal
    identity = " ".join(filter(None, known))
    facts = record.as_nested(criteria.get("communicate_info") or [], "communicate_info", list)
    return _task(
        calls,
        store,
        goal,
        question=f"{NOTES} {reason}",
        user=_customer(store, calls, f"{identity} {reason}"),
        scenario=" ".join(filter(None, [identity, reason, manner.strip(".") and manner])),
        facts=tuple(record.as_text(fact, "communicate_info") for fact in facts),
        policy=policy,
        identity=identity,
    )


def _customer(store: Store, calls: Calls, text: str) -> str:
    """Many gold action lists skip authentication, so the user also comes from their writes, or from the scenario."""
    for name, arguments in calls:
        with contextlib.suppress(ToolError):
            if name.startswith("find_user"):
                return READS[name](store, arguments)
            if "user_id" in arguments:
                return store.get("users", arguments["user_id"])["user_id"]
            if name in WRITES:
                return store.get("orders", arguments["order_id"])["user_id"]
    words = set(re.findall(r"[\w@.]*\w", text.casefold()))
    for id, user in store.tables.users.items():
        named = {part.casefold() for part in (user["name"]["first_name"], user["name"]["last_name"])} <= words and user[
            "address"
        ]["zip"] in words
        if named or id in words or user["email"].casefold() in words:
            return id
    raise Unusable("a customer who is not in the store")
