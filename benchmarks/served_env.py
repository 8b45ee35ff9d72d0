"""Steps a second for served ALFWorld beside an env that only echoes, and the server's memory for each session.

    python -m benchmarks.served_env FOLDER_OF_GAMES

It needs the extra `openenv`. Without a folder it plays the sample games.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import openenv
from openenv import GenericEnvClient

from reflexion_gym.integrations.openenv import run_app, serve

STEPS, ROUNDS, SESSIONS = 1500, 5, (32, 320)
COMMANDS = ("look", "inventory", "go to cabinet 1", "open cabinet 1", "go to drawer 1")


def _serve(kind: str, data: Path | None, addresses: Any) -> None:
    if kind == "alfworld":
        source: dict[str, Any] = {"data": data} if data else {"split": "sample"}
        serve(lambda: gym.make("Reflexion-AlfWorld-v0", **source), port=0, max_sessions=400, on_start=addresses.put)
        return
    # OpenEnv's own echo env is the template that `openenv init` fills in.
    folder, names = Path(openenv.__path__[0], "cli/templates/openenv_env"), dict[str, Any](__name__=__name__)
    exec((folder / "models.py").read_text().replace("__ENV_CLASS_NAME__", "Echo"), names)
    code = next(folder.glob("server/*_environment.py")).read_text().replace("__ENV_CLASS_NAME__", "Echo")
    exec(code[: code.index("try:")] + code[code.index("class Echo") :], names)
    from openenv.core.env_server import create_fastapi_app

    parts = (names[f"Echo{part}"] for part in ("Environment", "Action", "Observation"))
    run_app(create_fastapi_app(*parts, max_concurrent_envs=400), "127.0.0.1", 0, 1 << 20, addresses.put)


@contextlib.contextmanager
def server(kind: str, data: Path | None) -> Iterator[tuple[str, int]]:
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=_serve, args=(kind, data, addresses := context.Queue()))
    process.start()
    try:
        yield addresses.get(timeout=120), process.pid or 0
    finally:
        process.kill()


async def steps_a_second(url: str) -> float:
    """With a reset every 40 steps, whose time counts."""
    async with GenericEnvClient(base_url=url) as env:
        await env.reset()
        start = time.perf_counter()
        for step in range(1, STEPS + 1):
            result = await env.step({"message": COMMANDS[step % len(COMMANDS)]})
            if result.done or step % 40 == 0:
                await env.reset()
        return STEPS / (time.perf_counter() - start)


async def kilobytes_per_session(url: str, pid: int) -> dict[int, float]:
    def resident() -> int:
        return int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0])

    figures, before = {}, resident()
    async with contextlib.AsyncExitStack() as sessions:
        for count in range(1, max(SESSIONS) + 1):
            env = await sessions.enter_async_context(GenericEnvClient(base_url=url))
            await env.reset(seed=count)
            await env.step({"message": "look"})
            if count in SESSIONS:
                figures[count] = (resident() - before) / count
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    data = parser.parse_args().data
    with server("alfworld", data) as ours, server("echo", None) as echo:
        rounds = [[asyncio.run(steps_a_second(url)) for url, _ in (ours, echo)] for _ in range(ROUNDS)]
        speeds = [statistics.median(each) for each in zip(*rounds, strict=True)]
        print(f"steps a second: ALFWorld {speeds[0]:.0f}, echo {speeds[1]:.0f}, ratio {speeds[0] / speeds[1]:.2f}")
        for name, running in (("ALFWorld", ours), ("echo", echo)):
            for count, kilobytes in asyncio.run(kilobytes_per_session(*running)).items():
                print(f"{name}, {count} sessions: {kilobytes:.0f} kB each")


if __name__ == "__main__":
    main()
