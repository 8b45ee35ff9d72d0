"""Files of questions with their paragraphs, read once into an index."""

from __future__ import annotations

import ast
import hashlib
import html
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym.core.errors import DataError
from reflexion_gym.envs.qa.encyclopedia import Encyclopedia, write_encyclopedia
from reflexion_gym.envs.qa.pages import Page, split_sentences
from reflexion_gym.files.columns import Row, RowIds
from reflexion_gym.files.rows import read_rows
from reflexion_gym.search.store import open_stored

_QUESTION, _ANSWER = ("question",), ("answer", "gold_answer", "ground_truth")
_QUESTIONS = "questions.json"
_TITLE_WORDS = 6


class Question(NamedTuple):
    """A question or a claim. Its paragraphs, and those of them that support the answer, go by number."""

    text: str
    answer: str
    paragraphs: Sequence[int] = ()
    supporting: Sequence[int] = ()


class QuestionSet(Encyclopedia):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        stored = json.loads((folder / _QUESTIONS).read_bytes())
        self.questions = {task_id: Question(*fields) for task_id, fields in stored.items()}


def open_questions(files: Sequence[Path]) -> QuestionSet:
    return open_stored(QuestionSet, files, lambda folder: _write(folder, files))


def _write(folder: Path, files: Sequence[Path]) -> None:
    questions: dict[str, Question] = {}
    numbers: dict[bytes, int] = {}  # by a digest of the paragraph, since many questions share one
    row_ids = RowIds()

    def new_paragraphs() -> Iterator[Page]:
        for row in (row for path in files for row in read_rows(path, (_QUESTION, _ANSWER))):
            task_id, text, answer = row_ids(row), row.text(*_QUESTION).strip(), row.text(*_ANSWER)
            pages, supporting = _evidence(row)
            own = {}
            for page in pages:
                digest = hashlib.sha256(json.dumps(page).encode()).digest()
                if digest not in numbers:
                    numbers[digest] = len(numbers)
                    yield page
                own[numbers[digest]] = page.title
            questions[task_id] = Question(text, answer, list(own), [each for each in own if own[each] in supporting])

    write_encyclopedia(folder, new_paragraphs())
    if not questions:
        raise DataError(f"{files[0]} holds no question. Give a file with a question and an answer in each row.")
    (folder / _QUESTIONS).write_text(json.dumps(questions))


def _evidence(row: Row) -> tuple[list[Page], set[str]]:
    """The row's paragraphs and its supporting titles."""
    try:
        context, facts = _decoded(row.get("context")), _decoded(row.get("supporting_facts"))
        passages = [context] if isinstance(context, str) else context
        if isinstance(passages, list) and all(isinstance(passage, str) for passage in passages):
            pages = [_page(str(row.get("title") or _first_words(text)), text) for text in passages if text.strip()]
            return pages, {page.title for page in pages}
        if isinstance(context, dict):
            context = zip(context["title"], context["sentences"], strict=True)
        titles = facts["title"] if isinstance(facts, dict) else [title for title, _ in facts or ()]
        return [_page(title, sentences) for title, sentences in context or ()], set(map(_title, titles))
    except DataError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, SyntaxError, RecursionError):
        raise DataError(
            f"{row.place}: its context or supporting_facts are not in HotPotQA's form. docs/qa.md lists the formats."
        ) from None


def _decoded(cell: Any) -> Any:
    """A table holds lists as text: JSON, or Python's as pandas writes it."""
    if not isinstance(cell, str) or not re.match(r"""\s*(?:\[\[|\[\]|[{[]["'])""", cell):
        return cell
    try:
        return json.loads(cell)
    except ValueError:
        return ast.literal_eval(cell.strip())


def _first_words(passage: str) -> str:
    """A title for a passage that has none."""
    return " ".join(re.findall(r"[^\s\[\]]+", passage)[:_TITLE_WORDS]).rstrip(".,:;") or "Passage"


def _page(title: str, sentences: str | list[str]) -> Page:
    listed = split_sentences([sentences]) if isinstance(sentences, str) else sentences
    kept = [html.unescape(sentence).strip() for sentence in listed if sentence.strip()]
    return Page(_title(title), kept, len(kept))


def _title(title: str) -> str:
    return html.unescape(title.strip())
