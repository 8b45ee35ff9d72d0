"""`reflect_and_retry`: the Reflexion loop for code with no env in sight."""

from __future__ import annotations

import asyncio
import inspect
import warnings
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from reflexion_gym.core.errors import ConfigError, ReflexionWarning, require_count, require_signature, unknown_name
from reflexion_gym.core.trial import Trial, Verdict
from reflexion_gym.loop.role import build_role
from reflexion_gym.loop.rules import Rules
from reflexion_gym.loop.trial_loop import TrialLoop, with_verdict
from reflexion_gym.models.model import ModelLike
from reflexion_gym.strategies.lessons.lessons import LEARNED_HERE, LessonsLike, as_lessons, was_learned_on
from reflexion_gym.strategies.named import needs_reflector, strategy_named
from reflexion_gym.tasks.function_env import FunctionEnv

RoleChoice = str | Callable[[Trial], Any]
_TASK = "task"


@dataclass(frozen=True)
class RetryResult:
    """`answer` is the last attempt's, whether or not it passed. The truth is unknown here, so trials hold none.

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
    strategy: str = "reflexion",
    window: int = 3,
    lessons: LessonsLike | None = None,
    on_trial: Callable[[Trial], object] | None = None,
    on_error: Literal["raise", "return"] = "raise",
) -> RetryResult:
    """Calls `attempt(prompt)` until the evaluator passes its answer. A retry's prompt has the reflections in front.

    The other arguments are `ReflexionWrapper`'s. An error in any role is never taken for a failure. It is raised,
    or with `on_error="return"` the result holds it beside the last answer so far, which is empty if there is none.

    >>> result = reflect_and_retry(
    ...     "Name a prime.",
    ...     lambda prompt: "7" if "not prime" in prompt else "9",
    ...     evaluator=lambda trial: Verdict(trial.answer == "7"),
    ...     reflector=lambda trial: f"{trial.answer} is not prime.",
    ... )
    >>> result.answer, result.passed, len(result.trials)
    ('7', True, 2)
    """
    calls = _calls(**locals())
    call = next(calls)
    while callable(call):
        try:
            result = call()
        except Exception as error:  # noqa: BLE001
            call = calls.throw(error)
            continue
        if inspect.iscoroutine(result):
            result.close()
            raise ConfigError("One of the functions is async. Use `await areflect_and_retry(...)`.")
        call = calls.send(result)
    return call


async def areflect_and_retry(
    task: str,
    attempt: Callable[[str], Awaitable[str] | str],
    *,
    evaluator: RoleChoice,
    reflector: RoleChoice = "llm",
    max_trials: int = 3,
    model: ModelLike | None = None,
    strategy: str = "reflexion",
    window: int = 3,
    lessons: LessonsLike | None = None,
    on_trial: Callable[[Trial], object] | None = None,
    on_error: Literal["raise", "return"] = "raise",
) -> RetryResult:
    """`reflect_and_retry` for async code. Any function may be async; those that are not run in a thread."""
    calls = _calls(**locals())
    call = next(calls)
    while callable(call):
        try:
            result = call() if inspect.iscoroutinefunction(call) else await asyncio.to_thread(call)
            result = await result if inspect.isawaitable(result) else result
        except Exception as error:  # noqa: BLE001
            call = calls.throw(error)
        else:
            call = calls.send(result)
    return call


def _calls(
    task: str,
    attempt: Callable[[str], Any],
    evaluator: RoleChoice,
    reflector: RoleChoice,
    max_trials: int,
    model: ModelLike | None,
    strategy: str,
    window: int,
    lessons: LessonsLike | None,
    on_trial: Callable[[Trial], object] | None,
    on_error: str,
) -> Generator[Callable[[], Any] | RetryResult, Any, None]:
    """Yields each call of the user's functions, for the plain or the async driver to make, and at last the result."""
    if not isinstance(task, str) or not task.strip():
        raise ConfigError(f"task must be the task's text, not {task!r:.80}.")
    if on_error not in ("raise", "return"):
        raise unknown_name("on_error", on_error, ("raise", "return"))
    require_signature("attempt", attempt, "prompt")
    rules, lessons = Rules(require_count("max_trials", max_trials)), as_lessons(lessons)
    reflect = build_role("reflector", reflector, model) if needs_reflector(strategy) else None
    evaluate = build_role("evaluator", evaluator, reflect and reflect.own_model if model is None else model)
    if evaluate.sees_truth:
        raise ConfigError('There is no ground truth without an env. Pass your own evaluator, or "judge".')
    if reflect:
        reflect.wait = lambda result: result
    loop = TrialLoop(
        strategy_named(strategy), rules, evaluator=evaluate, reflector=reflect, window=window, lessons=lessons
    )
    env = FunctionEnv(data=[{"id": _TASK, "question": task}], check=lambda row, answer: False)
    answer, error = "", None
    try:
        while not loop.is_over(_TASK):
            for due in loop.notes_due(_TASK):
                loop.keep_note(due, (yield due.write))
            episode = loop.begin(_TASK, *env.reset(), env.context)
            if was_learned_on(lessons, _TASK, task, env.context):
                warnings.warn(LEARNED_HERE, ReflexionWarning, stacklevel=3)
            answer = _checked_answer((yield partial(attempt, episode.prompt)))
            observation, reward, _, _, info = env.step(answer)
            episode.record(answer, observation, reward, info)
            trial = loop.to_judge(episode.finished(True, info, None))
            verdict = yield partial(evaluate.function, trial)
            loop.record(trial := with_verdict(trial, Verdict(verdict) if isinstance(verdict, bool) else verdict))
            if on_trial:
                yield partial(on_trial, trial)
    except Exception as raised:
        if on_error == "raise":
            raise
        error = raised
    trials = loop.memory.trials(_TASK)
    yield RetryResult(answer, bool(trials) and trials[-1].passed, trials, error)


def _checked_answer(answer: object) -> str:
    if not isinstance(answer, str):
        raise ConfigError(f"attempt must return a str, not {type(answer).__name__}.")
    return answer
