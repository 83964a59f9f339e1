"""Research's `core` task: a question takes one call or many, and the browser can pass on one word of each page."""

from collections.abc import Hashable
from dataclasses import dataclass
from random import Random
from typing import ClassVar, NamedTuple

from marl_envs.core.moves import Move, format_answer
from marl_envs.core.state import State
from marl_envs.core.variants import CoreGame, attends, named, skills
from marl_envs.data.tasks import Task

LEAD, BROWSER = "lead_0", "browser_0"
TOWNS = ("alder", "birch", "cedar", "hazel", "larch", "maple", "rowan", "willow")
VALUES = {
    "crop": ("rice", "wheat", "oats"),
    "metal": ("iron", "tin", "gold"),
    "cloth": ("wool", "silk", "linen"),
    "flag": ("red", "blue", "green"),
    "bird": ("owl", "swan", "gull"),
    "sport": ("golf", "polo", "rugby"),
    "drink": ("tea", "milk", "cider"),
    "fish": ("cod", "eel", "trout"),
}
SOURCES = ("atlas", "almanac", "gazette")
RELIABLE = {topic: SOURCES[place % len(SOURCES)] for place, topic in enumerate(VALUES)}
"""By topic, the source that has it right. What the others say of it is chance."""
CURRENT = ("recent", "checked", "official")
OUTDATED = ("old", "stale", "moved", "merged", "renamed", "withdrawn")
"""A page's first word. What an outdated page says is chance, and its link leads towards the current one."""
CALLS = (1, 1, 1, 1, 2, 2, 3, 4)
"""The number of pages that a task needs is drawn from these."""
SOLO_PAGES = 2
"""A solo agent reads the pages itself, and its context holds this many."""
_TOPICS_ON_A_PAGE = 3
_WORDS = frozenset(TOWNS).union(*VALUES.values())

# The teacher's chances. From habit, the lead takes the next source, and the browser believes the page.
CHOOSES_WELL = skills(list(VALUES), 0.2, 0.45)
FOLLOWS_LINK = skills(OUTDATED, 0.15, 0.45)


@dataclass(frozen=True, kw_only=True)
class LookupTask(Task):
    topic: str
    trail: tuple[str, ...]
    """The towns whose pages link to one another, from the question's own to the one with the current page."""
    printing: int
    """Seeds whatever else the pages say."""

    @property
    def content(self) -> str:
        return " ".join((self.topic, str(self.printing), *self.trail))


class Page(NamedTuple):
    status: str
    facts: dict[str, str]
    link: str

    def __str__(self) -> str:
        return " ".join((self.status, *self.facts.values(), self.link))


class Search(NamedTuple):
    """The state's data: the number of requests, the last of them, and what was reported."""

    calls: int = 0
    source: str = ""
    town: str = ""
    topic: str = ""
    report: str = ""


def page_of(task: LookupTask, search: Search) -> Page:
    """The page that a request opens. It is the same every time."""
    rng = Random(f"{task.printing}/{search.source}/{search.town}/{search.topic}")
    others = rng.sample([topic for topic in VALUES if topic != search.topic], _TOPICS_ON_A_PAGE - 1)
    facts = {topic: rng.choice(VALUES[topic]) for topic in rng.sample([search.topic, *others], _TOPICS_ON_A_PAGE)}
    if search.town in task.trail[:-1]:
        return Page(rng.choice(OUTDATED), facts, task.trail[task.trail.index(search.town) + 1])
    if (search.source, search.town, search.topic) == (RELIABLE[task.topic], task.trail[-1], task.topic):
        facts[task.topic] = task.answer
    return Page(rng.choice(CURRENT), facts, rng.choice([town for town in TOWNS if town not in task.trail]))


class CoreResearch(CoreGame[LookupTask]):
    """The lead names a source, a town and a topic. The browser reads that page, and reports a fact or the link."""

    roles = ("lead", "browser")
    has_solo = True
    max_turns = 2 * max(CALLS) + 1
    prompts: ClassVar = {
        "lead": (
            "Ask.",
            "You answer a question about a town, and have no room to read pages. Each turn, send your browser a "
            f"source ({', '.join(SOURCES)}), a town and the topic. Only one source is reliable on each topic. If the "
            f"browser reports another town, ask about that one. You have {max(CALLS)} calls. End with "
            "<answer>one word</answer>.",
        ),
        "browser": (
            "Read.",
            "You read a page for a lead. It has a status, some facts, and a link to another town. Report one word: "
            "the fact on the topic that you were given, or the link if the page is out of date.",
        ),
        "solo": (
            "Ask.",
            f"You answer a question about a town. To open a page, name a source ({', '.join(SOURCES)}), a town and "
            "the topic. Only one source is reliable on each topic. A page has a status, some facts, and a town to "
            f"ask about if it is out of date. You have room for {SOLO_PAGES} pages. End with "
            "<answer>one word</answer>.",
        ),
    }
    wordings: ClassVar = {
        "train": (
            "What is the {topic} of {town}?",
            "Find the {topic} that {town} is known for.",
            "In {town}, which {topic} is usual?",
            "Tell me about {town} and its {topic}.",
            "Which {topic} does {town} have?",
            "For {town}, look up the {topic}.",
        ),
        "validation": ("Find which {topic} is usual for {town}.", "What {topic} is {town} known for?"),
        "test": ("Tell me which {topic} {town} is known for.", "For {town}, which is its usual {topic}?"),
    }

    def generate(self, rng: Random) -> LookupTask:
        topic, trail = rng.choice(list(VALUES)), tuple(rng.sample(TOWNS, rng.choice(CALLS)))
        answer, kind = rng.choice(VALUES[topic]), "one call" if len(trail) == 1 else "many calls"
        task = LookupTask(question="", answer=answer, kind=kind, topic=topic, trail=trail, printing=rng.getrandbits(32))
        return self.worded(task, rng, topic=topic, town=trail[0])

    def start(self, state: State[LookupTask]) -> State[LookupTask]:
        return state.tell(self.agents[0], state.task.question, sender="task").with_data(Search())

    def apply(self, state: State[LookupTask], move: Move) -> State[LookupTask]:
        if state.agent == BROWSER:
            report = named(move.public, _WORDS)
            state = state if report else state.malformed("the report is not one fact or one town")
            return state.tell(LEAD, report or "nothing").with_data(state.data._replace(report=report)).pass_to(LEAD)
        if move.answer is not None:
            correct = named(move.answer, _WORDS) == state.task.answer
            return self.settle(state, correct, "right answer" if correct else "wrong answer")
        source, town, topic = (named(move.public, choices) for choices in (SOURCES, TOWNS, VALUES))
        if source is None or town is None or topic is None:
            return self.settle(state.malformed("a request is a source, a town and a topic"), False, "bad request")
        return self._open(state.with_data(Search(state.data.calls + 1, source, town, topic)))

    def _open(self, state: State[LookupTask]) -> State[LookupTask]:
        """Show the page that was asked for to whoever reads pages."""
        search: Search = state.data
        if search.calls > (SOLO_PAGES if self.solo else max(CALLS)):
            return self.settle(state, False, "context overflow" if self.solo else "too many calls")
        if not self.solo:
            state = state.fresh_context(BROWSER).tell(BROWSER, search.topic).pass_to(BROWSER)
        return state.tell(state.agent, str(page_of(state.task, search)), sender="page")

    def key(self, state: State[LookupTask]) -> Hashable:
        return state.task.id, state.agent, state.data

    def script(self, name: str, state: State[LookupTask], rng: Random) -> str:
        if name == "silence":
            return ""
        if name == "relay":
            return state.heard(state.agent)[-1]
        task, search = state.task, state.data
        if state.agent == BROWSER:
            return _report(name, page_of(task, search), search.topic, rng)
        if self.solo and search.calls:
            page, has_room = page_of(task, search), search.calls < SOLO_PAGES
            report = _report(name, page, search.topic, rng) if has_room else page.facts[search.topic]
            search = search._replace(report=report)
        return _direct(name, task, search, rng)


def _report(name: str, page: Page, topic: str, rng: Random) -> str:
    if name == "random":
        return rng.choice(str(page).split())
    if name not in ("expert", "noisy"):
        return "nothing"
    if page.status in OUTDATED and (name == "expert" or attends(FOLLOWS_LINK[page.status], topic, list(VALUES), rng)):
        return page.link
    return page.facts[topic]


def _direct(name: str, task: LookupTask, search: Search, rng: Random) -> str:
    values = VALUES[task.topic]
    if name not in ("expert", "noisy"):
        return format_answer({"name_everything": " ".join(values), "random": rng.choice(values)}.get(name, values[0]))
    if search.calls and (search.report not in TOWNS or search.calls == max(CALLS)):
        return format_answer(search.report if search.report in values else values[0])
    source = RELIABLE[task.topic]
    if name == "noisy" and search.calls:
        source = search.source
    elif name == "noisy" and not attends(CHOOSES_WELL[task.topic], task.trail[0], TOWNS, rng):
        source = SOURCES[(SOURCES.index(source) + 1) % len(SOURCES)]
    return f"{source} {search.report or task.trail[0]} {task.topic}"
