"""Serves an env to OpenEnv's clients. `reflexion-gym serve` is the command, and docs/rl.md the manual."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.error import ResetNeeded

from reflexion_gym.core.errors import ConfigError, missing_extra, require_count, unknown_name
from reflexion_gym.core.roles import Info
from reflexion_gym.core.secrets import redact
from reflexion_gym.envs.memory_wrapper import open_task
from reflexion_gym.envs.task_env import use_for_training
from reflexion_gym.envs.task_sources import task_source

os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")
os.environ.setdefault("FASTMCP_CHECK_FOR_UPDATES", "off")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
try:
    import uvicorn
    from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
except ImportError as error:
    raise missing_extra("openenv", "Serving an env") from error

__all__ = ["serve"]

EnvFactory = Callable[[], gym.Env[str, str]]
# Only these keys of `info` are sent to clients, because a user's env may keep its answer under another key.
_SENT = (
    *("task_id", "step", "instructions", "command", "understood", "success", "admissible_commands"),
    *("phase", "messages", "trial", "trial_reward", "passed"),
)
# OpenEnv's other routes are removed. They make envs that the limit on sessions does not count, or sessions that stay
# open after their client is gone.
_ROUTES = ("/ws", "/health", "/schema", "/metadata")
_BYTES_PER_CHARACTER = 12  # at most, in JSON
_log = logging.getLogger(__name__)


class TextAction(Action):  # type: ignore[misc]
    message: str


class TextObservation(Observation):  # type: ignore[misc]
    text: str
    info: dict[str, Any]


class Session(Environment):  # type: ignore[misc]
    """One client's env. It is made at the first `reset`, and closed when the client leaves."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, make_env: EnvFactory, max_action_length: int) -> None:
        super().__init__()
        self._make_env, self._max_action_length = make_env, max_action_length
        self._env: gym.Env[str, str] | None = None
        self._episode_id, self._steps, self._is_running = "", 0, False

    def reset(self, seed: Any = None, episode_id: Any = None, task_id: Any = None, **others: Any) -> TextObservation:
        for name in others:
            raise unknown_name("argument of reset", name, ["seed", "task_id", "episode_id"])
        seed = None if seed is None else require_count("seed", seed, 0)
        with self._keeping_errors_here():
            self._env = env = self._env or self._make_env()
        use_for_training(env)
        if task_id is not None:
            task_source(env).check(task_id)
        with self._keeping_errors_here():
            text, info = env.reset(seed=seed) if task_id is None else open_task(env, task_id, seed)
        self._episode_id, self._steps, self._is_running = str(episode_id or info.get("task_id", "")), 0, True
        return TextObservation(text=text, info=_public(info))

    def step(self, action: TextAction, timeout_s: float | None = None) -> TextObservation:
        if self._env is None or not self._is_running:
            raise ResetNeeded("No episode is running. Call reset() first.")
        if len(action.message) > self._max_action_length:
            raise ConfigError(f"The action is longer than {self._max_action_length:,} characters. Send a shorter one.")
        with self._keeping_errors_here():
            text, reward, terminated, truncated, info = self._env.step(action.message)
        self._steps, self._is_running = self._steps + 1, not (terminated or truncated)
        return TextObservation(text=text, info=_public(info), reward=float(reward), done=not self._is_running)

    @property
    def state(self) -> State:
        return State(episode_id=self._episode_id, step_count=self._steps)

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            env.close()

    @contextlib.contextmanager
    def _keeping_errors_here(self) -> Iterator[None]:
        """An error's text may hold a path or an answer, so the client learns only its kind."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self._is_running = False
            _log.error("The env raised %s", redact(repr(error)))
            raise RuntimeError(f"The env raised {type(error).__name__}. The server's log has the cause.") from None


def _public(info: Info) -> Info:
    return {name: info[name] for name in _SENT if name in info}


def serve(
    make_env: EnvFactory,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    max_sessions: int = 64,
    max_action_length: int = 100_000,
    trust_clients: bool = False,
    on_start: Callable[[str], object] | None = None,
) -> None:
    """Serves an env to OpenEnv's clients until the process is interrupted.

    Args:
        make_env: A function that returns a new env. Each client's session gets its own.
        host: The address to listen on. The server has no password, so the default is this machine only.
        port: The port to listen on. With 0, the system picks one.
        max_sessions: The most sessions at one time.
        max_action_length: The most characters that one action may have.
        trust_clients: Whether to serve an env that may run an action as code outside the sandbox, as the scorers of
            Reasoning Gym, GEM and TextArena may. Such an env is refused by default.
        on_start: A function that is called with the server's URL once the port is open.
    """
    require_count("max_sessions", max_sessions)
    require_count("max_action_length", max_action_length)
    with make_env() as env:
        if getattr(env.unwrapped, "trusts_actions", False) and not trust_clients:
            raise ConfigError(
                "Some of this suite's scorers run an answer as Python, so a client could read this machine's files. "
                "If you trust every client, pass trust_clients=True (--trust-clients)."
            )
        task_ids = getattr(env.unwrapped, "task_ids", ())
    session = functools.partial(Session, make_env, max_action_length)
    app = create_fastapi_app(session, TextAction, TextObservation, max_concurrent_envs=max_sessions)
    run_app(_trimmed(app, task_ids), host, port, _BYTES_PER_CHARACTER * max_action_length + 4096, on_start)


def _trimmed(app: Any, task_ids: Sequence[str]) -> Any:
    app.router.routes[:] = [route for route in app.router.routes if route.path in _ROUTES]
    app.get("/task_ids")(lambda: list(task_ids))
    return app


def run_app(app: Any, host: str, port: int, largest_message: int, on_start: Callable[[str], object] | None) -> None:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if on_start:
            on_start(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        settings = {"log_level": "warning", "ws_max_size": largest_message, "ws_per_message_deflate": False}
        uvicorn.Server(uvicorn.Config(app, **settings)).run([listener])
