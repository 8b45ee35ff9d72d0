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
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import Trial, Verdict
from reflexion_gym.loop.role import build_role
from reflexion_gym.loop.rules import Rules
from reflexion_gym.loop.trial_loop import TrialLoop, with_verdict
from reflexion_gym.models.model import ModelLike
from reflexion_gym.registry.strategies import PRESETS
from reflexion_gym.store.trial_store import StorePath, TrialStore
from reflexion_gym.strategies.lessons.lessons import LEARNED_HERE, LessonsLike, as_lessons, was_learned_on
from reflexion_gym.strategies.named import StrategyLike, name_of, parts_of, wants_reflector
from reflexion_gym.tasks.function_env import FunctionEnv

RoleChoice = str | Callable[[Trial], Any]
_TASK = "task"


@dataclass(frozen=True)
class RetryResult:
    """What `reflect_and_retry` returns.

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
    strategy: StrategyLike = "reflexion",
    window: int = 3,
    lessons: LessonsLike | None = None,
    on_trial: Callable[[Trial], object] | None = None,
    on_error: Literal["raise", "return"] = "raise",
    store: StorePath | None = None,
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
    strategy: StrategyLike,
    window: int,
    lessons: LessonsLike | None,
    on_trial: Callable[[Trial], object] | None,
    on_error: str,
    store: StorePath | None,
) -> Generator[Callable[[], Any] | RetryResult, Any, None]:
    """Yields each call of the user's functions, for the plain or the async driver to make, and at last the result."""
    if not isinstance(task, str) or not task.strip():
        raise ConfigError(f"task must be the task's text, not {task!r:.80}.")
    if on_error not in ("raise", "return"):
        raise unknown_name("on_error", on_error, ("raise", "return"))
    require_signature("attempt", attempt, "prompt")
    rules, lessons, parts = Rules(require_count("max_trials", max_trials)), as_lessons(lessons), parts_of(strategy)
    reflect = build_role("reflector", reflector, model) if wants_reflector(parts, reflector, model) else None
    model = reflect and reflect.own_model if model is None else model
    evaluate = build_role("evaluator", evaluator, model)
    if evaluate.sees_truth:
        raise ConfigError('There is no ground truth without an env. Pass your own evaluator, or "judge".')
    is_preset = name_of(parts) in PRESETS
    if reflect and is_preset:  # The driver awaits it, in the caller's own event loop.
        reflect.wait = lambda result: result
    keeper = None if store is None else (yield partial(TrialStore, store))
    roles: dict[str, Any] = {"evaluator": evaluate, "reflector": reflect, "model": model, "keeper": keeper}
    loop = TrialLoop(parts, rules, window=window, lessons=lessons, earlier=keeper and keeper.loaded, **roles)
    task_id = _TASK if store is None else f"{_TASK}/{text_hash(task)}"
    env = FunctionEnv(data=[{"id": task_id, "question": task}], check=lambda row, answer: False)
    answer, error = "", None
    try:
        while not loop.is_over(task_id):
            for due in loop.notes_due(task_id):
                loop.keep_note(due, (yield due.write))
            begin = partial(loop.begin, task_id, *env.reset(), env.context)
            episode = begin() if is_preset else (yield begin)  # Another strategy may call a model to recall.
            if was_learned_on(lessons, task_id, task, env.context):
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
    trials = loop.memory.trials(task_id)
    yield RetryResult(answer, bool(trials) and trials[-1].passed, trials, error)


def _checked_answer(answer: object) -> str:
    if not isinstance(answer, str):
        raise ConfigError(f"attempt must return a str, not {type(answer).__name__}.")
    return answer
