"""`TaskOrder`: which task a `ReflexionWrapper` opens next, and with which seed."""

from __future__ import annotations

from typing import Any

import gymnasium as gym

from reflexion_gym.core.errors import ConfigError, TaskOverError
from reflexion_gym.core.roles import Info
from reflexion_gym.core.trial_json import JsonObject
from reflexion_gym.envs.task_sources import task_source
from reflexion_gym.loop.trial_loop import TrialLoop


class TaskOrder:
    """A retry that is due comes first. A seed waits for the next new task, and decides which that is."""

    def __init__(self, env: gym.Env[str, str], loop: TrialLoop) -> None:
        self.tasks = task_source(env)
        self._loop = loop
        self.start_after_history()

    def start_after_history(self) -> None:
        """Takes up the order where the loop's trials left it."""
        latest = next(filter(self.tasks.has, self._loop.history.latest_tasks()), None)
        self.current: str | None = latest
        self._waiting_seed: int | None = None
        self._seeds: dict[str, int] = {}  # with which a task was begun, so that its retries open the same way

    def require_pending(self, task_id: str) -> None:
        if self._loop.is_over(task_id):
            raise TaskOverError(f'The task {task_id!r} is over. Pick one of pending_task_ids, or add "fresh": True.')

    def advance(self, seed: int | None, named: str | None, *, fresh: bool) -> str:
        """Makes the next task the current one, and returns it."""
        history = self._loop.history
        if named is not None and not fresh:
            self.require_pending(named)
        if seed is not None:
            self._waiting_seed = seed
        if named is None and fresh:
            named = self.current if seed is None else self.tasks.of_seed(seed)
        task_id = named or self.retry_due() or self._new_task()
        if fresh:
            history.begin_anew(task_id)
        if not history.chain(task_id):
            if self._waiting_seed is not None:
                self._seeds[task_id], self._waiting_seed = self._waiting_seed, None
            elif fresh:
                self._seeds.pop(task_id, None)
        self.current = task_id
        return task_id

    def open(self, options: dict[str, Any], other_env: gym.Env[str, str] | None = None) -> tuple[str, Info]:
        """Resets the env, or another of its kind, to the start of the current task."""
        assert self.current is not None
        tasks = self.tasks
        if other_env is not None:
            tasks = task_source(other_env)
            tasks.load(self.tasks.state())
        return tasks.open(self.current, self._seeds.get(self.current), options)

    def retry_due(self) -> str | None:
        """Returns a task of this env that has failed and has trials left. The current task comes first."""
        history = self._loop.history
        if self.current is not None and history.chain(self.current) and not self._loop.is_over(self.current):
            return self.current
        if self.current is not None and not history.chain(self.current) and self._waiting_seed is None:
            return None  # It was opened and not played, so it is opened again.
        return history.first_open(lambda task_id: self._loop.is_over(task_id) or not self.tasks.has(task_id))

    def state(self) -> JsonObject:
        return {
            "task_id": self.current,
            "waiting_seed": self._waiting_seed,
            "seeds": dict(self._seeds),
            "source": self.tasks.state(),
        }

    def load(self, state: JsonObject) -> None:
        if state["task_id"] is not None and not self.tasks.has(state["task_id"]):
            raise ConfigError(f"The state is at the task {state['task_id']!r}, which this env lacks. Use its own env.")
        self.tasks.load(state["source"])
        self.current, self._waiting_seed, self._seeds = state["task_id"], state["waiting_seed"], dict(state["seeds"])

    def _new_task(self) -> str:
        if self.current is not None and self._waiting_seed is None and not self._loop.is_over(self.current):
            return self.current
        task_id = self.tasks.pick(self._waiting_seed, self.current, self._loop.is_over)
        if task_id is None:
            self._loop.history.begin_all_anew()
            self._seeds.clear()
            task_id = self.tasks.pick(self._waiting_seed, self.current, self._loop.is_over)
        assert task_id is not None
        return task_id
