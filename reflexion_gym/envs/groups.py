"""Which tasks belong together. A group is never divided between sets, and is the unit of the statistics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from reflexion_gym.core.naming import squeezed
from reflexion_gym.envs.passages import passage_holders
from reflexion_gym.envs.task_env import TaskEnv, task_content

Item = TypeVar("Item")

_SAMPLE_SIZE = 200


class Traits(NamedTuple):
    """What ties a task to others.

    Args:
        content: Something that the task's copies share.
        text: The task's text without case and spaces. It is empty if the env does not tell it.
        declared: The group that the env names, if any.
        hidden: What the agent does not see of a task with a declared group. It tells apart two that read the same.
    """

    content: str
    text: str = ""
    declared: str | None = None
    hidden: str = ""


def task_groups(env: object, task_ids: Sequence[str]) -> dict[str, str]:
    """Maps each task id to that of the first task of its group. A task that stands alone maps to itself.

    `env` is the unwrapped env. In one that is no `TaskEnv`, every task stands alone.
    """
    if not isinstance(env, TaskEnv):
        return {task_id: task_id for task_id in task_ids}
    # The template is that of the whole env, since a few chosen tasks may all be about one document.
    sample = [squeezed(env._text_of(env._tasks[task_id])) for task_id in evenly_spread(env.task_ids)]
    firsts = first_of_groups([traits_of(env, task_id) for task_id in task_ids], sample)
    return {task_id: task_ids[first] for task_id, first in zip(task_ids, firsts, strict=True)}


def traits_of(env: TaskEnv[Any], task_id: str) -> Traits:
    task = env._tasks[task_id]
    declared = type(env).group(env, task)  # A subclass may use that name for an attribute.
    text = squeezed(env._text_of(task))
    if declared is None:
        return Traits(task_content(env, task_id), text)
    return Traits(task_content(env, task_id), text, str(declared), squeezed(env._hidden_part_of(task)))


def evenly_spread(items: Sequence[Item]) -> Sequence[Item]:
    """Returns a sample that is large enough to tell a template by."""
    if len(items) <= _SAMPLE_SIZE:
        return items
    # Steps of the golden ratio do not fall in with a pattern in the rows, as equal steps may.
    return [items[int(len(items) * (number * 0.6180339887 % 1))] for number in range(_SAMPLE_SIZE)]


def first_of_groups(tasks: Sequence[Traits], sample: Sequence[str], ties: Iterable[Sequence[int]] = ()) -> list[int]:
    """Returns for each task the position of the first one of its group.

    The `sample` of texts shows the template. `ties` are positions that are already known to belong together.
    """
    template_texts = {text for text, count in Counter(sample).items() if count > len(sample) / 2}
    sure_ties = [
        *ties,
        *_sharing(task.content for task in tasks),
        *_sharing(None if task.text in template_texts else task.text and task.text + task.hidden for task in tasks),
        *_sharing(task.declared for task in tasks),
    ]
    passages = passage_holders([task.text if task.declared is None else "" for task in tasks], sample)
    firsts = _joined(len(tasks), [*sure_ties, *passages])
    if passages and max(Counter(firsts).values()) > len(tasks) / 2:
        # Tasks that each quote several passages, as after a search, form one long chain.
        return _joined(len(tasks), [*sure_ties, *_one_passage_each(passages)])
    return firsts


def _sharing(keys: Iterable[str | None]) -> list[list[int]]:
    positions: dict[str, list[int]] = {}
    for position, key in enumerate(keys):
        if key:
            positions.setdefault(key, []).append(position)
    return [each for each in positions.values() if len(each) > 1]


def _one_passage_each(passages: Iterable[Sequence[int]]) -> list[list[int]]:
    """Leaves each task only the first of its passages, which is the most widely shared."""
    taken: set[int] = set()
    ties = []
    for holders in passages:
        ties.append([position for position in holders if position not in taken])
        taken.update(holders)
    return ties


def _joined(count: int, ties: Iterable[Sequence[int]]) -> list[int]:
    """Returns for each position the lowest one that it is tied to, directly or through others."""
    parents = list(range(count))

    def root_of(position: int) -> int:
        while parents[position] != position:
            parents[position] = parents[parents[position]]
            position = parents[position]
        return position

    for tied in ties:
        roots = {root_of(position) for position in tied}
        lowest = min(roots, default=0)
        for root in roots:
            parents[root] = lowest
    return [root_of(position) for position in range(count)]
