"""Our envs as a taskset and an env of verifiers, whose commands know it as `reflexion-gym-verifiers`."""

from __future__ import annotations

import asyncio
import os
import sysconfig
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from reflexion_gym.core.errors import ModelError, missing_extra
from reflexion_gym.core.roles import Info
from reflexion_gym.envs.task_sources import first_task_ids
from reflexion_gym.evaluation.running.plan import plan_env
from reflexion_gym.wrappers.self_reflection import SelfReflectionWrapper

os.environ.setdefault("PRIME_RUNS_MODE", "disabled")  # Otherwise it uploads the results.
os.environ.setdefault("OPENAI_AGENTS_DISABLE_TRACING", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Where it finds no uv, it downloads one. The extra installs uv, perhaps in an environment that is not activated.
os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
try:
    import verifiers.v1 as vf
    from verifiers.v1.harnesses.null.harness import NullHarnessConfig
    from verifiers.v1.runtimes.subprocess import SubprocessConfig
except ImportError as error:
    raise missing_extra("verifiers", "The verifiers integration") from error

__all__ = ["ReflexionEnv", "ReflexionTaskset"]


class TasksetConfig(vf.TasksetConfig):  # type: ignore[misc]
    source: str = "alfworld"
    """An env's id, its short name, or module:attribute."""
    args: dict[str, Any] = Field(default_factory=dict)
    """The env's arguments."""
    limit: int | None = None
    """The number of tasks. An env without task ids needs it."""
    max_trials: int | None = None
    """The most trials in one episode. With 1 there is no reflection."""


class TaskData(vf.TaskData):  # type: ignore[misc]
    """What is needed to open one task. It holds no answer, because verifiers shows and stores it."""

    env_name: str
    env_args: dict[str, Any]
    max_trials: int | None


class Task(vf.Task[TaskData]):  # type: ignore[misc]
    pass


class ReflexionTaskset(vf.Taskset[Task, TasksetConfig]):  # type: ignore[misc]
    """The tasks of one of our envs. Its settings are the `--env.taskset.*` flags, which `TasksetConfig` lists."""

    def load(self) -> Iterator[Task]:
        config = self.config
        with plan_env(config.source, config.args, measuring=True).make() as env:
            task_ids = first_task_ids(env, config.limit)
        shared = {"env_name": config.source, "env_args": config.args, "max_trials": config.max_trials}
        return (Task(TaskData(name=task_id, prompt=None, **shared), config.task) for task_id in task_ids)


class PlayerConfig(vf.AgentConfig):  # type: ignore[misc]
    """A plain chat on this machine. By default verifiers would rent a sandbox in its maker's cloud."""

    def __init__(self, **given: Any) -> None:
        super().__init__(**{"harness": NullHarnessConfig(id="null"), "runtime": SubprocessConfig(), **given})


class EnvConfig(vf.EnvConfig):  # type: ignore[misc]
    player: PlayerConfig = PlayerConfig()
    train_every_chat: bool = False
    """Whether every trace is trainable, and not only an episode's last. A long episode then weighs more in a score."""


class ReflexionEnv(vf.Env[EnvConfig]):  # type: ignore[misc]
    """Each trial and each reflection is a trace of its own, and each trace gets the episode's reward."""

    async def run(self, task: Task, agents: Any) -> None:
        """Plays all trials of one task, and records the reward on each trace.

        Args:
            task: One of the tasks of `ReflexionTaskset`.
            agents: The agents that verifiers provides. Only `player` is used.
        """
        data, traces = task.data, []
        inner = await asyncio.to_thread(plan_env(data.env_name, data.env_args, measuring=True).make)
        with SelfReflectionWrapper(inner, max_trials=data.max_trials) as env:
            _, info = await asyncio.to_thread(env.reset, options={"task_id": data.name})
            reward = None
            while reward is None:
                async with agents.player.interaction(task) as chat:
                    chat.trace.info.update(phase=info["phase"], trial=info["trial"])
                    reward, info = await _play_chat(env, chat, info)
                traces.append(chat.trace)
                if not chat.trace.ok:
                    raise ModelError("The model gave no reply, so this episode has no reward. Its trace has the cause.")
        for trace in traces:
            trace.agent.trainable &= self.config.train_every_chat or trace is traces[-1]
            trace.record_reward("reflexion", reward)
            trace.record_metric("success", float(info["success"]))
            trace.record_metric("trials", float(info["trial"]))


async def _play_chat(env: SelfReflectionWrapper, chat: Any, info: Info) -> tuple[float | None, Info]:
    """Plays one trial or one reflection. Returns the episode's reward, or `None` if it goes on, and the latest info."""
    place, unsent = (info["trial"], info["phase"]), info["messages"]
    while (info["trial"], info["phase"]) == place:
        segment = await chat.turn(unsent)
        if segment.terminated:  # by one of the user's limits, or by an error that the caller finds in the trace
            return 0.0, info
        _, reward, terminated, _, info = await asyncio.to_thread(env.step, segment.last_reply)
        if terminated:
            return reward, info
        unsent = info["messages"][-1:]
    return None, info
