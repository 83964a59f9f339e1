"""The rules: the lead delegates, browsers search and report, and the lead answers."""

from collections.abc import Hashable, Mapping, Sequence
from random import Random
from typing import Any

from marl_envs.core.delegation import DelegationGame, Desk, with_world
from marl_envs.core.situations import desk_key
from marl_envs.core.state import State
from marl_envs.core.tools import Tool, ToolError
from marl_envs.data.sources import Source
from marl_envs.data.tasks import TaskList
from marl_envs.deep_research import generator, loaders, players, prompts, rewards
from marl_envs.deep_research.corpus import Indexer, bm25
from marl_envs.deep_research.questions import Question
from marl_envs.errors import UsageError, names_to_text

MAX_BROWSERS = 16
MAX_QUERY_CHARS = 1000
_SNIPPET_CHARS = 80


class DeepResearch(DelegationGame[Question]):
    """A lead answers multi-hop questions from the reports of browsers that search a corpus.

    Args:
        browsers: How many questions the lead may delegate in one move.
        corpus: The documents for a user's own questions, in any form that `data` takes.
        corpus_columns: The user's own names for the corpus's `text`, `id` and `title`.
        search: Replaces BM25: given the documents, it returns a function from a query and a count to positions.
    """

    roles = ("lead", "browser")
    exploits = players.EXPLOITS
    revision = 2
    columns = loaders.COLUMNS
    optional_columns = loaders.OPTIONAL_COLUMNS
    side_files = loaders.SIDE_FILES

    def __init__(
        self,
        *,
        level: int,
        solo: bool,
        browsers: int = 1,
        corpus: Any = None,
        corpus_columns: Mapping[str, str] | None = None,
        search: Indexer = bm25,
    ) -> None:
        super().__init__(level=level, solo=solo)
        if type(browsers) is not int or not 1 <= browsers <= MAX_BROWSERS:
            raise UsageError(f"browsers is a whole number from 1 to {MAX_BROWSERS}, not {browsers!r}")
        if not callable(search):
            raise UsageError("search is a function from the documents to a search function")
        self._corpus_columns = names_to_text("corpus_columns", corpus_columns)
        self.max_turns = (20, 30, 40, 50)[level]
        self.browsers = () if solo else tuple(f"browser_{number}" for number in range(browsers))
        self.agents = ("solo_0" if solo else "lead_0", *self.browsers)
        self._corpus, self._indexer = corpus, search

    def generate(self, rng: Random) -> Question:
        if self._corpus is not None:
            raise UsageError("corpus needs data: generated questions come with their own documents")
        return generator.generate(self.level, rng)

    def load(self, source: Source, split: str) -> TaskList:
        return loaders.load(source, split, self._corpus, self._corpus_columns)

    def instructions(self, role: str) -> str:
        return (prompts.FULL if self.level else prompts.TERSE)[role].format(browsers=len(self.browsers))

    def toolbox(self, state: State[Question], role: str) -> Sequence[Tool]:
        return prompts.TOOLS[role]

    def start(self, state: State[Question]) -> State[Question]:
        # The world is the set of (agent, document) visits.
        return state.tell(self.leader, state.task.question, sender="task").with_data(Desk(frozenset()))

    def cut_short(self, state: State[Question], reason: str) -> State[Question]:
        return self._settle(state, reason, exact_match=False, f1=0.0, citations=0.0, format=False)

    def script(self, name: str, state: State[Question], rng: Random) -> str:
        return players.move(name, state, self.level, len(self.browsers), rng)

    def key(self, state: State[Question]) -> Hashable:
        """The reports and results so far and the pages read, whichever queries found them."""
        return *desk_key(state, self.leader), tuple(sorted(state.data.world))

    def use(self, state: State[Question], tool: Tool, arguments: Mapping[str, Any]) -> tuple[State[Question], str]:
        corpus, agent, supporting = state.task.open_corpus(), state.agent, state.task.supporting
        if tool.name == "search":
            found = corpus.search(self._indexer, arguments["query"][:MAX_QUERY_CHARS], 5 if self.level else 1)
            lines = (f"[{d.id}] {d.title}: {d.text[:_SNIPPET_CHARS]}" if self.level else f"[{d.id}]" for d in found)
            return state, "\n".join(lines) or "No results."
        if (document := corpus.by_id.get(arguments["id"].strip(" []"))) is None:
            raise ToolError("no document has that id; ids come from search")
        if agent != self.leader and document.id in supporting and (agent, document.id) not in state.data.world:
            state = state.pay(agent, evidence=rewards.BROWSER["evidence"] / len(supporting))
        page = f"[{document.id}] {document.title}\n{document.text}" if self.level else document.text
        return with_world(state, state.data.world | {(agent, document.id)}), page

    def conclude(self, state: State[Question], answer: str) -> State[Question]:
        read = {id for _, id in state.data.world}
        text, cited = rewards.split_citations(answer, read)
        if not text.strip():
            return self.cut_short(state.malformed("the answer is empty"), "empty answer")
        right, f1 = rewards.match(state.task, text)
        return self._settle(
            state,
            "right answer" if right else "wrong answer",
            exact_match=right,
            f1=f1,
            citations=rewards.citation_score(state.task, cited, read),
            format=self.leader not in state.data.sloppy,
        )

    def _settle(self, state: State[Question], reason: str, **earned: float) -> State[Question]:
        right = bool(earned["exact_match"])
        state = state.pay(self.leader, **{term: worth * earned[term] for term, worth in rewards.LEAD.items()})
        for browser in self.browsers:
            tidy = browser not in state.data.sloppy
            worth = rewards.BROWSER
            state = state.pay(browser, outcome=worth["outcome"] * right, evidence=0, format=worth["format"] * tidy)
        checks = {"exact_match": right, "citations": earned["citations"] == 1, "format": bool(earned["format"])}
        return state.end(right, reason, score=earned["f1"], checks=checks)
