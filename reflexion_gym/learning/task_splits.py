"""Which tasks are for training, which for validation and which for the test."""

from __future__ import annotations

import bisect
import contextlib
import functools
import inspect
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reflexion_gym.core.errors import ConfigError, DataNotFoundError, unknown_name
from reflexion_gym.core.naming import in_seeded_order, text_hash
from reflexion_gym.envs.checks.judge import Judge
from reflexion_gym.envs.function_env import judge_of, splits_of
from reflexion_gym.envs.task_env import TaskEnv
from reflexion_gym.envs.task_sources import seeded_task_id, task_source
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.running.plan import plan_env, with_env_model
from reflexion_gym.learning.settings import LearnSpec
from reflexion_gym.learning.tasks import Task, TaskSet, grouped, task_of, tasks_of_run, with_their_openings
from reflexion_gym.registry.envs import Recipe, recipe_for

_SHARES = {"train": 2, "validation": 1, "test": 2}
_USUAL_SPLITS = {"train": ["train"], "validation": ["validation", "valid", "val", "dev"], "test": ["test"]}
_MOST_DIVIDED_FOR_VALIDATION = 100
_FEWEST_FREE_GROUPS = 30  # for validation and the test, beside imported chats
_ABOUT_GROUPS = (
    "Copies are one group, and so are tasks that share a long passage, and a group is never divided. If such tasks are "
    'independent, name other groups: group="question" (--env-arg group=question), or a TaskEnv\'s method group.'
)


class Division(NamedTuple):
    """The three sets, which share no group. `copies_left_out` counts the tasks that we removed to ensure that."""

    train: TaskSet
    validation: TaskSet
    test: TaskSet
    copies_left_out: int
    recipe: Recipe
    judge: Judge | None
    pass_score: float
    can_be_checked: bool  # whether the env can tell that a task is unsound

    @property
    def familiar_openings(self) -> int:
        """How many test tasks open just as a training task does, although they are no copies."""
        known = {task.opening for task in self.train.tasks} - {None}
        return sum(task.opening in known for task in self.test.tasks)


def divide(spec: LearnSpec, *, as_format_1: bool = False) -> Division:
    """Returns the three sets. Each is the one that the user named, else the env's split, else drawn by the seed.

    A `learn` that began in format 1 must find its own sets again. It knew only exact copies, and only given solutions.
    """
    finder = _TaskFinder(spec, as_format_1)
    chosen = {name: getattr(spec, name) for name in _SHARES if getattr(spec, name) is not None}
    sets = {name: finder.chosen(choice) for name, choice in chosen.items()}
    _require_no_shared_task(sets)
    if spec.task_ids is None:
        sets |= _usual_splits(finder, sets)
        if isinstance(spec.train, Run) and spec.test is None and "validation" not in sets and not as_format_1:
            _give_up_a_test_of_all_tasks(sets, finder)
    if len(sets) < len(_SHARES):
        sets["usual"] = finder.usual
    if not as_format_1:
        sets = grouped(sets)
    has_groups = any(task.group != task.content for each in sets.values() for task in each.tasks)
    if usual := sets.pop("usual", None):
        may_take_from_run = isinstance(spec.train, Run) and results_of(spec.train).manifest.imported and not as_format_1
        sets |= _divided(spec, usual, sets, may_take_from_run=may_take_from_run)

    test = sets["test"]
    validation = sets["validation"].without([test])
    train = sets["train"].without([test, validation])
    left_out = len(sets["train"].tasks) + len(sets["validation"].tasks) - len(train.tasks) - len(validation.tasks)
    # With two copies in training, the solution of the first would reach the agent on the second.
    train = train.keeping({task.content: task for task in reversed(train.tasks)}.values())
    for name, each in zip(_SHARES, (train, validation, test), strict=True):
        if not each.tasks:
            advice = _ABOUT_GROUPS if has_groups else "Give more tasks, or name train, validation and test."
            raise ConfigError(f"No task is left for {name}. {advice}")
    train, validation, test = (_shuffled(each, spec) for each in (train, validation, test))
    validation, test = (
        each.keeping(task._replace(solution=None) for task in each.tasks) for each in (validation, test)
    )
    return Division(
        train, validation, test, left_out, finder.recipe, finder.judge, finder.pass_score, finder.can_be_checked
    )


class _TaskFinder:
    """Finds the tasks of the user's env, in any of its splits."""

    def __init__(self, spec: LearnSpec, as_format_1: bool) -> None:
        self._spec = spec
        self._as_format_1 = as_format_1
        self._arguments = dict(spec.env_args or {})
        self._by_column: dict[str, list[str]] = {}
        self.recipe = Recipe()
        self.judge: Judge | None = None
        self.pass_score = 1.0
        self.can_be_checked = False

    @functools.cached_property
    def usual(self) -> TaskSet:
        """The tasks that `evaluate` would run."""
        return self._listed(self._arguments, self._spec.task_ids)

    def chosen(self, choice: str | Sequence[str] | Run) -> TaskSet:
        if isinstance(choice, Run):
            tasks = tasks_of_run(choice, self.usual.tasks)
            if not self._as_format_1:
                tasks = with_their_openings(tasks, choice, self.usual.tasks)
            return self.usual.keeping(tasks)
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

    def _listed(self, arguments: Mapping[str, Any], task_ids: Sequence[str] | None) -> TaskSet:
        plan = with_env_model(plan_env(self._spec.env, arguments, measuring=True), self._spec)
        with contextlib.closing(plan.make()) as env:
            base = env.unwrapped
            self.recipe = recipe_for(env)
            self.judge, self.pass_score = judge_of(base), getattr(base, "pass_score", 1.0)
            self._by_column = splits_of(base)
            self.can_be_checked = hasattr(base, "_reason_to_leave_out")
            source = task_source(env)
            for task_id in task_ids or ():
                source.check(task_id)
            task_ids = task_ids or getattr(base, "task_ids", None) or self._seeds(arguments)
            if not isinstance(base, TaskEnv):
                # An id is all that we know of such a task. It may recur in another split, if the env really has splits.
                split = arguments.get("split") if "split" in self._parameters else None
                return TaskSet(arguments, [Task(each, f"{split}/{each}") for each in task_ids])
            tasks = [task_of(base, task_id, with_checks_answer=not self._as_format_1) for task_id in task_ids]
            return TaskSet(arguments, tasks)

    def _seeds(self, arguments: Mapping[str, Any]) -> list[str]:
        """Returns the seeds of a split. Each split has its own, in case the env ignores that argument."""
        if self._spec.limit is None:
            raise ConfigError("This env has no task ids, so each seed is a task. Say how many with limit= (--limit).")
        first = int(text_hash(str(arguments["split"]))[:7], 16) if "split" in arguments else 0
        return [seeded_task_id(first + number) for number in range(self._spec.limit * sum(_SHARES.values()))]


def _shared_tasks(one: TaskSet, other: TaskSet) -> list[str]:
    theirs = {(task.id, task.content) for task in other.tasks}
    return [task.id for task in one.tasks if (task.id, task.content) in theirs]


def _require_no_shared_task(sets: Mapping[str, TaskSet]) -> None:
    for (name, one), (other_name, other) in itertools.combinations(sets.items(), 2):
        if shared := _shared_tasks(one, other):
            raise ConfigError(
                f"{name} and {other_name} share {len(shared)} tasks, such as {shared[0]!r}, so the figures would "
                "be too high. Put each task in one of them."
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


def _give_up_a_test_of_all_tasks(sets: dict[str, TaskSet], finder: _TaskFinder) -> None:
    """A run has no tasks to spare for validation, so those must come from the test split if it has all the others."""
    if not finder.usual.without(sets.values()).tasks:
        sets.pop("test", None)


def _divided(
    spec: LearnSpec, usual: TaskSet, sets: Mapping[str, TaskSet], *, may_take_from_run: bool
) -> dict[str, TaskSet]:
    """Returns the sets that are lacking. They come from tasks that are still free, or else from those for training."""
    lacking = [name for name in _SHARES if name not in sets]
    free = usual.without(sets.values())
    if may_take_from_run:
        pool = usual.without(each for name, each in sets.items() if name != "train")
        if len(free.groups) < min(_FEWEST_FREE_GROUPS, len(pool.groups) / 2):
            # The chats cover nearly all of the env's tasks, so some of them are held back from training.
            shares = _in_shares(pool, ["train", *lacking], spec.seed)
            return {name: shares[name] for name in lacking}
    if isinstance(spec.train, Run) or "train" in lacking:
        return _in_shares(free, lacking, spec.seed)
    if isinstance(spec.train, list) and len(free.tasks) >= len(lacking):
        return _in_shares(free, lacking, spec.seed)
    # Beside a training split, the tasks that `evaluate` would run are the benchmark, and are kept whole.
    divided = {"test": free} if "test" in lacking and free.tasks else {}
    return divided | _in_shares(sets["train"], ["train", *(name for name in lacking if name not in divided)], spec.seed)


def _in_shares(pool: TaskSet, names: Sequence[str], seed: int) -> dict[str, TaskSet]:
    """Returns the pool divided by a seeded order. A group stays together, and exact copies count as one task."""
    first_ids = {task.group: task.id for task in reversed(pool.tasks)}
    groups = {task_id: group for group, task_id in first_ids.items()}
    left = [groups[task_id] for task_id in in_seeded_order(groups, f"{seed}/division")]
    sizes = Counter({task.content: task.group for task in pool.tasks}.values())
    shares = {name: _SHARES[name] for name in sorted(names, key=lambda name: name != "validation")}
    sets = {}
    for name in list(shares):
        size = max(1, round(sum(sizes[group] for group in left) * shares[name] / sum(shares.values())))
        if name == "validation" and len(shares) > 1:
            size = min(size, _MOST_DIVIDED_FOR_VALIDATION)
        count = 1 + bisect.bisect_left(list(itertools.accumulate(sizes[group] for group in left)), size)
        count = max(1, min(count, len(left) - (len(shares) - 1)))  # Each later set needs a group too.
        taken, left = set(left[:count]), left[count:]
        sets[name] = pool.keeping(task for task in pool.tasks if task.group in taken)
        del shares[name]
    return sets


def _shuffled(tasks: TaskSet, spec: LearnSpec) -> TaskSet:
    """Returns the set in a seeded order and within the limit, so that any first part of it is a fair sample."""
    by_id = {task.id: task for task in tasks.tasks}
    return tasks.keeping(by_id[task_id] for task_id in in_seeded_order(by_id, spec.seed)[: spec.limit])
