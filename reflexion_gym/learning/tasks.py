"""The tasks that `learn` divides: what is known of each, and which of them belong together."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from reflexion_gym.core.naming import squeezed, text_hash
from reflexion_gym.envs.function_env import FunctionEnv, texts_of
from reflexion_gym.envs.groups import Traits, evenly_spread, first_of_groups, traits_of
from reflexion_gym.envs.task_env import BETWEEN_VALUES, TaskEnv, task_fingerprint, task_solution
from reflexion_gym.evaluation.analysis.run import Run, results_of


class Task(NamedTuple):
    """A task of the user's env, or of the run that is learnt from.

    Args:
        id: Its id.
        content: A hash that its exact copies under other ids share.
        fingerprint: The hash by which a run knows it.
        solution: A right answer, if the env has one.
        opening: A hash of the text that the agent sees first.
        traits: What ties it to other tasks, beside its content.
        question: The one cell that its opening is built around, without case and spaces.
        joined_to: The content of the first task of its group, once the groups are known.
    """

    id: str
    content: str
    fingerprint: str | None = None
    solution: str | None = None
    opening: str | None = None
    traits: Traits = Traits("")
    question: str = ""
    joined_to: str | None = None

    @property
    def group(self) -> str:
        return self.joined_to or self.content


class TaskSet(NamedTuple):
    """Some tasks, and the arguments with which the env has them."""

    env_args: Mapping[str, Any]
    tasks: Sequence[Task]

    @property
    def ids(self) -> list[str]:
        return [task.id for task in self.tasks]

    @property
    def groups(self) -> set[str]:
        return {task.group for task in self.tasks}

    def keeping(self, tasks: Iterable[Task]) -> TaskSet:
        return TaskSet(self.env_args, list(tasks))

    def without(self, others: Iterable[TaskSet]) -> TaskSet:
        """Returns the tasks of whose group the others hold none."""
        taken = {group for other in others for group in other.groups}
        return self.keeping(task for task in self.tasks if task.group not in taken)


def task_of(env: TaskEnv[Any], task_id: str, *, with_checks_answer: bool) -> Task:
    """Returns the env's task. Without `with_checks_answer`, only a solution that the user has given counts."""
    traits, fingerprint = traits_of(env, task_id), task_fingerprint(env, task_id)[:16]
    task = Task(task_id, traits.content, fingerprint, task_solution(env, task_id), traits=traits)
    if not isinstance(env, FunctionEnv):
        return task
    texts = texts_of(env, task_id)
    return task._replace(
        # Rows with one question and one answer are copies, whatever their other columns say.
        content=task.content if texts.answer is None else text_hash(repr([texts.opening, texts.answer])),
        solution=task.solution if with_checks_answer or not texts.solution_is_the_checks else None,
        opening=text_hash(texts.opening),
        question=squeezed(texts.question),
    )


def tasks_of_run(run: Run, of_env: Sequence[Task]) -> list[Task]:
    """Returns the run's tasks. One that the env has too is known by its hash, or else by its id."""
    by_id = {task.id: task for task in of_env}
    by_fingerprint = {task.fingerprint: task for task in of_env}
    tasks = []
    for task_id, fingerprint in results_of(run).manifest.tasks.items():
        known = by_id.get(task_id) if fingerprint is None else by_fingerprint.get(fingerprint)
        solution = known.solution if known and fingerprint else None
        tasks.append(Task(task_id, known.content if known else fingerprint or task_id, fingerprint, solution))
    return tasks


def with_their_openings(tasks: Sequence[Task], run: Run, of_env: Sequence[Task]) -> list[Task]:
    """Returns the run's tasks, each tied to the env's task that asks the same, in whatever template."""
    played = results_of(run).openings(task.id for task in tasks)
    openings = [squeezed(played.get(task.id, "")) for task in tasks]
    env_texts = [task.traits.text for task in of_env]
    by_text: dict[str, Task] = {}
    if len(set(env_texts)) > 1:  # If all open alike, the opening tells nothing.
        by_text = {squeezed(part): task for task in of_env for part in task.traits.text.split(BETWEEN_VALUES) if part}
        for texts in (_without_common_ends(env_texts), [task.question for task in of_env], env_texts):
            by_text |= {text: task for text, task in zip(texts, of_env, strict=True) if text}
    tied = []
    for task, opening, own_part in zip(tasks, openings, _without_common_ends(openings), strict=True):
        twin = (by_text.get(opening) or by_text.get(own_part)) if opening else None
        traits = twin.traits if twin else Traits("", own_part)
        # A chat that merely resembles a row must not get that row's answer.
        is_the_same = twin is not None and opening in (twin.traits.text, twin.question)
        solution = twin.solution if twin and is_the_same and task.fingerprint is None else task.solution
        tied.append(task._replace(traits=traits, solution=solution))
    return tied


def grouped(sets: Mapping[str, TaskSet]) -> dict[str, TaskSet]:
    """Returns the sets, with groups that reach across all of them."""
    tasks = [task for each in sets.values() for task in each.tasks]
    first_with_content = {task.content: position for position, task in reversed(list(enumerate(tasks)))}
    copies = [(position, first_with_content[task.content]) for position, task in enumerate(tasks)]
    # Only the env's own tasks show its template, and each counts once.
    texts = {(task.id, task.content): task.traits.text for task in tasks if task.traits.content}
    firsts = iter(first_of_groups([task.traits for task in tasks], evenly_spread(list(texts.values())), copies))
    return {
        name: each.keeping(task._replace(joined_to=tasks[next(firsts)].content) for task in each.tasks)
        for name, each in sets.items()
    }


def _without_common_ends(texts: Sequence[str]) -> list[str]:
    """Returns the texts without the start and the end that all of them share, as they do those of a template."""
    known = list(set(filter(None, texts)))
    if len(known) < 2:
        return list(texts)
    start = len(os.path.commonprefix(known))  # noqa: RUF071 (These are no paths.)
    end = len(os.path.commonprefix([text[start:][::-1] for text in known]))  # noqa: RUF071
    return [text[start : len(text) - end] for text in texts]
