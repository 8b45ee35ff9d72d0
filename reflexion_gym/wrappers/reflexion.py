"""`ReflexionWrapper`: the Reflexion loop behind plain `reset` and `step`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.error import ResetNeeded

from reflexion_gym.core.errors import ConfigError, ReflexionWarning, TaskOverError, require_count, require_signature
from reflexion_gym.core.memory import EpisodicMemory
from reflexion_gym.core.roles import Evaluator, Info, Reflector
from reflexion_gym.core.secrets import redact
from reflexion_gym.core.spaces import TextSpace
from reflexion_gym.core.trial import Trial, ends_task
from reflexion_gym.evaluators.judging import as_roles_see, judge
from reflexion_gym.models.model import ModelLike
from reflexion_gym.registry.envs import recipe_for
from reflexion_gym.strategies.lessons.lessons import LessonsLike, as_lessons, was_learned_on
from reflexion_gym.wrappers.building import build_role, recorded_arguments
from reflexion_gym.wrappers.episode import Episode, SuccessTest
from reflexion_gym.wrappers.order import require_no_reflexion_inside
from reflexion_gym.wrappers.strategies import memory_text, strategy_named
from reflexion_gym.wrappers.task_sources import context_of, task_source


class ReflexionWrapper(gym.Wrapper[str, str, str, str], gym.utils.RecordConstructorArgs):
    """Carries episodic memory across resets, which makes any policy a Reflexion agent.

    `step` records: the last step of an episode asks the evaluator, stores the trial in `memory` and calls
    `on_trial`. `reset` reflects: after a failure it retries the task, with the last `window` reflections in
    front of the first observation. docs/concepts.md lists what each kind of `reset` does.

    `info` gains `trial` (from 1), `memory` (the injected text), `passed` (the verdict) and `task_over`.
    Unset arguments come from the env's `Recipe`. Roles are callables or registered names; named ones use
    `model`, else the reflector's. `success(observation, reward, info)` serves envs that do not report success.

    >>> env = gym.make("Reflexion-AlfWorld-v0", split="sample", max_steps=1)
    >>> env = ReflexionWrapper(env, lambda trial: f"{trial.steps[0].command} was not enough.")
    >>> _ = env.reset()
    >>> _ = env.step("look")
    >>> observation, info = env.reset()
    >>> info["trial"], observation.splitlines()[1]
    (2, '- look was not enough.')
    """

    def __init__(
        self,
        env: gym.Env[str, str],
        reflector: Reflector | str | None = None,
        *,
        model: ModelLike | None = None,
        evaluator: Evaluator | str | None = None,
        strategy: str | None = None,
        window: int | None = None,
        max_trials: int | None = None,
        history: Iterable[Trial] = (),
        on_trial: Callable[[Trial], object] | None = None,
        lessons: LessonsLike | None = None,
        success: SuccessTest | None = None,
    ) -> None:
        require_no_reflexion_inside(env, "A second ReflexionWrapper")
        self._history = tuple(history)
        self._saved_kwargs = recorded_arguments(
            reflector=reflector,
            model=model,
            evaluator=evaluator,
            strategy=strategy,
            window=window,
            max_trials=max_trials,
            history=self._history,
            on_trial=on_trial,
            lessons=lessons,
            success=success,
        )
        gym.Wrapper.__init__(self, env)
        self.observation_space = TextSpace()

        recipe = recipe_for(env)
        self._strategy = strategy_named(recipe.strategy if strategy is None else strategy)
        self._window = require_count("window", recipe.window if window is None else window)
        self._max_trials = require_count("max_trials", recipe.max_trials if max_trials is None else max_trials)
        if reflector is None and self._strategy.reflects:
            reflector = recipe.reflector
        self._reflector: Reflector = None if reflector is None else build_role("reflector", reflector, model)  # type: ignore[assignment]
        model = getattr(self._reflector, "model", None) if model is None else model
        self._evaluator: Evaluator = build_role(
            "evaluator", recipe.evaluator if evaluator is None else evaluator, model
        )
        if success is not None:
            require_signature("success", success, "observation", "reward", "info")
        if on_trial is not None:
            require_signature("on_trial", on_trial, "trial")
        self._on_trial, self._lessons, self._success = on_trial, as_lessons(lessons), success

        self._tasks = task_source(env)
        self._episode: Episode | None = None
        self._unjudged: Trial | None = None
        self._warned: set[str] = set()
        self.memory = EpisodicMemory(self._history)
        self._task_id: str | None = None
        # Reflections that are paid for and not yet part of a trial, by task.
        self._unread: dict[str, str] = {}

    @property
    def pending_task_ids(self) -> tuple[str, ...]:
        """The tasks that have neither passed nor used all their trials."""
        return tuple(task_id for task_id in self._tasks.known(self.memory.task_ids) if not self._is_over(task_id))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        options = dict(options or {})
        task_id, fresh = options.pop("task_id", None), options.pop("fresh", False)
        given = _checked_reflections(options.pop("reflections", None))
        if seed is not None:
            seed = require_count("seed", seed, 0)
        if task_id is not None:
            self._tasks.check(task_id)
            if seed is None and not fresh:
                self._require_pending(task_id)  # before the running trial is given up for it

        self._settle(rewinding=seed is not None)
        if seed is not None:
            self._rewind_for_seed()
        if task_id is None:
            task_id = self._task_id if fresh and self._task_id else self._next_task(seed)
        if fresh:
            self.memory._forget(task_id)
            self._unread.pop(task_id, None)
        self._require_pending(task_id)
        self._task_id = task_id

        observation, info = self._tasks.open(task_id, seed, options)
        if not isinstance(observation, str):
            raise ConfigError(f"ReflexionWrapper needs str observations, not {type(observation).__name__}.")
        self._episode = episode = self._begin(task_id, observation, info, given)
        return episode.memory + observation, self._info(episode, info, None)

    def step(self, action: str) -> tuple[str, SupportsFloat, bool, bool, Info]:
        if not isinstance(action, str):
            raise TypeError(f"An action must be a str, not {type(action).__name__}.")
        episode = self._episode
        if episode is None:
            raise ResetNeeded("No episode is running. Call reset() first.")
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except Exception:
            self._episode = None  # The env's outage is not the agent's failure, so this trial starts anew.
            raise
        episode.record(action, observation, float(reward), info)
        judged = None
        if terminated or truncated:
            self._episode = None
            self._unjudged = episode.finished(terminated, info, self._success)
            try:
                judged = judge(self._unjudged, self._evaluator)
            except Exception as error:  # noqa: BLE001
                message = f"The evaluator raised {error!r}. The trial is kept, and the next reset() judges it again."
                warnings.warn(redact(message), ReflexionWarning, stacklevel=2)
            else:
                self._store(judged)
        return observation, reward, terminated, truncated, self._info(episode, info, judged)

    def _settle(self, *, rewinding: bool) -> None:
        """Stores the trial that the last episode left, if any."""
        episode, self._episode = self._episode, None
        if self._unjudged is not None:
            self._store(judge(self._unjudged, self._evaluator))
        elif episode and episode.steps:
            self._store(episode.abandoned())
            if not rewinding:
                self._warn_once(
                    "reset() came in mid-episode, so that trial counts as abandoned. "
                    "If a TimeLimit ended it, put the TimeLimit inside ReflexionWrapper."
                )

    def _store(self, trial: Trial) -> None:
        self.memory._add(trial)
        self._unjudged = None
        self._unread.pop(trial.task_id, None)
        if self._on_trial is not None:
            self._on_trial(trial)

    def _rewind(self) -> None:
        self.memory = EpisodicMemory(self._history)
        self._task_id = None
        self._unread.clear()

    def _rewind_for_seed(self) -> None:
        task_id = self._task_id
        trials = self.memory.trials(task_id) if task_id else ()
        retry_was_due = bool(task_id and trials) and not self._is_over(trials[-1].task_id)
        if retry_was_due and trials[-1].end_reason != "abandoned" and trials[-1] not in self._history:
            self._warn_once("reset(seed=...) forgot a failed trial that was due for a retry. Seed only once.")
        self._rewind()

    def _is_over(self, task_id: str) -> bool:
        trials = self.memory.trials(task_id)
        return bool(trials) and ends_task(trials[-1].passed, len(trials), self._max_trials)

    def _require_pending(self, task_id: str) -> None:
        if self._is_over(task_id):
            raise TaskOverError(f'The task {task_id!r} is over. Pick one of pending_task_ids, or add "fresh": True.')

    def _next_task(self, seed: int | None) -> str:
        if self._task_id is not None and not self._is_over(self._task_id):
            return self._task_id
        task_id = self._tasks.pick(seed, self._task_id, self.memory.task_ids, self._is_over)
        if task_id is None:
            self._rewind()
            task_id = self._tasks.pick(None, None, (), self._is_over)
        if task_id is None:
            raise TaskOverError("Every task is already over in history. Raise max_trials, or pass less history.")
        return task_id

    def _begin(self, task_id: str, observation: str, info: Info, given: tuple[str, ...] | None) -> Episode:
        trials = self.memory.trials(task_id)
        last = as_roles_see(trials[-1], self._evaluator) if trials else None
        if given is not None:
            earlier = self.memory.reflections(task_id)
            reflections, shown = (*earlier, *(note for note in given if note not in earlier)), given
        elif last and self._strategy.reflects:
            reflections = (*last.reflections, self._reflect(last))
            shown = reflections[-self._window :]
        else:
            reflections, shown = self.memory.reflections(task_id), ()
        lessons = tuple(map(str, self._lessons.recall(observation) or ())) if self._lessons is not None else ()
        if was_learned_on(self._lessons, task_id, observation, context_of(self.env)):
            self._warn_once("A lesson came from a task that is now played, so results will flatter. Use other tasks.")
        opening = Trial(
            task_id,
            len(trials) + 1,
            str(info.get("instructions", "")),
            observation,
            context_of(self.env),
            reflections,
            lessons=lessons,
        )
        return Episode(opening, memory_text(lessons, last if self._strategy.shows_last_attempt else None, shown))

    def _reflect_ahead(self) -> None:
        """Writes the reflection that a bare `reset` is about to need. Vector envs call it from threads."""
        trials = self.memory.trials(self._task_id or "")
        settled = self._episode is None and self._unjudged is None
        if settled and trials and self._strategy.reflects and not self._is_over(trials[-1].task_id):
            self._reflect(as_roles_see(trials[-1], self._evaluator))

    def _reflect(self, trial: Trial) -> str:
        if trial.task_id not in self._unread:
            reflection = self._reflector(trial)
            if not isinstance(reflection, str):
                raise ConfigError(f"A reflector must return a str, not {type(reflection).__name__}.")
            self._unread[trial.task_id] = str(reflection)
        return self._unread[trial.task_id]

    def _info(self, episode: Episode, info: Info, judged: Trial | None) -> Info:
        return {
            "instructions": episode.opening.instructions,
            **info,
            "task_id": episode.opening.task_id,
            "step": len(episode.steps),
            "trial": episode.opening.number,
            "memory": episode.memory,
            "passed": judged is not None and judged.passed,
            "task_over": judged is not None and self._is_over(judged.task_id),
        }

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, ReflexionWarning, stacklevel=4)


def _checked_reflections(reflections: object) -> tuple[str, ...] | None:
    if reflections is None:
        return None
    if isinstance(reflections, str) or not isinstance(reflections, Sequence):
        raise ConfigError(f'The option "reflections" must be a list of str, not {reflections!r:.80}.')
    return tuple(map(str, reflections))
