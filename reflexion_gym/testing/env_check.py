"""`check_task_env`, which checks that an env follows the rules of `TaskEnv`."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.roles import Info
from reflexion_gym.core.trial import Verdict
from reflexion_gym.envs.task_env import TaskEnv, task_fingerprint
from reflexion_gym.envs.task_sources import env_attribute
from reflexion_gym.wrappers.reflexion import ReflexionWrapper

_REQUIRED = {"task_id": str, "step": int, "instructions": str, "command": str, "success": bool, "feedback": str}
_ODD_ACTIONS = (
    "",
    " \n",
    "nonsense",
    "Thought: let me see.\nAction: -1",
    "0",
    "{0} {x} %s \\ ' \" [ (",
    "\u00b2 \u00e9 \u4e2d \U0001f600 \0",
    "x" * 20_000,
)
_LONGEST_EPISODE = 10_000
_SHORTEST_ANSWER = 3


def check_task_env(env: gym.Env[str, str], *, tasks: int = 3) -> None:
    """Checks that an env follows the rules of `TaskEnv`, by playing some of its tasks with nonsense actions.

    Args:
        env: The env, with or without wrappers. Make it with `gym.make`, so that its shards are checked too.
        tasks: How many of the first tasks to play.

    Raises:
        AssertionError: With the first rule that the env breaks.
    """
    _require(isinstance(env, gym.Env), f"Pass an env, such as gym.make(id) or MyEnv(), not {env!r:.60}.")
    base = env.unwrapped
    task_ids: Sequence[str] = getattr(base, "task_ids", ())
    _require(
        isinstance(task_ids, Sequence) and len(task_ids) > 0 and all(isinstance(each, str) for each in task_ids),
        "task_ids must list the tasks as str. TaskEnv does that; call super().__init__() if you have an __init__.",
    )
    _require(len(set(task_ids)) == len(task_ids), "task_ids must not repeat an id.")
    _check_choice_of_task(base, task_ids)
    for task_id in task_ids[:tasks]:
        _check_task(base, task_id)
    _check_shards(base, task_ids)
    _check_copies(base, task_ids[0])
    with _must_not_raise("Gymnasium's check_env"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_env(base, skip_render_check=True, skip_close_check=True)
    _check_retry(base)


def _check_choice_of_task(env: gym.Env[str, str], task_ids: Sequence[str]) -> None:
    def chosen(**arguments: Any) -> Any:
        with _must_not_raise(f"reset({arguments})"):
            return env.reset(**arguments)[1].get("task_id")

    count = len(task_ids)
    _require(chosen(seed=count + 1) == task_ids[1 % count], "reset(seed=n) must pick task_ids[n % len(task_ids)].")
    _require(chosen() == task_ids[2 % count], "A bare reset() must take the next task.")
    _require(
        chosen(seed=0, options={"task_id": task_ids[-1]}) == task_ids[-1], 'reset must obey options={"task_id": t}.'
    )
    with _must_raise(Exception, "reset must refuse an unknown task_id."):
        env.reset(options={"task_id": "\0no such task"})


def _check_task(env: gym.Env[str, str], task_id: str) -> None:
    before = task_fingerprint(env, task_id) if isinstance(env, TaskEnv) else None
    with _must_not_raise(f"reset on {task_id!r}"):
        opening, info = env.reset(seed=0, options={"task_id": task_id})
    _require(isinstance(opening, str), f"start must return a str, not {type(opening).__name__}.")
    types = {key: type(value) for key, value in info.items()}
    for key, kind in _REQUIRED.items():
        _require(types.get(key) is kind, f"info[{key!r}] must be a {kind.__name__}, not {info.get(key)!r:.60}.")
    _require(info["step"] == 0 and not info["success"], "reset must give step 0 and no success.")
    _require(not any(isinstance(value, Mapping) for value in info.values()), "info must be flat: no dict inside it.")
    with _must_not_raise("Saving the env's context as JSON"):
        json.dumps(dict(getattr(env, "context", None) or {}))
    with _must_raise(TypeError, "An action that is no str must raise TypeError."):
        env.step(0)  # type: ignore[arg-type]
    for first in range(len(_ODD_ACTIONS)):
        again = env.reset(seed=0, options={"task_id": task_id})[0]
        _require(again == opening, f"{task_id!r} opens differently on a retry. Reset all state in start.")
        # One whole episode shows the step limit. After it, each odd action only has to come first once.
        actions = itertools.cycle(_ODD_ACTIONS) if first == 0 else iter(_ODD_ACTIONS[first : first + 1])
        _check_episode(env, task_id, actions, types, opening)
    if isinstance(env, TaskEnv):
        _require(task_fingerprint(env, task_id) == before, f"Playing {task_id!r} changed its task. Copy it in start.")


def _check_episode(env: gym.Env[str, str], task_id: str, actions: Iterator[str], types: Info, opening: str) -> None:
    for number, action in enumerate(actions, 1):
        with _must_not_raise(f"The action {action!r:.50} must get an observation, but step"):
            observation, reward, terminated, truncated, info = env.step(action)
        ended = terminated or truncated
        _require(isinstance(observation, str), f"An observation must be a str, not {type(observation).__name__}.")
        changed = [key for key in types | info if key not in info or types.get(key) is not type(info[key])]
        _require(not changed, f"info must have the same keys and types on reset and step, unlike {changed}.")
        _require(info["step"] == number, 'info["step"] must count the steps.')
        _require(isinstance(reward, float) and 0 <= reward <= 1, f"A reward must be a float in [0, 1], not {reward!r}.")
        _require(ended or not reward, "A reward must come on the last step only.")
        _require(terminated or not info["success"], "Success must terminate the episode, and not truncate it.")
        _check_no_answer_is_given_away(env, task_id, observation, info, opening)
        if ended:
            with _must_raise(ResetNeeded, "A step after the end must raise ResetNeeded."):
                env.step("")
            return
        _require(number < _LONGEST_EPISODE, f"The episode went on for {number:,} steps. Set max_steps.")


def _check_no_answer_is_given_away(env: object, task_id: str, observation: str, info: Info, opening: str) -> None:
    """Checks that a failure does not show the answer. It works only for a task with a field named `answer`."""
    task = env._tasks[task_id] if isinstance(env, TaskEnv) else None
    answer = task.get("answer") if isinstance(task, Mapping) else getattr(task, "answer", None)
    if isinstance(answer, str) and len(answer) >= _SHORTEST_ANSWER and not info["success"]:
        public = answer in opening + info["instructions"] + info["command"]
        _require(public or answer not in observation + info["feedback"], f"A failure gives away the answer {answer!r}.")


def _check_shards(env: gym.Env[str, str], task_ids: Sequence[str]) -> None:
    if (
        env.spec is None
        or inspect.isfunction(env.spec.entry_point)
        or len(task_ids) < 2
        or env.spec.kwargs.get("shard")
    ):
        return
    with _must_not_raise("gym.make(id, shard=(1, 2)), which gym.make_vec needs,"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with gym.make(env.spec, shard=(1, 2)) as half:
            kept = getattr(half.unwrapped, "task_ids", ())
    _require(list(kept) == list(task_ids[1::2]), "shard=(i, n) must keep every n-th task, in a fixed order.")


def _check_copies(env: gym.Env[str, str], task_id: str) -> None:
    """Checks that a copy in the middle of a trial plays on as the env does, unless the env says why it has none."""
    ways: dict[str, Callable[[Any], Any]] = {
        "A deep copy": copy.deepcopy,
        "A pickled copy": lambda env: cloudpickle.loads(cloudpickle.dumps(env)),  # It takes local classes too.
    }
    for way, make_copy in ways.items():
        env.reset(seed=0, options={"task_id": task_id})
        if any(env.step("nonsense")[2:4]):
            env.reset(seed=0, options={"task_id": task_id})
        try:
            twin = make_copy(env)
        except Exception as error:
            if isinstance(error, ConfigError) or env_attribute(env, "cannot_be_copied", ""):
                continue
            raise AssertionError(
                f"{way} of the env failed with {error!r:.200}. Leave what cannot be copied out of its state, or give "
                'it the attribute cannot_be_copied = "the reason".'
            ) from error
        with _must_not_raise(f"{way} of the env, or the env after that was closed,"):
            with twin:
                theirs = twin.step("0")
            ours = env.step("0")
        _require(theirs == ours, f"{way} of the env plays on otherwise than the env. Keep all state in the env itself.")


def _check_retry(env: gym.Env[str, str]) -> None:
    with _must_not_raise("A retry inside ReflexionWrapper"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* were not understood")
        wrapped = ReflexionWrapper(
            env, lambda trial: "A note.", evaluator=lambda trial: Verdict(False), strategy="reflexion", max_trials=2
        )
        opening = wrapped.reset()[0]
        while not any(wrapped.step("nonsense")[2:4]):
            pass
        observation, info = wrapped.reset()
    # Unlike the retries above, this one is not seeded.
    _require(
        observation == info["memory"] + opening, "A task must open the same way each time. Do not draw it in start."
    )


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise AssertionError(rule)


@contextlib.contextmanager
def _must_not_raise(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise AssertionError(f"{what} raised {error!r:.300}.") from error


@contextlib.contextmanager
def _must_raise(kind: type[Exception], rule: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001
        _require(isinstance(error, kind), rule)
    else:
        raise AssertionError(rule)
