"""`reflect_and_retry`: the Reflexion loop for code with no env in sight."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
import warnings
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from reflexion_gym.core.call_context import current_context, in_context
from reflexion_gym.core.errors import ConfigError, ReflexionWarning, require_count, require_signature, unknown_name
from reflexion_gym.core.metering import Meter
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.rules import Rules
from reflexion_gym.core.transcript import format_step
from reflexion_gym.core.trial import Trial, blinded
from reflexion_gym.core.usage import Reply, Usage, total_usage, whole_usage
from reflexion_gym.envs.function_env import FunctionEnv
from reflexion_gym.loop.building import build_loop
from reflexion_gym.models.model import ModelLike
from reflexion_gym.plumbing.event_loop import in_thread
from reflexion_gym.replies.chats import Chat, checked_chat, steps_in, task_in, with_memory
from reflexion_gym.strategies.resolving import StrategyLike, strategies_of
from reflexion_gym.strategies.strategy import spans_tasks
from reflexion_gym.wrappers.storing import StoreLike, with_store

RoleChoice = str | Callable[[Trial], Any]
_TASK = "task"
_NEVER_READ = (
    "This strategy reads only the trials of one call, so it will never read the store. Add one that reads across "
    'tasks, as in strategy=["examples", "reflexion"].'
)


@dataclass(frozen=True)
class RetryResult:
    """The result of `reflect_and_retry`.

    Args:
        answer: The last attempt's answer, whether or not it passed.
        passed: Whether the evaluator passed it.
        trials: All trials. There is no env to know the truth, so their `success` is `None`.
        error: With `on_error="return"`, what ended the retries early.
        usage: The tokens of `agent`, `evaluator` and `reflector`. The agent's are `None` unless it called a `Model` or
            returned a `Reply` with its usage. For the other two, only calls of a `Model` are counted.
    """

    answer: str
    passed: bool
    trials: tuple[Trial, ...]
    error: Exception | None = None
    usage: Mapping[str, Usage | None] = field(default_factory=dict, compare=False, repr=False)

    @property
    def trial_ids(self) -> tuple[str, ...]:
        """The trials' ids, under which a `MemoryStore` takes later feedback."""
        return tuple(trial.id for trial in self.trials)


def reflect_and_retry(
    task: str | Chat,
    attempt: Callable[[Any], str | Chat],
    *,
    evaluator: RoleChoice,
    reflector: RoleChoice = "llm",
    max_trials: int = 3,
    model: ModelLike | None = None,
    strategy: StrategyLike = "reflexion",
    window: int = 3,
    on_trial: Callable[[Trial], object] | None = None,
    on_error: Literal["raise", "return"] = "raise",
    store: StoreLike | None = None,
    namespace: str | None = None,
    user: str | None = None,
) -> RetryResult:
    """Calls `attempt(prompt)` until the evaluator passes its answer. A retry's prompt has the reflections in front.

    Args:
        task: The task's text, or chat messages. Then the prompt is chat messages too, with the memory in front of the
            user's last one.
        attempt: Your agent. It takes the prompt, and returns the answer or chat messages whose last reply is that.
        evaluator: A function of the `Trial` that returns a `Verdict` or a bool, or a registered name such as `"judge"`.
        reflector: Writes the note on a failed trial. It is a function of the `Trial`, or a registered name.
        max_trials: The most attempts.
        model: The model of the roles that are given by name.
        strategy: What an attempt is told: a name, a `Strategy` or a list of them.
        window: How many of the latest reflections the agent sees.
        on_trial: A function that is called with each judged trial.
        on_error: An error in any role is never taken for a failure. With `"raise"` it is raised. With `"return"` the
            result holds it beside the last answer so far, which is empty if there is none.
        store: A `MemoryStore`, or the path of one, through which later calls learn from this one.
        namespace: The part of the store to use.
        user: Whose request it is, in a `MemoryStore`. Without it, the request is a stranger's.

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
    retries = _Retries(
        task, evaluator, reflector, max_trials, model, strategy, window, on_error, store, namespace, user
    )
    with retries.keeping_an_error():
        while not retries.are_over():
            prompt = retries.begin()
            with retries.counting("agent"):
                answer = _not_awaitable(attempt(prompt))
            trial = retries.finish(answer)
            if on_trial:
                _not_awaitable(on_trial(trial))
    return retries.result()


async def areflect_and_retry(
    task: str | Chat,
    attempt: Callable[[Any], Awaitable[str | Chat] | str | Chat],
    *,
    evaluator: RoleChoice,
    reflector: RoleChoice = "llm",
    max_trials: int = 3,
    model: ModelLike | None = None,
    strategy: StrategyLike = "reflexion",
    window: int = 3,
    on_trial: Callable[[Trial], object] | None = None,
    on_error: Literal["raise", "return"] = "raise",
    store: StoreLike | None = None,
    namespace: str | None = None,
    user: str | None = None,
) -> RetryResult:
    """Does what `reflect_and_retry` does, for async code. Any function may be async, and the others run in a thread.

    Args:
        task: The task's text, or chat messages. Then the prompt is chat messages too, with the memory in front of the
            user's last one.
        attempt: Your agent. It takes the prompt, and returns the answer or chat messages whose last reply is that.
        evaluator: A function of the `Trial` that returns a `Verdict` or a bool, or a registered name such as `"judge"`.
        reflector: Writes the note on a failed trial. It is a function of the `Trial`, or a registered name.
        max_trials: The most attempts.
        model: The model of the roles that are given by name.
        strategy: What an attempt is told: a name, a `Strategy` or a list of them.
        window: How many of the latest reflections the agent sees.
        on_trial: A function that is called with each judged trial.
        on_error: An error in any role is never taken for a failure. With `"raise"` it is raised. With `"return"` the
            result holds it beside the last answer so far, which is empty if there is none.
        store: A `MemoryStore`, or the path of one, through which later calls learn from this one.
        namespace: The part of the store to use.
        user: Whose request it is, in a `MemoryStore`. Without it, the request is a stranger's.
    """
    require_signature("attempt", attempt, "prompt")
    retries = await in_thread(
        lambda: _Retries(
            task, evaluator, reflector, max_trials, model, strategy, window, on_error, store, namespace, user
        )
    )
    with retries.keeping_an_error():
        while not retries.are_over():
            prompt = await in_thread(retries.begin)
            with retries.counting("agent"):
                answer = await _call(attempt, prompt)
            trial = await in_thread(partial(retries.finish, answer))
            if on_trial:
                await _call(on_trial, trial)
    return retries.result()


class _Retries:
    """The trials of one call. The plain and the async driver differ only in how they call the user's functions."""

    def __init__(
        self,
        task: str | Chat,
        evaluator: RoleChoice,
        reflector: RoleChoice,
        max_trials: int,
        model: ModelLike | None,
        strategy: StrategyLike,
        window: int,
        on_error: str,
        store: StoreLike | None,
        namespace: str | None,
        user: str | None,
    ) -> None:
        self._chat = None if isinstance(task, str) else checked_chat(task, "task")
        task = task_in(task)
        if on_error not in ("raise", "return"):
            raise unknown_name("on_error", on_error, ("raise", "return"))
        self._on_error = on_error
        strategies, opened = with_store(strategies_of(strategy), store, namespace, user=user)
        if isinstance(store, str | os.PathLike) and not any(map(spans_tasks, strategies)):
            warnings.warn(_NEVER_READ, ReflexionWarning, stacklevel=3)
        self._loop = build_loop(
            strategies,
            Rules(require_count("max_trials", max_trials)),
            evaluator=evaluator,
            reflector=None,
            default_reflector=reflector,
            window=window,
            model=model,
            store=opened,
        )
        if self._loop.evaluator.sees_truth:
            raise ConfigError('There is no ground truth without an env. Pass your own evaluator, or "judge".')
        self._task_id = _TASK if store is None else f"{_TASK}/{text_hash(task)}"
        self._env = FunctionEnv(data=[{"id": self._task_id, "question": task}], check=lambda row, answer: False)
        self._answer = ""
        self._spent: dict[str, list[Usage | None]] = {"agent": [], "evaluator": [], "reflector": []}
        self._error: Exception | None = None

    def are_over(self) -> bool:
        return self._loop.is_over(self._task_id)

    def begin(self) -> str | Chat:
        """Begins the next trial, and returns its prompt."""
        task, info = self._env.reset()
        with self.counting("reflector"):
            self._episode = self._loop.begin(self._task_id, task, info, self._env.context)
        self._calls_before = len(self._spent["agent"])
        return self._episode.prompt if self._chat is None else with_memory(self._chat, self._episode.opening.memory)

    def finish(self, given: object) -> Trial:
        """Ends the trial with this answer, and returns it with its verdict. It holds no truth, since we know none."""
        if not isinstance(given, str | list | tuple):
            raise ConfigError(f"attempt must return a str or chat messages, not {type(given).__name__}.")
        answer = self._answer = given if isinstance(given, str) else self._last_reply_in(given)
        spent = self._spent["agent"]
        spent[self._calls_before :] = [whole_usage(getattr(given, "usage", None), spent[self._calls_before :])]
        observation, reward, _, _, info = self._env.step(answer)
        self._episode.record(answer, observation, reward, info)
        with self.counting("evaluator"):
            return self._loop.record(self._loop.judge(blinded(self._episode.finished(True, info, None))))

    def _last_reply_in(self, messages: Any) -> Reply:
        """Returns the last reply, with the others as its trace. What the prompt held is left out."""
        prompt = with_memory(self._chat, self._episode.opening.memory) if self._chat else []
        *earlier, last = steps_in(messages[len(prompt) :] if list(messages[: len(prompt)]) == prompt else messages)
        return Reply(last.action, trace=map(format_step, earlier))

    @contextlib.contextmanager
    def counting(self, role: str) -> Iterator[None]:
        context = current_context()
        meter = Meter(context.meter)
        try:
            with in_context(replace(context, meter=meter)):
                yield
        finally:
            self._spent[role] += meter.spent

    @contextlib.contextmanager
    def keeping_an_error(self) -> Iterator[None]:
        """Keeps an error of the block for the result, if the caller asked for that. Then it closes the store."""
        try:
            yield
        except Exception as error:
            if self._on_error == "raise":
                raise
            self._error = error
        finally:
            if self._loop.history.store:
                self._loop.history.store.close()

    def result(self) -> RetryResult:
        trials = self._loop.memory.trials(self._task_id)
        usage = {role: total_usage(spent) for role, spent in self._spent.items()}
        return RetryResult(self._answer, bool(trials) and trials[-1].passed, trials, self._error, usage)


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
