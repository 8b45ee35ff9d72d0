"""Ending a `TaskEnv`'s trial from outside: at a wrapper's limit, when the agent stops, or after an error."""

from __future__ import annotations

import gymnasium as gym

from reflexion_gym.core.usage import Reply
from reflexion_gym.envs.task_env import StepResult, TaskEnv, joined


def take_step(env: gym.Env[str, str], action: str) -> StepResult:
    """Calls `env.step`. If a wrapper ended the trial on that step, the env's `on_trial_end` still grades it."""
    observation, reward, terminated, truncated, info = env.step(action)
    if isinstance(action, Reply) and action.cut_off and not action.strip():
        discard_trial(env)
    elif (terminated or truncated) and (last := end_trial(env)) is not None:
        said, last_reward, is_done, _, graded = last
        if is_done:
            kept = {key: info[key] for key in ("command", "understood") if key in info}
            return joined(observation, said), last_reward, True, False, info | graded | kept
        observation = joined(observation, said)
    return observation, reward, terminated, truncated, info  # type: ignore[return-value]


def end_trial(env: gym.Env[str, str]) -> StepResult | None:
    """Ends the running trial. If `on_trial_end` grades it, returns that outcome as the result of a step."""
    base = env.unwrapped
    if not isinstance(base, TaskEnv) or not base._running:
        return None
    last = base._end_trial()
    return None if last is None else base._result(last, "", True)


def discard_trial(env: gym.Env[str, str]) -> None:
    """Lets the env clean up after a trial that will not be graded."""
    if isinstance(env.unwrapped, TaskEnv):
        env.unwrapped._discard_trial()
