"""Which tasks are for training, which for validation and which for the test."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from reflexion_gym.core.errors import ConfigError, DataNotFoundError, unknown_name
from reflexion_gym.core.naming import in_seeded_order, text_hash
from reflexion_gym.envs.function_env import FunctionEnv, question_and_answer, splits_of
from reflexion_gym.envs.task_env import TaskEnv, task_content, task_fingerprint, task_solution
from reflexion_gym.envs.task_sources import seeded_task_id, task_source
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.running.plan import plan_env, with_env_model
from reflexion_gym.learning.settings import LearnSpec
from reflexion_gym.registry.envs import Recipe, recipe_for

_SHARES = {"train": 2, "validation": 1, "test": 2}
_USUAL_SPLITS = {"train": ["train"], "validation": ["validation", "valid", "val", "dev"], "test": ["test"]}
_MOST_DIVIDED_FOR_VALIDATION = 100


class Task(NamedTuple):
    """A task of the user's env.

    Args:
        id: Its id.
        content: A hash that its copies under other ids share.
        fingerprint: The hash by which a run knows it.
        solution: A right answer, if the env has one.
        opening: A hash of the text that the agent sees first.
    """

    id: str
    content: str
    fingerprint: str | None = None
    solution: str | None = None
    opening: str | None = None


class TaskSet(NamedTuple):
    """Some tasks, and the arguments with which the env has them."""

    env_args: Mapping[str, Any]
    tasks: Sequence[Task]

    @property
    def ids(self) -> list[str]:
        return [task.id for task in self.tasks]

    def keeping(self, tasks: Iterable[Task]) -> TaskSet:
        return TaskSet(self.env_args, list(tasks))

    def without(self, others: Iterable[TaskSet]) -> TaskSet:
        """Returns the tasks of which the others hold no copy."""
        taken = {task.content for other in others for task in other.tasks}
        return self.keeping(task for task in self.tasks if task.content not in taken)


class Division(NamedTuple):
    """The three sets, which share no task. `copies_left_out` counts the tasks that we removed to ensure that."""

    train: TaskSet
    validation: TaskSet
    test: TaskSet
    copies_left_out: int
    recipe: Recipe

    @property
    def familiar_openings(self) -> int:
        """How many test tasks open just as a training task does, although they are no copies."""
        known = {task.opening for task in self.train.tasks} - {None}
        return sum(task.opening in known for task in self.test.tasks)


def divide(spec: LearnSpec) -> Division:
    """Returns the three sets. Each is the one that the user named, else the env's split, else drawn by the seed."""
    finder = _TaskFinder(spec)
    chosen = {name: getattr(spec, name) for name in _SHARES if getattr(spec, name) is not None}
    sets = {name: finder.chosen(choice) for name, choice in chosen.items()}
    _require_no_shared_task(sets)
    if spec.task_ids is None:
        sets |= _usual_splits(finder, sets)
    sets |= _divided(spec, finder, sets)

    test = sets["test"]
    validation = sets["validation"].without([test])
    train = sets["train"].without([test, validation])
    left_out = len(sets["train"].tasks) + len(sets["validation"].tasks) - len(train.tasks) - len(validation.tasks)
    # With two copies in training, the solution of the first would reach the agent on the second.
    train = train.keeping({task.content: task for task in reversed(train.tasks)}.values())
    for name, each in zip(_SHARES, (train, validation, test), strict=True):
        if not each.tasks:
            raise ConfigError(f"No task is left for {name}. Give more tasks, or name train, validation and test.")
    train, validation, test = (_shuffled(each, spec) for each in (train, validation, test))
    validation, test = (
        each.keeping(task._replace(solution=None) for task in each.tasks) for each in (validation, test)
    )
    return Division(train, validation, test, left_out, finder.recipe)


class _TaskFinder:
    """Finds the tasks of the user's env, in any of its splits."""

    def __init__(self, spec: LearnSpec) -> None:
        self._spec = spec
        self._arguments = dict(spec.env_args or {})
        self._by_column: dict[str, list[str]] = {}
        self.recipe = Recipe()

    @functools.cached_property
    def usual(self) -> TaskSet:
        """The tasks that `evaluate` would run."""
        return self._listed(self._arguments, self._spec.task_ids)

    def chosen(self, choice: str | Sequence[str] | Run) -> TaskSet:
        if isinstance(choice, Run):
            return self._of_run(choice)
        if not isinstance(choice, str):
            return self._listed(self._arguments, choice)
        if self._takes_split():
            return self._listed(self._arguments | {"split": choice}, None)
        if found := self._in_column(choice):
            return found
        if self._by_column:
            raise unknown_name("split", choice, self._by_column)
        raise ConfigError(f"This env has no splits, so it has none named {choice!r}. Give a list of task ids.")

    def usual_split(self, name: str) -> TaskSet | None:
        """Returns the env's split for training, validation or test, if it has one and the user has not chosen one."""
        for split in _USUAL_SPLITS[name] if "split" not in self._arguments else ():
            if not self._takes_split():
                if found := self._in_column(split):
                    return found
                continue
            try:
                return self._listed(self._arguments | {"split": split}, None)
            except DataNotFoundError:
                if name != "validation" and "data" not in self._arguments:  # The split exists, but is not downloaded.
                    raise
            except (ValueError, LookupError, TypeError, OSError):  # This is how envs say that they have no such split.
                continue
        return None

    @functools.cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return plan_env(self._spec.env, self._arguments, measuring=True).parameters

    def _takes_split(self) -> bool:
        return "split" in self._parameters or any(each.kind is each.VAR_KEYWORD for each in self._parameters.values())

    def _in_column(self, split: str) -> TaskSet | None:
        usual = self.usual
        ids = set(self._by_column.get(split.lower(), ()))
        return usual.keeping(task for task in usual.tasks if task.id in ids) if ids else None

    def _of_run(self, run: Run) -> TaskSet:
        """Returns the run's tasks. One that the env has too is known by its hash, or else by its id."""
        by_id = {task.id: task for task in self.usual.tasks}
        by_fingerprint = {task.fingerprint: task for task in self.usual.tasks}
        tasks = []
        for task_id, fingerprint in results_of(run).manifest.tasks.items():
            known = by_id.get(task_id) if fingerprint is None else by_fingerprint.get(fingerprint)
            solution = known.solution if known and fingerprint else None
            tasks.append(Task(task_id, known.content if known else fingerprint or task_id, fingerprint, solution))
        return self.usual.keeping(tasks)

    def _listed(self, arguments: Mapping[str, Any], task_ids: Sequence[str] | None) -> TaskSet:
        plan = with_env_model(plan_env(self._spec.env, arguments, measuring=True), self._spec)
        with contextlib.closing(plan.make()) as env:
            base = env.unwrapped
            self.recipe = recipe_for(env)
            self._by_column = splits_of(base)
            source = task_source(env)
            for task_id in task_ids or ():
                source.check(task_id)
            task_ids = task_ids or getattr(base, "task_ids", None) or self._seeds(arguments)
            if not isinstance(base, TaskEnv):
                # An id is all that we know of such a task. It may recur in another split, if the env really has splits.
                split = arguments.get("split") if "split" in self._parameters else None
                return TaskSet(arguments, [Task(each, f"{split}/{each}") for each in task_ids])
            return TaskSet(arguments, [_task_of(base, task_id) for task_id in task_ids])

    def _seeds(self, arguments: Mapping[str, Any]) -> list[str]:
        """Returns the seeds of a split. Each split has its own, in case the env ignores that argument."""
        if self._spec.limit is None:
            raise ConfigError("This env has no task ids, so each seed is a task. Say how many with limit= (--limit).")
        first = int(text_hash(str(arguments["split"]))[:7], 16) if "split" in arguments else 0
        return [seeded_task_id(first + number) for number in range(self._spec.limit * sum(_SHARES.values()))]


def _task_of(env: TaskEnv[Any], task_id: str) -> Task:
    task = Task(task_id, task_content(env, task_id), task_fingerprint(env, task_id)[:16], task_solution(env, task_id))
    if not isinstance(env, FunctionEnv):
        return task
    # Rows with one question and one answer are copies, whatever their other columns say.
    opening, answer = question_and_answer(env, task_id)
    content = task.content if answer is None else text_hash(repr([opening, answer]))
    return task._replace(content=content, opening=text_hash(opening))


def _shared_tasks(one: TaskSet, other: TaskSet) -> list[str]:
    theirs = {(task.id, task.content) for task in other.tasks}
    return [task.id for task in one.tasks if (task.id, task.content) in theirs]


def _require_no_shared_task(sets: Mapping[str, TaskSet]) -> None:
    for (name, one), (other_name, other) in itertools.combinations(sets.items(), 2):
        if shared := _shared_tasks(one, other):
            raise ConfigError(
                f"{name} and {other_name} share {len(shared)} tasks, such as {shared[0]!r}, so the figures would "
                "flatter. Put each task in one of them."
            )


def _usual_splits(finder: _TaskFinder, given: Mapping[str, TaskSet]) -> dict[str, TaskSet]:
    found = {name: split for name in _SHARES if name not in given and (split := finder.usual_split(name))}
    for name, split in list(found.items()):
        if any(_shared_tasks(split, each) for each in given.values()) and split.tasks == finder.usual.tasks:
            del found[name]  # It is only another name for all the tasks that the user has picked from.
    validation = found.pop("validation", None)
    if len(found) == 2 and _shared_tasks(*found.values()):
        return {}  # The env gives the same tasks for any split.
    if validation and not any(_shared_tasks(validation, other) for other in found.values()):
        found["validation"] = validation  # Otherwise it is only another name for train or test.
    free = {name: split.without(given.values()) for name, split in found.items()}
    return {name: split for name, split in free.items() if split.tasks}


def _divided(spec: LearnSpec, finder: _TaskFinder, sets: Mapping[str, TaskSet]) -> dict[str, TaskSet]:
    """Returns the sets that are lacking. They come from tasks that are still free, or else from those for training."""
    lacking = [name for name in _SHARES if name not in sets]
    if not lacking:
        return {}
    free = finder.usual.without(sets.values())
    if isinstance(spec.train, Run) or "train" in lacking:
        return _in_shares(free, lacking, spec.seed)
    if isinstance(spec.train, list) and len(free.tasks) >= len(lacking):
        return _in_shares(free, lacking, spec.seed)
    # Beside a training split, the tasks that `evaluate` would run are the benchmark, and are kept whole.
    divided = {"test": free} if "test" in lacking and free.tasks else {}
    return divided | _in_shares(sets["train"], ["train", *(name for name in lacking if name not in divided)], spec.seed)


def _in_shares(pool: TaskSet, names: Sequence[str], seed: int) -> dict[str, TaskSet]:
    """Returns the pool divided by a seeded order. The copies of a task stay together."""
    first_ids = {task.content: task.id for task in reversed(pool.tasks)}
    contents = {task_id: content for content, task_id in first_ids.items()}
    left = [contents[task_id] for task_id in in_seeded_order(contents, f"{seed}/division")]
    shares = {name: _SHARES[name] for name in sorted(names, key=lambda name: name != "validation")}
    sets = {}
    for name in list(shares):
        size = max(1, round(len(left) * shares[name] / sum(shares.values())))
        if name == "validation" and len(shares) > 1:
            size = min(size, _MOST_DIVIDED_FOR_VALIDATION)
        taken, left = set(left[:size]), left[size:]
        sets[name] = pool.keeping(task for task in pool.tasks if task.content in taken)
        del shares[name]
    return sets


def _shuffled(tasks: TaskSet, spec: LearnSpec) -> TaskSet:
    """Returns the set in a seeded order and within the limit, so that any first part of it is a fair sample."""
    by_id = {task.id: task for task in tasks.tasks}
    return tasks.keeping(by_id[task_id] for task_id in in_seeded_order(by_id, spec.seed)[: spec.limit])
