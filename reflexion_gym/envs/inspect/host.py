"""The process that runs one Inspect task.

It needs its own process, because an `eval` changes global state, and a process can run only one at a time.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

from reflexion_gym.envs.inspect.messages import Load, Loaded

_WINDING_DOWN_SECONDS = 30  # for its sandboxes, once the env has gone
_EXAMPLES = 'Name one as "inspect_evals/NAME", "file.py" or "file.py@NAME"'


async def _serve(connection: Connection, load: Load, folder: str) -> None:
    from reflexion_gym.envs.inspect.bridge import AGENT, Bridge
    from reflexion_gym.envs.inspect.translating import samples_by_id, summary_of

    def send(message: object) -> None:
        with contextlib.suppress(OSError):
            connection.send(message)

    os.environ["INSPECT_EVAL_MODEL"] = AGENT  # for a task that gets its model as it is built
    bridge = Bridge(send)
    threading.Thread(target=_listen, args=[connection, bridge, asyncio.get_running_loop()], daemon=True).start()
    try:
        task = await asyncio.to_thread(_task_of, load)  # A task may start an event loop of its own as it loads.
        samples = samples_by_id(task.dataset)
    except Exception as error:  # noqa: BLE001
        send(Loaded({}, f"The Inspect task cannot be loaded. {type(error).__name__}: {error}"))
        return
    send(Loaded({name: summary_of(sample) for name, sample in samples.items()}))
    print(await bridge.evaluate(task, samples, folder), flush=True)


def _task_of(load: Load) -> Any:
    from inspect_ai import Task
    from inspect_ai._eval.loader import load_tasks

    if isinstance(load.task, str):
        tasks = load_tasks([load.task], dict(load.arguments))
    else:
        given = pickle.loads(load.task)
        tasks = [given(**load.arguments) if callable(given) else given]
    if len(tasks) != 1 or not isinstance(tasks[0], Task):
        raise LookupError(f"{sum(isinstance(each, Task) for each in tasks)} tasks were found. {_EXAMPLES}.")
    if tasks[0].sample_source is not None:
        raise ValueError("It makes up its samples as it runs, so they cannot be tried again. Give it a data set.")
    return tasks[0]


def _listen(connection: Connection, bridge: Any, loop: asyncio.AbstractEventLoop) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            asyncio.run_coroutine_threadsafe(bridge.receive(connection.recv()), loop)
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(bridge.close)
    time.sleep(_WINDING_DOWN_SECONDS)
    _end_with_all_children()


def _end_with_all_children() -> None:
    os.killpg(0, signal.SIGKILL)


def _main(descriptor: str) -> None:
    connection = Connection(int(descriptor))
    load: Load = connection.recv()
    sys.path[:] = load.python_path
    with tempfile.TemporaryDirectory(prefix="reflexion-gym-inspect-") as folder:
        # Nobody would see its display or read its traces.
        os.environ |= {"INSPECT_DISPLAY": "none", "INSPECT_TRACE_FILE": os.path.join(folder, "trace.log")}
        asyncio.run(_serve(connection, load, folder))
    _end_with_all_children()


if __name__ == "__main__":
    _main(sys.argv[1])
