"""Workers on a Ray cluster.

Each one is a plain `Worker` whose calls to the `SharedState` travel back to the driver. So the run folder has one
writer, the budget is exact, no shared file system is needed, and a worker that dies loses only its call in flight.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import operator
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

from reflexion_gym.core.errors import ConfigError, missing_extra
from reflexion_gym.core.secrets import redact
from reflexion_gym.evaluation.running.plan import Plan
from reflexion_gym.evaluation.running.schedule import Work
from reflexion_gym.evaluation.running.shared_state import SharedState
from reflexion_gym.evaluation.running.worker import Worker

_DEATHS_PER_JOB = 3


@contextlib.contextmanager
def ray_cluster() -> Iterator[int]:
    """Joins the cluster that Ray finds, or starts a local one for this run. Yields its number of CPUs."""
    try:
        import ray
    except ImportError as error:
        raise missing_extra("ray", 'executor="ray"') from error
    ours = not ray.is_initialized()
    if ours:
        try:
            ray.init(logging_level=logging.WARNING)
        except ConnectionError as error:
            raise ConfigError(f"Cannot join the Ray cluster: {error} Check RAY_ADDRESS, or unset it.") from None
    try:
        yield max(1, int(ray.cluster_resources().get("CPU", 1)))
    finally:
        if ours:
            ray.shutdown()


class RayRunner:
    """The driver's end of one remote worker."""

    def __init__(self, plan: Plan, shared: SharedState) -> None:
        self._plan, self._shared = plan, shared
        self._actor: Any = None

    def run(self, work: Work) -> None:
        import ray

        for _ in range(_DEATHS_PER_JOB):
            try:
                return self._run_remotely(work)
            except ray.exceptions.RayActorError as error:
                details = redact(str(error))
                self.close()
                self._shared.signal.raise_if_stopped()
        for arm, job in itertools.product(self._plan.arms, work.jobs):
            self._shared.journal.record_error(arm.name, job, f"Its Ray worker died {_DEATHS_PER_JOB} times.", details)
        return None

    def close(self) -> None:
        import ray

        actor, self._actor = self._actor, None
        if actor is not None and ray.is_initialized():
            ray.kill(actor)

    def _run_remotely(self, work: Work) -> None:
        import ray

        if self._actor is None:
            try:
                plan = ray.cloudpickle.dumps(self._plan)
            except Exception as error:  # noqa: BLE001
                raise ConfigError(
                    f"The env and roles cannot be sent to Ray ({error}). Use names or factories."
                ) from None
            # Workers mostly wait for a model, so they claim no CPU.
            self._actor = ray.remote(_RemoteWorker).options(num_cpus=0, scheduling_strategy="SPREAD").remote(plan)
        method, arguments = ray.get(self._actor.begin.remote(work))
        while method is not None:
            answer = _outcome(operator.attrgetter(method)(self._shared), *arguments)
            method, arguments = ray.get(self._actor.resume.remote(answer))
        _unwrap(arguments)


class _RemoteWorker:
    """Plays a job in a thread, and hands each of its calls to the shared state over to the driver."""

    def __init__(self, plan: bytes) -> None:
        self._plan = plan
        self._line = _LineToDriver()
        self._worker: Worker | None = None

    def begin(self, work: Work) -> Any:
        threading.Thread(target=lambda: self._line.calls.put((None, _outcome(self._play, work))), daemon=True).start()
        return self._line.calls.get()

    def resume(self, answer: tuple[Any, BaseException | None]) -> Any:
        self._line.answers.put(answer)
        return self._line.calls.get()

    def _play(self, work: Work) -> None:
        import ray

        if self._worker is None:
            try:
                plan = ray.cloudpickle.loads(self._plan)
            except ModuleNotFoundError as error:
                raise ConfigError(f"A Ray worker cannot import {error.name}. Install it on every node.") from None
            parts: list[Any] = [_RemotePart(name, self._line) for name in SharedState._fields]
            self._worker = Worker(plan, SharedState(*parts))
        self._worker.run(work)


class _LineToDriver:
    """Carries the calls of a remote worker, one at a time, and the driver's answers."""

    def __init__(self) -> None:
        self.calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._one_at_a_time = threading.Lock()

    def call(self, method: str, *arguments: Any) -> Any:
        with self._one_at_a_time:
            self.calls.put((method, arguments))
            return _unwrap(self.answers.get())


class _RemotePart:
    """Stands in for one part of the shared state in a remote worker. Each of its methods runs in the driver."""

    def __init__(self, name: str, line: _LineToDriver) -> None:
        self._name = name
        self._line = line

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._line.call, f"{self._name}.{method}")


def _outcome(function: Callable[..., Any], *arguments: Any) -> tuple[Any, BaseException | None]:
    try:
        return function(*arguments), None
    except BaseException as error:  # noqa: BLE001
        return None, error


def _unwrap(outcome: tuple[Any, BaseException | None]) -> Any:
    result, error = outcome
    if error is not None:
        raise error
    return result
