"""Files of questions with their paragraphs, read once into an index."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.errors import DataError
from reflexion_gym.envs.checks.choices import LETTERS, first_position, options_of, right_option
from reflexion_gym.envs.qa.encyclopedia import Encyclopedia, write_encyclopedia
from reflexion_gym.envs.qa.pages import Page
from reflexion_gym.envs.qa.question_forms import FIELDS, answers_of, evidence_of
from reflexion_gym.plumbing.files.columns import LeftOutRows, Row, RowIds
from reflexion_gym.plumbing.files.fields import Chosen, with_usual_names
from reflexion_gym.plumbing.files.rows import read_rows
from reflexion_gym.plumbing.search.index_cache import open_index

_QUESTIONS = "questions.json"
_LEFT_OUT = "left-out.json"
_FORMS_READ = 3  # Raise it when the way of reading files changes, so that cached indexes are rebuilt.


class Question(NamedTuple):
    """A question or a claim. `paragraphs` and `supporting` hold the numbers of paragraphs in the `Encyclopedia`."""

    text: str
    answer: str
    paragraphs: Sequence[int] = ()
    supporting: Sequence[int] = ()
    aliases: Sequence[str] = ()  # other right answers
    options: Sequence[str] = ()  # of a multiple-choice question, whose answer is then a letter
    is_hotpotqa: bool = False  # whether its row has HotPotQA's form, and so gets the official match


class QuestionSet(Encyclopedia):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        stored = json.loads((folder / _QUESTIONS).read_bytes())
        self.questions = {task_id: Question(*fields) for task_id, fields in stored.items()}
        self.left_out: list[str] = json.loads((folder / _LEFT_OUT).read_bytes())


def open_questions(files: Sequence[Path], chosen: Chosen = ()) -> QuestionSet:
    return open_index(QuestionSet, files, lambda folder: _write(folder, files, chosen), variant=[_FORMS_READ, chosen])


def _write(folder: Path, files: Sequence[Path], chosen: Chosen) -> None:
    questions: dict[str, Question] = {}
    numbers: dict[bytes, int] = {}  # by a digest of the paragraph, since many questions share one
    row_ids, left_out = RowIds(), LeftOutRows()
    with_options: dict[str, Row] = {}
    needed = [
        [dict(chosen)[name]] if name in dict(chosen) else [*FIELDS[name].usual, *FIELDS[name].others]
        for name in ("question", "answer")
    ]

    def new_paragraphs() -> Iterator[Page]:
        for row in (row for path in files for row in read_rows(path, needed)):
            with left_out.trying_a_row():
                yield from add(with_usual_names(row, FIELDS, chosen))

    def add(row: Row) -> Iterator[Page]:
        task_id, text, (answer, *aliases) = row_ids(row), row.text("question").strip(), answers_of(row)
        options, own = options_of(row), dict[int, bool]()
        for page, supports in evidence_of(row):
            digest = hashlib.sha256(json.dumps(page).encode()).digest()
            if digest not in numbers:
                numbers[digest] = len(numbers)
                yield page
            own[numbers[digest]] = supports
        supporting = [each for each in own if own[each]]
        questions[task_id] = Question(text, answer, list(own), supporting, aliases, options, "supporting_facts" in row)
        if options:
            with_options[task_id] = row

    write_encyclopedia(folder, new_paragraphs())
    first = first_position((questions[task_id].answer, questions[task_id].options) for task_id in with_options)
    for task_id, row in with_options.items():
        question = questions[task_id]
        try:
            letter = LETTERS[right_option(row, question.answer, question.options, first)]
            questions[task_id] = question._replace(answer=letter, aliases=())
        except DataError as error:
            left_out.errors.append(error)
            del questions[task_id]
    (folder / _LEFT_OUT).write_text(json.dumps(left_out.causes(len(questions))))
    if not questions:
        raise DataError(f"{files[0]} holds no question. Give a file with a question and an answer in each row.")
    (folder / _QUESTIONS).write_text(json.dumps(questions))
