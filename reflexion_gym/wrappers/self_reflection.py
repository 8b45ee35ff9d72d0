"""`SelfReflectionWrapper`: all trials of a task in one episode, with the reflection as an action."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from gymnasium.error import ResetNeeded

from reflexion_gym.agents.policy_chat import PolicyChat
from reflexion_gym.core.errors import require_action, require_count, require_signature
from reflexion_gym.core.roles import Evaluator, Info, Message
from reflexion_gym.core.rules import Rules
from reflexion_gym.core.spaces import TextSpace
from reflexion_gym.core.trial import Trial
from reflexion_gym.envs.endings import take_step
from reflexion_gym.envs.memory_wrapper import MemoryWrapper, RecordedArguments, require_no_memory_wrapper
from reflexion_gym.envs.task_env import use_for_training
from reflexion_gym.envs.task_sources import context_of, task_source
from reflexion_gym.loop.building import build_loop
from reflexion_gym.loop.episode import Episode, SuccessTest
from reflexion_gym.loop.role import build_role
from reflexion_gym.models.model import ModelLike
from reflexion_gym.registry.envs import recipe_for
from reflexion_gym.registry.roles import find_factory, role_names
from reflexion_gym.replies.labels import spoken
from reflexion_gym.strategies.reflector import check_prompt, request_for_note
from reflexion_gym.strategies.resolving import strategies_of
from reflexion_gym.strategies.skills.skill import SkillLike, as_skill

_NEED_A_MODEL = ("self-tests", "judge")


class SelfReflectionWrapper(MemoryWrapper, gym.utils.RecordConstructorArgs):
    """Lets a policy write its own reflections, so that a trainer can train them.

    One episode holds every trial of one task. `info["phase"]` says what the next action is. In `act` it is a reply
    to the env. In `reflect` the observation asks for a note on the failed trial, and the action is that note.
    `info["messages"]` is the chat to sample the action from. Each trial and each reflection starts a new chat.

    The reward is that of the trial that counts, and is paid once, at the end. `info["trial"]` is the trial's number,
    and `info["trial_reward"]` is its own reward, on the step that ends it. An error of the env or the evaluator is
    raised, and ends the episode without a reward.

    Args:
        env: An env whose observations and actions are text.
        max_trials: The most trials in an episode. By default the recipe's.
        window: How many of the latest reflections the policy sees. By default the recipe's.
        evaluator: Judges a trial. It is a function that returns a `Verdict` or a bool, or a registered name.
        model: The model of an evaluator that needs one. Without it, programs are judged by their hidden tests.
        success: For an env that reports neither `success` nor `won`, a function of the last
            `(observation, reward, info)` that says whether the agent won.
        prompt: A template for the request for a note, as in `LLMReflector`.
        skill: A `Skill`, or its path, that every trial is shown.

    Examples:
        >>> env = SelfReflectionWrapper(gym.make("Reflexion-AlfWorld-v0", split="sample", max_steps=1))
        >>> env.reset()[1]["phase"]
        'act'
        >>> env.step("look")[4]["phase"]
        'reflect'
        >>> env.step("Looking is not enough.")[0].splitlines()[1]
        '- Looking is not enough.'
    """

    def __init__(
        self,
        env: gym.Env[str, str],
        *,
        max_trials: int | None = None,
        window: int | None = None,
        evaluator: Evaluator | str | None = None,
        model: ModelLike | None = None,
        success: SuccessTest | None = None,
        prompt: str | None = None,
        skill: SkillLike | None = None,
    ) -> None:
        self._saved_kwargs = RecordedArguments({k: v for k, v in locals().items() if k not in ("self", "env")})
        require_no_memory_wrapper(env, "SelfReflectionWrapper")
        MemoryWrapper.__init__(self, env)
        use_for_training(env)
        self.action_space = TextSpace()
        if success is not None:
            require_signature("success", success, "observation", "reward", "info")
        if prompt is not None:
            check_prompt(prompt)
        self._success, self._prompt = success, prompt

        recipe = recipe_for(env)
        if evaluator is None:
            evaluator = "ground-truth" if model is None and recipe.evaluator in _NEED_A_MODEL else recipe.evaluator
        judge = build_role("evaluator", evaluator, model)
        trials = require_count("max_trials", recipe.max_trials if max_trials is None else max_trials)
        self._rules = Rules(trials, oracle=judge.sees_truth or recipe.end_reveals_success)
        self._reflection = ""
        reflecting = recipe.strategy if recipe.strategy == "last-attempt+reflexion" else "reflexion"
        self._loop = build_loop(
            strategies_of(reflecting if skill is None else [as_skill(skill), reflecting]),
            self._rules,
            evaluator=judge,
            reflector=self._policys_reflection,
            window=recipe.window if window is None else window,
        )
        self._agent = find_factory("agent", recipe.agent) if recipe.agent in role_names("agent") else None
        self._tasks = task_source(env)
        self._task_id = self._phase = ""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        """Begins the first trial of a task.

        Args:
            seed: Seeds the choice of the task and the env.
            options: `task_id` names the task. Other keys go to the env.
        """
        options = dict(options or {})
        task_id = options.pop("task_id", None)
        options.pop("fresh", None)  # Every episode is.
        seed = None if seed is None else require_count("seed", seed, 0)
        if task_id is not None:
            self._tasks.check(task_id)
        self._phase = ""
        self._loop.history.clear()
        task_id = task_id or self._tasks.pick(seed, self._task_id or None, self._loop.is_over)
        self._task_id, self._seed, self._options = str(task_id), seed, options
        return self._begin_trial()

    def step(self, action: str) -> tuple[str, float, bool, bool, Info]:
        """Takes one step of a trial, or takes the reflection.

        Args:
            action: The policy's reply, for the phase that the last `info` named.
        """
        require_action(action)
        phase, self._phase = self._phase, ""  # so that an error ends the episode
        if not phase:
            raise ResetNeeded("No episode is running. Call reset() first.")
        if phase == "act":
            return self._act(action)
        self._reflection = spoken(action)
        observation, info = self._begin_trial()
        return observation, 0.0, False, False, info

    def _policys_reflection(self, trial: Trial) -> str:
        return self._reflection

    def _begin_trial(self) -> tuple[str, Info]:
        observation, info = self._tasks.open(self._task_id, self._seed, self._options)
        self._episode: Episode = self._loop.begin(self._task_id, observation, info, context_of(self.env))
        self._check_opening(observation, self._loop.memory.trials(self._task_id))
        self._chat = PolicyChat(self._agent, self._episode.prompt, self._episode.info(info))
        return self._episode.prompt, self._enter_phase("act", self._chat.messages, info)

    def _act(self, reply: str) -> tuple[str, float, bool, bool, Info]:
        episode, action = self._episode, self._chat.action_in(reply)
        observation, reward, terminated, truncated, info = take_step(self.env, action)
        episode.record(action, observation, float(reward), info)
        self._chat.observe(observation, episode.info(info))
        if not (terminated or truncated or episode.is_cut_off):
            return observation, 0.0, False, False, self._enter_phase("act", self._chat.messages, info)

        trial = self._loop.record(self._loop.judge(episode.finished(terminated, info, self._success)))
        verdict = {"passed": trial.passed, "trial_reward": float(trial.score or 0)}
        if not self._loop.is_over(self._task_id):
            request = request_for_note(self._loop.with_its_skill(self._loop.as_roles_see_it(trial)), self._prompt)
            return request, 0.0, False, False, self._enter_phase("reflect", [_from_user(request)], info) | verdict
        counted = self._rules.deciding(self._loop.memory.trials(self._task_id))
        last = self._enter_phase("act", self._chat.messages, info)
        last |= {"success": bool(counted.success), "task_over": True}
        self._phase = ""
        return observation, float(counted.score or 0), True, False, last | verdict

    def _enter_phase(self, phase: str, messages: list[Message], from_env: Info) -> Info:
        """Says what the next action is, and returns the info that asks for it."""
        self._phase = phase
        ours = {"phase": phase, "messages": [dict(each) for each in messages], "trial_reward": 0.0, "success": False}
        return self._episode.info(from_env) | ours

    def _write_notes_ahead(self) -> None:
        """Does nothing, since the policy writes the notes."""


def _from_user(text: str) -> Message:
    return {"role": "user", "content": text}
