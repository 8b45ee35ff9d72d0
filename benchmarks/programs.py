"""What the proxy adds to a call, and how long a workspace's reset takes beside `cp -r`.

python -m benchmarks.programs
"""

from __future__ import annotations

import contextlib
import multiprocessing
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import openai

from benchmarks.chat_server import serving
from benchmarks.three_apis import speak_all_three
from reflexion_gym import FunctionEnv, Model, evaluate
from reflexion_gym.models.proxy.calls import ProgramCalls
from reflexion_gym.models.proxy.server import Proxy

CALLS = 300
RESETS = 7
_processes = multiprocessing.get_context("spawn")


def serve(pipe: Any) -> None:
    with serving(lambda request: "") as server:
        speak_all_three(server, lambda request: "A short answer, of a few pieces.")
        pipe.send(server.url)
        pipe.recv()


@contextlib.contextmanager
def server_of_its_own() -> Iterator[str]:
    ours, theirs = _processes.Pipe()
    _processes.Process(target=serve, args=[theirs], daemon=True).start()
    yield ours.recv()
    ours.send(None)


def seconds_of_call(client: openai.OpenAI, number: int, stream: bool) -> float:
    """Returns the time until the answer, or until the first piece of its stream."""
    messages: Any = [{"role": "user", "content": f"Question {number}. " + "Some words of a prompt. " * 160}]
    start = time.perf_counter()
    if not stream:
        client.chat.completions.create(model="m", messages=messages)
        return time.perf_counter() - start
    chunks = client.chat.completions.create(model="m", messages=messages, stream=True)
    next(chunks)
    seconds = time.perf_counter() - start
    list(chunks)
    return seconds


def compare_calls(server: str, proxy: str, token: str) -> None:
    clients = [openai.OpenAI(base_url=url, api_key=token) for url in (server, proxy)]
    for name, stream in (("a call", False), ("the first streamed byte", True)):
        pairs = [[seconds_of_call(client, number, stream) for client in clients] for number in range(CALLS)]
        direct, proxied = (1000 * statistics.median(column) for column in zip(*pairs, strict=True))
        print(f"{name}: {direct:.2f} ms direct, {proxied:.2f} ms through the proxy, {proxied / direct:.2f} times")


class Measuring:
    """Holds a proxy open within a real run, so that each call is cached, counted and recorded."""

    def __init__(self, server: str) -> None:
        self.server, self.model = server, Model("openai:m", base_url=server)

    def play(self, attempt: Any) -> None:
        with contextlib.closing(Proxy(ProgramCalls(self.model, None, None))) as proxy:
            program = _processes.Process(target=compare_calls, args=[self.server, f"{proxy.origin}/v1", proxy.token])
            program.start()
            program.join()


def measure_proxy(folder: Path) -> None:
    with server_of_its_own() as server:
        run = evaluate(
            lambda: FunctionEnv(data=[{"question": "?", "answer": "!"}], check="exact"),
            agent=Measuring(server),
            arms=["retry"],
            max_trials=1,
            out=folder / "run",
            progress=False,
        )
    assert len(run.trials[0].calls or ()) == 2 * CALLS


def seconds_of(work: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def measure_reset(folder: Path, files: int) -> None:
    source, copy = folder / f"source-{files}", folder / "copy"
    for number in range(files):
        path = source / f"package{number // 400}" / f"part{number // 20}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("value = 1\n" * (number % 800))
    env = gym.make("Reflexion-Workspace-v0", data=[{"instruction": "?", "source": source, "check": "false"}])
    pairs = []
    for _ in range(RESETS):
        pairs.append((seconds_of(subprocess.check_call, ["cp", "-r", source, copy]), seconds_of(env.reset)))
        subprocess.check_call(["rm", "-r", copy])  # Neither is timed for removing its copy.
        env.close()
    theirs, ours = (1000 * statistics.median(column) for column in zip(*pairs, strict=True))
    print(f"{files:,} files: {theirs:.0f} ms for cp -r, {ours:.0f} ms for a reset, {ours / theirs:.2f} times")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        measure_proxy(Path(folder))
        for files in (1000, 10_000):
            measure_reset(Path(folder), files)


if __name__ == "__main__":
    main()
