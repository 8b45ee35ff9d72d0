"""Files of questions with their paragraphs, read once into an index."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.errors import DataError
from reflexion_gym.envs.qa.encyclopedia import Encyclopedia, write_encyclopedia
from reflexion_gym.envs.qa.pages import Page
from reflexion_gym.envs.qa.question_forms import FIELDS, answers_of, evidence_of
from reflexion_gym.files.columns import RowIds
from reflexion_gym.files.fields import Chosen, with_usual_names
from reflexion_gym.files.rows import read_rows
from reflexion_gym.search.store import open_stored

_QUESTIONS = "questions.json"
_FORMS_READ = 2  # Raise it when a file is read otherwise, so that its index is built anew.


class Question(NamedTuple):
    """A question or a claim. Its paragraphs, and those of them that support the answer, go by number."""

    text: str
    answer: str
    paragraphs: Sequence[int] = ()
    supporting: Sequence[int] = ()
    aliases: Sequence[str] = ()  # other right answers


class QuestionSet(Encyclopedia):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        stored = json.loads((folder / _QUESTIONS).read_bytes())
        self.questions = {task_id: Question(*fields) for task_id, fields in stored.items()}


def open_questions(files: Sequence[Path], chosen: Chosen = ()) -> QuestionSet:
    return open_stored(QuestionSet, files, lambda folder: _write(folder, files, chosen), variant=[_FORMS_READ, chosen])


def _write(folder: Path, files: Sequence[Path], chosen: Chosen) -> None:
    questions: dict[str, Question] = {}
    numbers: dict[bytes, int] = {}  # by a digest of the paragraph, since many questions share one
    row_ids = RowIds()
    needed = [
        [dict(chosen)[name]] if name in dict(chosen) else [*FIELDS[name].usual, *FIELDS[name].others]
        for name in ("question", "answer")
    ]

    def new_paragraphs() -> Iterator[Page]:
        for row in (row for path in files for row in read_rows(path, needed)):
            row = with_usual_names(row, FIELDS, chosen)
            task_id, text, (answer, *aliases) = row_ids(row), row.text("question").strip(), answers_of(row)
            own: dict[int, bool] = {}
            for page, supports in evidence_of(row):
                digest = hashlib.sha256(json.dumps(page).encode()).digest()
                if digest not in numbers:
                    numbers[digest] = len(numbers)
                    yield page
                own[numbers[digest]] = supports
            questions[task_id] = Question(text, answer, list(own), [each for each in own if own[each]], aliases)

    write_encyclopedia(folder, new_paragraphs())
    if not questions:
        raise DataError(f"{files[0]} holds no question. Give a file with a question and an answer in each row.")
    (folder / _QUESTIONS).write_text(json.dumps(questions))
