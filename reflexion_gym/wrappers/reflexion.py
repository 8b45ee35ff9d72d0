"""`ReflexionWrapper`: the Reflexion loop behind plain `reset` and `step`."""

from __future__ import annotations

import copy
import functools
import itertools
import json
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded

from reflexion_gym.core.episodic_memory import EpisodicMemory
from reflexion_gym.core.errors import (
    ConfigError,
    DataError,
    ReflexionWarning,
    require_action,
    require_count,
    require_flag,
    require_signature,
)
from reflexion_gym.core.log import new_trial_id
from reflexion_gym.core.roles import Evaluator, Info, Reflector
from reflexion_gym.core.rules import Rules
from reflexion_gym.core.secrets import redact
from reflexion_gym.core.spaces import may_be_a_sample
from reflexion_gym.core.trial import Step, Trial
from reflexion_gym.core.trial_json import JsonObject, plain_trial_to_json, trial_fields
from reflexion_gym.envs.endings import discard_trial, end_trial, take_step
from reflexion_gym.envs.memory_wrapper import (
    MemoryWrapper,
    RecordedArguments,
    require_no_memory_wrapper,
    spec_of_a_wrapper,
)
from reflexion_gym.envs.task_sources import context_of, task_key
from reflexion_gym.loop.building import build_loop
from reflexion_gym.loop.episode import Episode, SuccessTest
from reflexion_gym.loop.trial_loop import GivenReflections
from reflexion_gym.models.model import ModelLike, is_only_a_spec
from reflexion_gym.registry.envs import recipe_for
from reflexion_gym.replies import misreading
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.reflector import LLMReflector, has_default_prompt
from reflexion_gym.strategies.reflexion import listed_notes
from reflexion_gym.strategies.resolving import StrategyLike, strategies_of
from reflexion_gym.strategies.strategy import Strategy
from reflexion_gym.wrappers.branching import Branches, require_env_for
from reflexion_gym.wrappers.opening import open_episode
from reflexion_gym.wrappers.stop_on_loop import stopping_loops
from reflexion_gym.wrappers.storing import StoreLike, with_store
from reflexion_gym.wrappers.task_order import TaskOrder

_RANDOM_SAMPLES_EXCUSED = 4
_STATE_FORMAT = 1


class ReflexionWrapper(MemoryWrapper, gym.utils.RecordConstructorArgs):
    """Carries episodic memory across resets, which makes any policy a Reflexion agent.

    `step` records: the last step of an episode asks the evaluator and stores the trial in `memory`. `reset` reflects:
    after a failure it retries the task, with the latest reflections in front of the first observation.

    `info` gains `trial` (from 1), `memory` (the injected text), `passed` (the verdict) and `task_over`.
    What you leave unset comes from the env's `Recipe`. A copy of the wrapper is a branch: it plays on by itself, calls
    no `on_trial` and writes to no store.

    Args:
        env: An env whose observations and actions are text.
        reflector: Writes the note on a failed trial. It is a function of the `Trial`, or a registered name.
        model: The model of the roles that are given by name. By default it is the reflector's.
        evaluator: Judges a trial. It is a function that returns a `Verdict` or a bool, or a registered name.
        strategy: What a trial is told: a name, a `Strategy` or a list of them.
        window: How many of the latest reflections the agent sees.
        max_trials: The most trials that a task gets.
        history: Earlier trials to go on from, such as another wrapper's `memory`.
        on_trial: A function that is called with each trial once it is stored.
        success: For an env that reports neither `success` nor `won`, a function of the last
            `(observation, reward, info)` that says whether the agent won.
        store: A `MemoryStore`, or the path of one, in which trials and notes outlast the process.
        namespace: The part of the store to use.
        user: Whose trials these are, in a `MemoryStore`. Without it, each task is a stranger's.
        stop_on_loop: Whether a trial ends when one command gets the same response more than three times running.

    Examples:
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
        strategy: StrategyLike | None = None,
        window: int | None = None,
        max_trials: int | None = None,
        history: Iterable[Trial] = (),
        on_trial: Callable[[Trial], object] | None = None,
        success: SuccessTest | None = None,
        store: StoreLike | None = None,
        namespace: str | None = None,
        user: str | None = None,
        stop_on_loop: bool | None = None,
    ) -> None:
        history = tuple(history)
        given = {name: value for name, value in locals().items() if name not in ("self", "env")}
        self._saved_kwargs = _recorded(given)
        require_no_memory_wrapper(env, "A second ReflexionWrapper")
        MemoryWrapper.__init__(self, env)
        if success is not None:
            require_signature("success", success, "observation", "reward", "info")
        if on_trial is not None:
            require_signature("on_trial", on_trial, "trial")
        self._on_trial = on_trial
        self._success = success
        if history and store is not None:
            raise ConfigError("Pass history= or store=, not both. A store is its own history.")

        recipe = recipe_for(env)
        strategies = strategies_of(recipe.strategy if strategy is None else strategy)
        all_strategies, opened = with_store(strategies, store, namespace, functools.partial(task_key, env), user=user)
        self._loop = build_loop(
            all_strategies,
            Rules(require_count("max_trials", recipe.max_trials if max_trials is None else max_trials)),
            evaluator=recipe.evaluator if evaluator is None else evaluator,
            reflector=reflector,
            default_reflector=recipe.reflector,
            window=recipe.window if window is None else window,
            model=model,
            history=history,
            store=opened,
        )
        require_env_for(strategies, env)
        self._stops_loops = recipe.stop_on_loop if stop_on_loop is None else require_flag("stop_on_loop", stop_on_loop)
        self._playing = stopping_loops(env) if self._stops_loops else env
        self._order = TaskOrder(self._playing, self._loop)
        self._options: dict[str, Any] = {}
        self._episode: Episode | None = None
        self._unjudged: Trial | None = None
        self._actions = 0
        self._random_samples = 0
        self._misread = Counter[object]()

    @property
    def memory(self) -> EpisodicMemory:
        """All trials so far. Iterate over it, or ask for one task's with `trials(task_id)`."""
        return self._loop.memory

    @property
    def pending_task_ids(self) -> tuple[str, ...]:
        """The tasks that have neither passed nor used all their trials."""
        return tuple(itertools.filterfalse(self._loop.is_over, self._order.tasks.known(self.memory)))

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """How to make this wrapper again. It is marked as nondeterministic, since memory outlasts a seed."""
        return spec_of_a_wrapper(self)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        """Begins the next trial: a retry if one is due, and else the next task.

        Args:
            seed: Decides the next new task, and seeds the env. It never erases memory, and skips no retry.
            options: `task_id` names the task, `"fresh": True` begins it anew, and `reflections` are shown in the place
                of the strategy's notes. Other keys go to the env.
        """
        options = dict(options or {})
        named, fresh = options.pop("task_id", None), bool(options.pop("fresh", False))
        given = _checked_reflections(options.pop("reflections", None))
        if seed is not None:
            seed = require_count("seed", seed, 0)
            self._random_samples = 0
        if named is not None:  # before the running trial is given up for it
            self._order.tasks.check(named)
            if not fresh:
                self._order.require_pending(named)

        self._record_last_episode()
        task_id, self._options = self._order.advance(seed, named, fresh=fresh), options
        observation, info = self._order.open(options)
        episode = self._loop.begin(task_id, observation, info, context_of(self.env), given)
        self._check_opening(observation, [entry.trial for entry in self._loop.history.chain(task_id)])
        info = open_episode(self._playing, episode, info, functools.partial(self._order.open, options))
        if seed is not None and episode.opening.number > 1 and not episode.to_keep:
            gym.Env.reset(self.unwrapped, seed=seed)  # It has opened as its first trial did. This seeds what follows.
        self._episode = episode
        return episode.prompt, episode.info(info)

    def state_dict(self) -> JsonObject:
        """Returns plain JSON data from which `load_state_dict` goes on.

        It holds the memory, the retry that is due and the random state. An episode that is under way is not in it.
        """
        generator = self.unwrapped._np_random
        state = {
            "format": _STATE_FORMAT,
            "history": self._loop.history.state(),
            "order": self._order.state(),
            "unjudged": self._unjudged and plain_trial_to_json(self._unjudged),
            "np_random": generator and generator.bit_generator.state,
        }
        try:
            return dict(json.loads(json.dumps(state)))
        except TypeError as error:
            raise ConfigError(f"The state holds the options of reset, which must be JSON data ({error}).") from None

    def load_state_dict(self, state: JsonObject) -> None:
        """Goes on from a state, in the place of all that this wrapper remembers. Call `reset` next.

        Args:
            state: What `state_dict` returned, from a wrapper with the same env and the same settings.
        """
        before = self._loop.history.state(), self._order.state()
        try:
            if state["format"] > _STATE_FORMAT:
                raise DataError(
                    f"The state has format {state['format']}, which is newer than this version. Upgrade it."
                )
            unjudged = state["unjudged"] and Trial(**trial_fields(state["unjudged"]))
            self._order.load(state["order"])
            self._loop.history.load(state["history"])
            if state["np_random"]:
                self.unwrapped.np_random.bit_generator.state = state["np_random"]
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            self._loop.history.load(before[0])
            self._order.load(before[1])
            if isinstance(error, ConfigError | DataError):
                raise
            raise DataError(f"This is not what state_dict() returned, or it is damaged ({error!r:.80}).") from None
        self._drop_episode()
        self._unjudged = unjudged

    def clear_memory(self) -> None:
        """Forgets every trial and note, and any episode that is under way. A store keeps what it holds."""
        self._drop_episode()
        self._unjudged = None
        self._loop.history.clear()
        self._order.start_after_history()

    def __deepcopy__(self, memo: dict[int, Any]) -> ReflexionWrapper:
        memo[id(self)] = twin = object.__new__(type(self))
        arguments = RecordedArguments(self._saved_kwargs, on_trial=None, store=None, namespace=None, user=None)
        own = vars(self) | {"_on_trial": None, "_saved_kwargs": arguments, "_cached_spec": None}
        vars(twin).update(copy.deepcopy(own, memo))
        twin._loop.history.stream = new_trial_id()  # A strategy may file memory of its own under this id.
        return twin

    def __copy__(self) -> ReflexionWrapper:
        return copy.deepcopy(self)

    def step(self, action: str) -> tuple[str, SupportsFloat, bool, bool, Info]:
        """Takes one step. If that ends the episode, the trial is judged and stored.

        Args:
            action: The agent's text.
        """
        require_action(action)
        episode = self._episode
        if episode is None:
            raise ResetNeeded("No episode is running. Call reset() first.")
        try:
            observation, reward, terminated, truncated, info = take_step(self._playing, action)
        except Exception:
            self._episode = None  # The env's outage is not the agent's failure, so this trial starts anew.
            raise
        episode.record(action, observation, float(reward), info)
        self._warn_of_misreading(episode.steps[-1])
        truncated = truncated or (episode.is_cut_off and not terminated)
        verdict = {}
        if terminated or truncated:
            self._episode = None
            verdict = self._judge(episode.finished(terminated, info, self._success))
        return observation, reward, terminated, truncated, episode.info(info) | verdict

    def close(self) -> None:
        if self._loop.history.store:
            self._loop.history.store.close()
        super().close()

    def _warn_of_misreading(self, step: Step) -> None:
        """Warns once if many actions were cut off, and once if many were not understood."""
        self._actions += 1
        if not step.cut_off and step.understood is not False:
            return
        describe = misreading.cut_off if step.cut_off else misreading.not_understood
        self._misread[describe] += 1
        if not step.cut_off and may_be_a_sample(step.action):  # as in Gymnasium's check_env
            self._random_samples += 1
            if self._random_samples <= _RANDOM_SAMPLES_EXCUSED:
                return
        count = self._misread[describe]
        if misreading.is_worrying(count, self._actions):
            self._warn_once(describe("the agent's", count, self._actions, step.action), describe.__name__)

    def _branches(self) -> Branches:
        """Returns what lets the running trial branch."""
        assert self._episode is not None
        return Branches(self._playing, self._episode, self._open_another_env)

    def _open_another_env(self) -> gym.Env[str, str]:
        if self.env.spec is None:
            raise ConfigError("A branch needs a second env, and this one cannot be copied. Make it with gym.make.")
        env = stopping_loops(self.env.spec.make()) if self._stops_loops else self.env.spec.make()
        self._order.open(self._options, env)
        return env

    def _give_up(self) -> Trial:
        """Ends the trial of `play`'s agent, which has stopped, and returns it with its verdict."""
        episode, self._episode = self._episode, None
        if episode:
            self._unjudged = episode.stopped(end_trial(self.env), self._success)
        self._record_last_episode()
        return self.memory._log.entries[-1].with_closing_notes()

    def _drop_episode(self) -> None:
        self._episode = None
        discard_trial(self.env)

    def _judge(self, trial: Trial) -> Info:
        self._unjudged = trial
        try:
            judged = self._loop.judge(trial)
        except Exception as error:  # noqa: BLE001
            message = f"The evaluator raised {error!r}. The trial is kept, and the next reset() judges it again."
            warnings.warn(redact(message), ReflexionWarning, stacklevel=3)
            return {}
        self._record(judged)
        return {"passed": judged.passed, "task_over": self._loop.is_over(trial.task_id)}

    def _record_last_episode(self) -> None:
        """Judges the last trial, if `step` has not. A `TimeLimit` outside this wrapper may have ended it."""
        episode, self._episode = self._episode, None
        if episode and episode.own_steps:
            self._unjudged = episode.stopped(end_trial(self.env), self._success, "abandoned")
        if self._unjudged is not None:
            self._record(self._loop.judge(self._unjudged))

    def _record(self, trial: Trial) -> None:
        trial = self._loop.record(trial)
        self._unjudged = None
        if self._on_trial is not None:
            self._on_trial(trial)

    def _write_notes_ahead(self) -> None:
        if self._order.current and self._episode is None and self._unjudged is None:
            self._loop.write_notes(self._order.retry_due())


def _recorded(arguments: dict[str, Any]) -> RecordedArguments:
    """Returns the arguments with plain values where they mean the same, so that `spec.to_json()` works."""
    if isinstance(arguments["store"], os.PathLike):
        arguments["store"] = os.fspath(arguments["store"])
    reflector = arguments["reflector"]
    plain = type(reflector) is LLMReflector and has_default_prompt(reflector) and is_only_a_spec(reflector.model)
    if plain and arguments["model"] is None:
        arguments.update(reflector="llm", model=reflector.model.spec)
    return RecordedArguments(arguments)


class _ShowingGiven(Strategy):
    """Shows the reflections that the caller gave to `reset`."""

    name = "given-reflections"
    uses_model = False

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts

    def recall(self, opening: Trial, past: Past) -> str:
        return listed_notes(self._texts)


def _checked_reflections(reflections: object) -> GivenReflections | None:
    if reflections is None:
        return None
    if isinstance(reflections, str) or not isinstance(reflections, Sequence):
        raise ConfigError(f'The option "reflections" must be a list of str, not {reflections!r:.80}.')
    texts = tuple(map(str, reflections))
    return GivenReflections(texts, _ShowingGiven(texts))
