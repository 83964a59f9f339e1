"""Questions from HotpotQA, 2WikiMultihopQA, MuSiQue, and a user's own with a corpus."""

import html
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from marl_envs.data.files import SUFFIXES, files_like
from marl_envs.data.records import Record, Unusable
from marl_envs.data.sources import Source
from marl_envs.data.tasks import TaskList, read_tasks
from marl_envs.deep_research.corpus import Corpus, Document
from marl_envs.deep_research.questions import Question
from marl_envs.errors import DataError

COLUMNS = {"question": ("query",), "answer": ("answers", "gold", "target")}
OPTIONAL_COLUMNS = ("aliases", "supporting")
SIDE_FILES = ("corpus.*",)
_CORPUS_COLUMNS = {"text": ("content", "contents", "body", "paragraph_text"), "id": ("_id", "doc_id"), "title": ()}


class _Pool:
    """The paragraphs of a whole file. Titles repeat, so only title and text together make a document the same."""

    def __init__(self) -> None:
        self.ids: dict[tuple[str, str], str] = {}
        self.corpus = Corpus(())

    def __call__(self) -> Corpus:
        return self.corpus

    def add(self, title: str, text: str) -> str:
        return self.ids.setdefault((html.unescape(title), text), f"d{len(self.ids)}")


def corpus_beside(source: Source) -> Path | None:
    """The corpus file in a source's folder."""
    found = files_like(source.folder, SIDE_FILES[0])
    readable = [file for file in found if file.suffix.lower() in SUFFIXES] or found
    if len(readable) > 1:
        raise DataError(f"{source.name}: {readable[0].name} and {readable[1].name} lie beside it; name one as corpus=")
    return readable[0] if readable else None


def load(source: Source, split: str, corpus: Any, corpus_columns: Mapping[str, str]) -> TaskList:
    pool = _Pool()
    corpus = corpus_beside(source) if corpus is None else corpus
    if corpus is not None:
        pool.corpus = _read_corpus(corpus, corpus_columns)

    def read(record: Record) -> Question:
        record.refuse_unread("context")
        question, answers = record.text("question"), record.texts("answer")
        answers = [record.unambiguous(answer, "answer") for answer in answers]
        answers += record.parts("aliases", "answer_aliases")
        # pandas writes 1921.0 in a column of whole numbers that has a gap.
        answers += [whole[1] for answer in answers if (whole := re.fullmatch(r"(-?\d+)\.0", answer))]
        if corpus is not None:
            supporting = record.parts("supporting", "supporting_ids")
            if strays := [id for id in supporting if id not in pool.corpus.by_id]:
                raise record.error(f"the supporting document {strays[0]!r} is not in the corpus")
        else:
            with record.layout("HotpotQA or MuSiQue"):
                supporting = [
                    id for title, text, needed in _paragraphs(record) if (id := pool.add(title, text)) and needed
                ]
        answerable = record.as_flag(record.get("answerable", default=None), "answerable", default=True)
        if not question or not answers or not answerable:
            raise Unusable("no answer" if question else "no question")
        return Question(
            question=question,
            answer=answers[0],
            aliases=tuple(answers[1:]),
            supporting=tuple(dict.fromkeys(supporting)),
            open_corpus=pool,
        )

    tasks = read_tasks(source.records(split), read, source.name)
    if corpus is None:
        pool.corpus = Corpus([Document(id, title, text) for (title, text), id in pool.ids.items()])
        pool.ids.clear()
    return tasks


def _texts(record: Record, value: Any, name: str) -> list[str]:
    return [text for item in (value if isinstance(value, list) else [value]) if (text := record.as_text(item, name))]


def _paragraphs(record: Record) -> Iterator[tuple[str, str, bool]]:
    """Each paragraph's title and text, and whether it supports the answer."""
    if "paragraphs" in record.fields:
        for paragraph in record.nested("paragraphs", list):
            title, text = (record.as_text(paragraph[name], name) for name in ("title", "paragraph_text"))
            yield title, text, record.as_flag(paragraph["is_supporting"], "is_supporting", default=False)
        return
    if "context" not in record.fields:
        raise record.error("it has no paragraphs; put a corpus.jsonl or corpus.csv beside the file, or pass corpus=")
    context, facts = record.nested("context", list, dict), record.nested("supporting_facts", list, dict, default=())
    # The hub's copies hold parallel lists where the publishers' files hold pairs.
    titles = set(facts["title"] if isinstance(facts, Mapping) else (title for title, _ in facts))
    if isinstance(context, Mapping):
        context = zip(context["title"], context.get("sentences") or context["content"], strict=True)
    for title, sentences in context:
        yield record.as_text(title, "title"), " ".join(_texts(record, sentences, "context")), title in titles


def _text(document: Record) -> str:
    if "text" not in document.fields:
        found = ", ".join(list(document.fields)[:12])
        raise document.error(f"no 'text' field (found: {found}); name yours with corpus_columns.text=NAME")
    return document.text("text")


def _read_corpus(data: Any, columns: Mapping[str, str]) -> Corpus:
    source = Source(data, _CORPUS_COLUMNS, columns)
    documents: dict[str, Document] = {}
    for position, record in enumerate(source.records("train")):
        title = record.text("title", default="")
        document = Document(record.text("id", default="") or f"d{position}", title, _text(record))
        if document.id in documents or re.search(r"[\[\]\n]", document.id):
            raise record.error(f"the id {document.id!r} is used twice, or holds a bracket or a line break")
        documents[document.id] = document
    if not documents:
        raise DataError(f"{source.name}: the corpus is empty")
    return Corpus(list(documents.values()))
