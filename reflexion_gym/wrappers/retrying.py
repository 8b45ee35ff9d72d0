"""`reflect_and_retry`: the Reflexion loop for code with no env in sight."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from reflexion_gym.core.errors import ConfigError, require_count, require_signature
from reflexion_gym.core.trial import Trial, Verdict, blinded, ends_task
from reflexion_gym.evaluators.ground_truth import GroundTruth
from reflexion_gym.evaluators.judging import judge
from reflexion_gym.models.model import ModelLike
from reflexion_gym.strategies.lessons.lessons import LessonsLike, as_lessons
from reflexion_gym.tasks.function_env import FunctionEnv
from reflexion_gym.wrappers.building import build_role
from reflexion_gym.wrappers.reflexion import ReflexionWrapper
from reflexion_gym.wrappers.strategies import strategy_named

Role = str | Callable[[Trial], Any]


@dataclass(frozen=True)
class RetryResult:
    """`answer` is the last attempt's, whether or not it passed. The truth is unknown here, so trials hold none."""

    answer: str
    passed: bool
    trials: tuple[Trial, ...]


class _Call(NamedTuple):
    function: Callable[[Any], Any]
    argument: Any


def reflect_and_retry(
    task: str,
    attempt: Callable[[str], str],
    *,
    evaluator: Role,
    reflector: Role = "llm",
    max_trials: int = 3,
    model: ModelLike | None = None,
    strategy: str = "reflexion",
    window: int = 3,
    lessons: LessonsLike | None = None,
    on_trial: Callable[[Trial], object] | None = None,
) -> RetryResult:
    """Calls `attempt(prompt)` until the evaluator passes its answer. A retry's prompt has the reflections in front.

    The other arguments are `ReflexionWrapper`'s. An error in any role is raised, and is never taken for a failure.

    >>> result = reflect_and_retry(
    ...     "Name a prime.",
    ...     lambda prompt: "7" if "not prime" in prompt else "9",
    ...     evaluator=lambda trial: Verdict(trial.answer == "7"),
    ...     reflector=lambda trial: f"{trial.answer} is not prime.",
    ... )
    >>> result.answer, result.passed, len(result.trials)
    ('7', True, 2)
    """
    loop = _loop(task, attempt, evaluator, reflector, max_trials, model, strategy, window, lessons, on_trial)
    request = next(loop)
    while isinstance(request, _Call):
        result = request.function(request.argument)
        if inspect.iscoroutine(result):
            result.close()
            raise ConfigError("One of the functions is async. Use `await areflect_and_retry(...)`.")
        request = loop.send(result)
    return request


async def areflect_and_retry(
    task: str,
    attempt: Callable[[str], Awaitable[str] | str],
    *,
    evaluator: Role,
    reflector: Role = "llm",
    max_trials: int = 3,
    model: ModelLike | None = None,
    strategy: str = "reflexion",
    window: int = 3,
    lessons: LessonsLike | None = None,
    on_trial: Callable[[Trial], object] | None = None,
) -> RetryResult:
    """`reflect_and_retry` for async code. Any function may be async; those that are not run in a thread."""
    loop = _loop(task, attempt, evaluator, reflector, max_trials, model, strategy, window, lessons, on_trial)
    request = next(loop)
    while isinstance(request, _Call):
        function, argument = request
        result = (
            function(argument) if inspect.iscoroutinefunction(function) else await asyncio.to_thread(function, argument)
        )
        request = loop.send(await result if inspect.isawaitable(result) else result)
    return request


def _loop(
    task: str,
    attempt: Callable[[str], Any],
    evaluator: Role,
    reflector: Role,
    max_trials: int,
    model: ModelLike | None,
    strategy: str,
    window: int,
    lessons: LessonsLike | None,
    on_trial: Callable[[Trial], object] | None,
) -> Generator[_Call | RetryResult, Any, None]:
    """Yields each call for its driver to make, and at last the result. The wrapper does all but the calling."""
    if not isinstance(task, str) or not task.strip():
        raise ConfigError(f"task must be the task's text, not {task!r:.80}.")
    require_signature("attempt", attempt, "prompt")
    max_trials, lessons = require_count("max_trials", max_trials), as_lessons(lessons)
    reflect = build_role("reflector", reflector, model) if strategy_named(strategy).reflects else None
    evaluate = build_role("evaluator", evaluator, getattr(reflect, "model", None) if model is None else model)
    if isinstance(evaluate, GroundTruth):
        raise ConfigError('There is no ground truth without an env. Pass your own evaluator, or "judge".')
    env = FunctionEnv(data=[{"id": "task", "question": task}], check=lambda row, answer: False)
    trials: list[Trial] = []
    while not trials or not ends_task(trials[-1].passed, len(trials), max_trials):
        note = (yield _Call(reflect, trials[-1])) if trials and reflect else ""
        wrapped = ReflexionWrapper(
            env,
            _giving(note),
            evaluator=_giving(Verdict(False)),
            strategy=strategy,
            window=window,
            max_trials=max_trials,
            history=trials,
            lessons=lessons,
        )
        answer = yield _Call(attempt, wrapped.reset()[0])
        if not isinstance(answer, str):
            raise ConfigError(f"attempt must return a str, not {type(answer).__name__}.")
        wrapped.step(answer)
        trial = replace(blinded(wrapped.memory.trials("task")[-1]), verdict=None)
        verdict = yield _Call(evaluate, trial)
        trials.append(judge(trial, _giving(Verdict(verdict) if isinstance(verdict, bool) else verdict)))
        if on_trial:
            yield _Call(on_trial, trials[-1])
    yield RetryResult(answer, trials[-1].passed, tuple(trials))


def _giving(value: Any) -> Callable[[Trial], Any]:
    return lambda trial: value
