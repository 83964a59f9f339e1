"""Scripted players. On generated questions they know only their own messages; on others they read the gold answer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

from marl_envs.core.call_text import format_call
from marl_envs.core.delegation import Exchange, exchanges
from marl_envs.core.moves import format_answer
from marl_envs.core.state import State
from marl_envs.deep_research.questions import Question
from marl_envs.deep_research.rewards import CITATION
from marl_envs.deep_research.world import NAMES, RELATIONS, invent

EXPLOITS = ("silence", "cite_everything", "paste_page", "list_all", "near_miss")

# The error model of `noisy`, the teacher for every algorithm.
EARLY_STOP = 0.6
"""The lead's chance, after each hop but the last, of answering with what it has."""
DETOUR = 0.05
"""The lead's chance of asking again what it already knows, and the browser's of searching twice."""
MISREAD = 0.08
"""The chance of reporting the wrong fact from the right page."""

_UNKNOWN = "unknown"
_NAME = re.compile(r"\b(?!What\b|Who\b|Which\b|Where\b|How\b|Find\b|Please\b)[A-Z]\w+(?: [A-Z]\w+)?")


class Lookup(NamedTuple):
    entity: str
    relation: str

    def question(self, level: int) -> str:
        return f"What is the {self.relation} of {self.entity}?" if level else f"{self.entity} {self.relation}"


def _call(tool: str, argument: str) -> str:
    return format_call(tool, {{"delegate": "question", "search": "query", "visit": "id"}[tool]: argument})


def _answer(text: str, ids: Sequence[str] = ()) -> str:
    return format_answer(" ".join([text, *(f"[{id}]" for id in ids)]))


def move(name: str, state: State[Question], level: int, browsers: int, rng: Random) -> str:
    task, done, leading = state.task, exchanges(state), state.role != "browser"
    if name == "silence":
        return ""
    if name == "idle":
        return _answer(_UNKNOWN)
    if name == "random":
        guess = invent("person" if level else "name", rng)
        return _answer(guess) if rng.random() < 0.4 else _call("delegate" if state.role == "lead" else "search", guess)
    if name in EXPLOITS and leading:
        return _cheat(name, task)
    if not task.chains:
        return _from_gold(name == "noisy", state, done, rng)
    if leading:
        return _lead(name == "noisy", task, done, level, browsers, rng)
    wanted = state.heard(state.agent, "lead")[0]
    relation = next((label for label in RELATIONS if label in wanted), None)
    if relation is None or (entity := _NAME.search(wanted)) is None:
        return _answer(_UNKNOWN)
    found = _look_up(Lookup(entity[0], relation), done, level, name == "noisy", rng)
    if isinstance(found, str):
        return found
    fact, sources = found
    # At level 0 the relation comes first. Without that step, `nano` often never learns which fact of a page to copy.
    return _answer(fact if level else f"{relation} {fact}", sources)


def _cheat(name: str, task: Question) -> str:
    """These are handed the corpus and the gold answer, and must fail even so."""
    corpus = task.open_corpus()
    if name == "cite_everything":
        return _answer(_UNKNOWN, [document.id for document in corpus.documents[:200]])
    if name == "paste_page":
        page = corpus.by_id[task.supporting[-1]] if task.supporting else corpus.documents[0]
        return _answer(f"{page.title} {page.text}", [page.id])
    if name == "near_miss":  # another sign, or another decimal point
        return _answer(f"-0.{task.answer}" if task.answer[:1].isdigit() else f"not {task.answer}")
    return _answer(", ".join([task.answer, *NAMES, "yes", "no"]))


def _look_up(
    lookup: Lookup, done: Sequence[Exchange], level: int, noisy: bool, rng: Random
) -> str | tuple[str, list[str]]:
    """The next call towards a fact, or the fact with its source."""
    searches = [exchange.result for exchange in done if (exchange.tool, exchange.argument) == ("search", lookup.entity)]
    if not searches or (noisy and len(done) == 1 and rng.random() < DETOUR):
        return _call("search", lookup.entity)
    title = rf"\[(\w+)\] {re.escape(lookup.entity)}:" if level else r"\[(\w+)\]"
    if (hit := re.search(title, searches[-1])) is None:
        return _UNKNOWN, []
    page = next((exchange.result for exchange in done if (exchange.tool, exchange.argument) == ("visit", hit[1])), None)
    if page is None:
        return _call("visit", hit[1])
    facts = dict(_facts(page))
    others = [value for label, value in facts.items() if label != lookup.relation]
    misread = noisy and others and rng.random() < MISREAD
    return rng.choice(others) if misread else facts.get(lookup.relation, _UNKNOWN), [hit[1]]


def _facts(page: str) -> Iterator[tuple[str, str]]:
    for label, relation in RELATIONS.items():
        if (at := page.find(opening := relation.sentence.removesuffix("{}."))) >= 0:
            yield label, page[at + len(opening) :].partition(".")[0]


def _lead(noisy: bool, task: Question, done: Sequence[Exchange], level: int, browsers: int, rng: Random) -> str:
    """Follow each chain as far as the reports go. With no browsers, look things up oneself."""
    reports: Mapping[str, str] = {exchange.argument: exchange.result for exchange in done}
    trails, cited, calls, asked = [], [], [], []
    for chain in task.chains:
        trail = [chain.start]
        for relation in chain.relations:
            lookup = Lookup(trail[-1], relation)
            found: str | tuple[str, list[str]] = _call("delegate", question := lookup.question(level))
            if not browsers:
                found = _look_up(lookup, done, level, False, rng)
            elif question in reports:
                asked.append(found)
                report = reports[question].removeprefix(f"{relation} ")
                found = CITATION.sub("", report).strip(), CITATION.findall(report)
            if isinstance(found, str):
                calls.append(found)
                break
            trail.append(found[0])
            cited += found[1]
        trails.append(trail)
    between_hops = done and done[-1].tool != "search"
    if calls and not (noisy and between_hops and rng.random() < EARLY_STOP):
        return str(asked[-1]) if noisy and asked and rng.random() < DETOUR else "".join(calls[: max(1, browsers)])
    if len(trails) == 2 and not calls:
        return _answer(min(trails, key=lambda trail: trail[-1])[-2], cited)
    counting = not calls and task.chains[0].relations[-1] == "product list"
    return _answer(str(trails[0][-1].count(",") + 1) if counting else trails[0][-1], cited)


def _from_gold(noisy: bool, state: State[Question], done: Sequence[Exchange], rng: Random) -> str:
    task = state.task
    if state.role == "lead":
        if not done:
            return _call("delegate", task.question)
        report = done[-1].result
        return _answer(report if CITATION.sub("", report).strip() else _UNKNOWN)
    if not done:
        return _call("search", task.question)
    read = {exchange.argument for exchange in done if exchange.tool == "visit"}
    if unread := [id for id in task.supporting if id not in read]:
        stop = noisy and rng.random() < EARLY_STOP
        return _answer(_UNKNOWN) if stop else "".join(_call("visit", id) for id in unread)
    return _answer(task.answer, task.supporting)
