"""The checks that `FunctionEnv` offers by name."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from reflexion_gym.core.errors import DataError, unknown_name
from reflexion_gym.envs.checks import choices, mathematics, numbers
from reflexion_gym.plumbing.files.columns import Row
from reflexion_gym.replies.structured import boxed

QUESTION_COLUMNS = ("question", "problem", "input", "prompt", "query")
_ANSWER_COLUMNS = ("answer", "final_answer", "answer_key", "target", "gold_answer", "ground_truth", "label", "solution")


class ReadyCheck(ABC):
    """Compares an answer with the right one in a row.

    Args:
        column: The column of the right answer. With `None`, it is the first usual one that the row has, such as
            `answer`.
    """

    instructions: str

    def __init__(self, column: str | None) -> None:
        self.columns = _ANSWER_COLUMNS if column is None else (column,)

    @abstractmethod
    def right_answer(self, row: Row) -> Any:
        """Returns the row's answer in the form that is compared. Raises `DataError` if it has none."""

    @abstractmethod
    def solution(self, row: Row) -> str:
        """Returns the row's answer as the agent should write it."""

    @abstractmethod
    def __call__(self, row: Row, answer: str) -> bool: ...

    def prepare(self, rows: Collection[Row]) -> None:  # noqa: B027
        """Is called once with all rows, to find out what a single row cannot show, such as how options are numbered."""

    def prompt_suffix(self, row: Row) -> str:
        """Returns text that the agent must see below the question, such as the options."""
        return ""


class ExactText(ReadyCheck):
    instructions = "Answer the question. Give the answer alone, without a sentence around it."

    def right_answer(self, row: Row) -> set[str]:
        given = row.value(*self.columns)
        return {
            _plain(str(each)) for each in (given if isinstance(given, list) and given else [row.text(*self.columns)])
        }

    def solution(self, row: Row) -> str:
        given = row.value(*self.columns)
        return str(given[0] if isinstance(given, list) else given).strip()

    def __call__(self, row: Row, answer: str) -> bool:
        return _plain(answer) in self.right_answer(row)


class Number(ReadyCheck):
    instructions = "Solve the problem. Your final answer is one number."

    def right_answer(self, row: Row) -> Any:
        text = row.text(*self.columns)
        number = numbers.stated_number(boxed(text) or text)
        if number is None:
            raise DataError(f'{row.place}: its answer {text!r:.40} is not one number. Correct it, or use check="math".')
        return number

    def solution(self, row: Row) -> str:
        return _final_part(row.text(*self.columns))

    def __call__(self, row: Row, answer: str) -> bool:
        return numbers.are_equal(numbers.stated_number(boxed(answer) or answer), self.right_answer(row))


class Choice(ReadyCheck):
    instructions = "Choose the right option. Your final answer is its letter."
    _first_position: int | None = 0

    def prepare(self, rows: Collection[Row]) -> None:
        answers = []
        for row in rows:
            with contextlib.suppress(DataError):  # `right_answer` will name it.
                answers.append((row.value(*self.columns), choices.options_of(row)))
        self._first_position = choices.first_position(answers)

    def right_answer(self, row: Row) -> int:
        return choices.right_option(row, row.text(*self.columns), self._options(row), self._first_position)

    def solution(self, row: Row) -> str:
        return choices.LETTERS[self.right_answer(row)]

    def prompt_suffix(self, row: Row) -> str:
        return choices.listed_options(self._options(row))

    def __call__(self, row: Row, answer: str) -> bool:
        return choices.picked_option(boxed(answer) or answer, self._options(row)) == self.right_answer(row)

    def _options(self, row: Row) -> list[str]:
        options = choices.options_of(row)
        if not options:
            raise DataError(
                f"{row.place}: there are no options. Put them in a column choices, or in A, B, C and so on."
            )
        return options


class Mathematics(ReadyCheck):
    instructions = "Solve the problem. Your final answer is a number or a formula alone."

    def __init__(self, column: str | None) -> None:
        super().__init__(column)
        mathematics.require_math_verify()

    def right_answer(self, row: Row) -> str:
        return _final_part(row.text(*self.columns))

    def solution(self, row: Row) -> str:
        return self.right_answer(row)

    def __call__(self, row: Row, answer: str) -> bool:
        return mathematics.are_equivalent(answer, self.right_answer(row))


_BY_NAME: dict[str, type[ReadyCheck]] = {"exact": ExactText, "number": Number, "choice": Choice, "math": Mathematics}


def ready_check(name: str, column: str | None) -> ReadyCheck:
    if name not in _BY_NAME:
        raise unknown_name("check", name, [*_BY_NAME, "judge"])
    return _BY_NAME[name](column)


def _final_part(text: str) -> str:
    return boxed(text) or text.rpartition("####")[2].strip()


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).removesuffix(".")
