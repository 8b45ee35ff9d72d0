"""`reflect_and_retry`: the Reflexion loop for code with no env in sight."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import warnings
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from reflexion_gym.core.errors import ConfigError, ReflexionWarning, require_count, require_signature, unknown_name
from reflexion_gym.core.event_loop import in_thread
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.rules import Rules
from reflexion_gym.core.trial import Trial, blinded
from reflexion_gym.loop.building import build_loop
from reflexion_gym.models.model import ModelLike
from reflexion_gym.store.trial_store import StorePath, TrialStore
from reflexion_gym.strategies.lessons.lessons import LEARNED_HERE, LessonsLike, as_lessons, was_learned_on
from reflexion_gym.strategies.named import StrategyLike, strategies_of
from reflexion_gym.tasks.function_env import FunctionEnv

RoleChoice = str | Callable[[Trial], Any]
_TASK = "task"


@dataclass(frozen=True)
class RetryResult:
    """The result of `reflect_and_retry`.

    `answer` is the last attempt's, whether or not it passed. The truth is unknown here, so the trials hold none.
    `error` is what ended the retries early, with `on_error="return"`.
    """

    answer: str
    passed: bool
    trials: tuple[Trial, ...]
    error: Exception | None = None


def reflect_and_retry(
    task: str,
    attempt: Callable[[str], str],
    *,
    evaluator: RoleChoice,
    reflector: RoleChoice = "llm",
    max_trials: int = 3,
    model: ModelLike | None = None,
    strategy: StrategyLike = "reflexion",
    window: int = 3,
    lessons: LessonsLike | None = None,
    on_trial: Callable[[Trial], object] | None = None,
    on_error: Literal["raise", "return"] = "raise",
    store: StorePath | None = None,
) -> RetryResult:
    """Calls `attempt(prompt)` until the evaluator passes its answer. A retry's prompt has the reflections in front.

    The other arguments are `ReflexionWrapper`'s. An error in any role is never taken for a failure. It is raised,
    or with `on_error="return"` the result holds it beside the last answer so far, which is empty if there is none.

    Examples:
        >>> result = reflect_and_retry(
        ...     "Name a prime.",
        ...     lambda prompt: "7" if "not prime" in prompt else "9",
        ...     evaluator=lambda trial: trial.answer == "7",
        ...     reflector=lambda trial: f"{trial.answer} is not prime.",
        ... )
        >>> result.answer, result.passed, len(result.trials)
        ('7', True, 2)
    """
    require_signature("attempt", attempt, "prompt")
    retries = _Retries(task, evaluator, reflector, max_trials, model, strategy, window, lessons, on_error, store)
    with retries.keeping_an_error():
        while not retries.are_over():
            trial = retries.finish(_not_awaitable(attempt(retries.begin())))
            if on_trial:
                _not_awaitable(on_trial(trial))
    return retries.result()


async def areflect_and_retry(
    task: str,
    attempt: Callable[[str], Awaitable[str] | str],
    *,
    evaluator: RoleChoice,
    reflector: RoleChoice = "llm",
    max_trials: int = 3,
    model: ModelLike | None = None,
    strategy: StrategyLike = "reflexion",
    window: int = 3,
    lessons: LessonsLike | None = None,
    on_trial: Callable[[Trial], object] | None = None,
    on_error: Literal["raise", "return"] = "raise",
    store: StorePath | None = None,
) -> RetryResult:
    """Does what `reflect_and_retry` does, for async code. Any function may be async, and the others run in a thread."""
    require_signature("attempt", attempt, "prompt")
    retries = await in_thread(
        lambda: _Retries(task, evaluator, reflector, max_trials, model, strategy, window, lessons, on_error, store)
    )
    with retries.keeping_an_error():
        while not retries.are_over():
            answer = await _call(attempt, await in_thread(retries.begin))
            trial = await in_thread(partial(retries.finish, answer))
            if on_trial:
                await _call(on_trial, trial)
    return retries.result()


class _Retries:
    """The trials of one call. The plain and the async driver differ only in how they call the user's functions."""

    def __init__(
        self,
        task: str,
        evaluator: RoleChoice,
        reflector: RoleChoice,
        max_trials: int,
        model: ModelLike | None,
        strategy: StrategyLike,
        window: int,
        lessons: LessonsLike | None,
        on_error: str,
        store: StorePath | None,
    ) -> None:
        if not isinstance(task, str) or not task.strip():
            raise ConfigError(f"task must be the task's text, not {task!r:.80}.")
        if on_error not in ("raise", "return"):
            raise unknown_name("on_error", on_error, ("raise", "return"))
        self._on_error = on_error
        self._lessons = as_lessons(lessons)
        self._loop = build_loop(
            strategies_of(strategy),
            Rules(require_count("max_trials", max_trials)),
            evaluator=evaluator,
            reflector=None,
            default_reflector=reflector,
            window=window,
            model=model,
            lessons=self._lessons,
            store=None if store is None else TrialStore(store),
        )
        if self._loop.evaluator.sees_truth:
            raise ConfigError('There is no ground truth without an env. Pass your own evaluator, or "judge".')
        self._task_id = _TASK if store is None else f"{_TASK}/{text_hash(task)}"
        self._env = FunctionEnv(data=[{"id": self._task_id, "question": task}], check=lambda row, answer: False)
        self._answer = ""
        self._error: Exception | None = None

    def are_over(self) -> bool:
        return self._loop.is_over(self._task_id)

    def begin(self) -> str:
        """Begins the next trial, and returns its prompt."""
        task, info = self._env.reset()
        self._episode = self._loop.begin(self._task_id, task, info, self._env.context)
        if was_learned_on(self._lessons, self._task_id, task, self._env.context):
            warnings.warn(LEARNED_HERE, ReflexionWarning, stacklevel=3)
        return self._episode.prompt

    def finish(self, answer: object) -> Trial:
        """Ends the trial with this answer, and returns it with its verdict. It holds no truth, since we know none."""
        if not isinstance(answer, str):
            raise ConfigError(f"attempt must return a str, not {type(answer).__name__}.")
        self._answer = answer
        observation, reward, _, _, info = self._env.step(answer)
        self._episode.record(answer, observation, reward, info)
        return self._loop.record(self._loop.judge(blinded(self._episode.finished(True, info, None))))

    @contextlib.contextmanager
    def keeping_an_error(self) -> Iterator[None]:
        """Keeps an error of the block for the result, if the caller asked for that."""
        try:
            yield
        except Exception as error:
            if self._on_error == "raise":
                raise
            self._error = error

    def result(self) -> RetryResult:
        trials = self._loop.memory.trials(self._task_id)
        return RetryResult(self._answer, bool(trials) and trials[-1].passed, trials, self._error)


async def _call(function: Callable[[Any], Any], argument: object) -> Any:
    """Returns what a user's plain or async function gives."""
    if inspect.iscoroutinefunction(function):
        return await function(argument)
    result = await asyncio.to_thread(function, argument)
    return await result if inspect.isawaitable(result) else result


def _not_awaitable(result: object) -> object:
    if inspect.iscoroutine(result):
        result.close()
        raise ConfigError("One of the functions is async. Use `await areflect_and_retry(...)`.")
    return result
