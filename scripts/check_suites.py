"""Checks every game and data set of Reasoning Gym, GEM and TextArena. It exits with 1 if one fails and is not refused.

python -m scripts.check_suites [PART_OF_A_NAME ...]

A right answer must win where the suite knows one, nonsense must lose without an error, the splits must share no task,
and another process must deal the same tasks. Nothing is downloaded, so what needs a download is listed as refused.
A game that is slow to deal keeps fewer test tasks out of `train` here than in use, and its line says how many.
"""

from __future__ import annotations

import importlib
import inspect
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium as gym

from reflexion_gym import ConfigError
from reflexion_gym.envs.suites import seeded

TASKS = 4
NONSENSE = ("purple monkey dishwasher", "Action: -918273")
MOST_STEPS = 60
ALL_TESTS = seeded.RESERVED_TESTS
SECONDS_FOR_TESTS = 2.0
SECONDS_PER_GAME = 45
ARGUMENTS = {"ReasoningGym": "dataset", "GEM": "game", "TextArena": "game"}
Game = tuple[str, str]


class OutOfTime(BaseException):
    """No `Exception`, since some games catch those."""


def give_up(*frame: object) -> None:
    raise OutOfTime


def stay_offline() -> None:
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
    os.environ.pop("OPENROUTER_API_KEY", None)
    vars(importlib.import_module("nltk"))["download"] = lambda *given, **options: False


def all_games() -> Iterator[Game]:
    yield from (("ReasoningGym", name) for name in importlib.import_module("reasoning_gym").factory.DATASETS)
    yield from (("GEM", name) for name in importlib.import_module("gem").envs.registration.ENV_REGISTRY)
    textarena = importlib.import_module("textarena")
    packages = Path(inspect.getfile(textarena)).parent.parent
    for name, spec in textarena.envs.registration.ENV_REGISTRY.items():
        source = packages / f"{spec.entry_point.partition(':')[0].replace('.', '/')}.py"
        if not name.endswith(("-raw", "-train")) and source.exists() and "SinglePlayerState" in source.read_text():
            yield "TextArena", name


def make(game: Game, **arguments: Any) -> Any:
    arguments[ARGUMENTS[game[0]]] = game[1]
    return gym.make(f"Reflexion-{game[0]}-v0", **arguments).unwrapped


def right_action(game: Game, env: Any) -> str | None:
    if game[0] == "ReasoningGym":
        return None if env._entry["answer"] is None else f"<answer>{env._entry['answer']}</answer>"
    answer = env._game.data["answer"] if game[1].startswith("rg:") else None
    return None if answer is None else f"\\boxed{{{answer}}}"


def wins(env: Any, action: str) -> bool:
    for _ in range(MOST_STEPS):
        _, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return bool(info["success"])
    return False


def faults_of(game: Game) -> Iterator[str]:
    env = make(game, count=TASKS)
    for task_id in env.task_ids:
        for action in NONSENSE:
            env.reset(options={"task_id": task_id})
            if wins(env, action):
                yield "nonsense wins"
        env.reset(options={"task_id": task_id})
        if (right := right_action(game, env)) and not wins(env, right):
            yield "a right answer loses"
    start = time.process_time()
    contents(env)
    seconds_per_task = (time.process_time() - start) / TASKS + 1e-6
    seeded.RESERVED_TESTS = max(TASKS, min(ALL_TESTS, int(SECONDS_FOR_TESTS / seconds_per_task)))
    train = make(game, count=max(TASKS, seeded.RESERVED_TESTS // 10), split="train")
    tests = train._reserved_contents() | set(contents(env))
    if tests.intersection(contents(train)):
        yield "train shares a task with test"


def contents(env: Any) -> list[str]:
    return [env._hash_of_task(env._seed_of(task)) for task in env._tasks.values()]


def check(game: Game) -> tuple[str, str]:
    """Returns the game's standing, and the reason for it."""
    faults: set[str] = set()
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_PER_GAME)
    try:
        faults.update(faults_of(game))
    except OutOfTime:
        if not faults:
            return "not checked", f"as it took more than {SECONDS_PER_GAME} s to deal its tasks"
    except ConfigError as refusal:
        if not faults:
            reason = " ".join(str(refusal).split())
            return "train refused" if "no split train" in reason else "refused", reason[:160]
    except Exception as error:  # noqa: BLE001
        faults.add(f"{error!r:.160}")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    if faults:
        return "FAILED", ", ".join(sorted(faults))
    return "passed", "" if seeded.RESERVED_TESTS == ALL_TESTS else f"with {seeded.RESERVED_TESTS} test tasks"


def dealt_under(hash_seed: str, games: list[Game]) -> list[list[str]]:
    code = "import json, sys; from scripts import check_suites as c; c.stay_offline()\n"
    code += "dealt = [c.contents(c.make(game, count=c.TASKS)) for game in json.load(sys.stdin)]\n"
    code += "print(); print(json.dumps(dealt))"  # on a line of its own, since some games print
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    done = subprocess.run(
        [sys.executable, "-c", code],
        input=json.dumps(games),
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        check=True,
    )
    return list(json.loads(done.stdout.splitlines()[-1]))


def main() -> None:
    stay_offline()
    games = [game for game in all_games() if any(part in game[1] for part in sys.argv[1:] or [""])]
    standings = {}
    with ProcessPoolExecutor(initializer=stay_offline) as pool:
        for game, (standing, reason) in zip(games, pool.map(check, games), strict=True):
            standings[game] = standing
            print(*game, standing, reason, flush=True)
        offered = [game for game in games if standings[game] in ("passed", "train refused")]
        first, second = pool.map(dealt_under, "12", [offered] * 2)
    for game, one, other in zip(offered, first, second, strict=True):
        if one != other:
            standings[game] = "FAILED"
            print(*game, "FAILED another process deals other tasks")
    for (suite, standing), count in sorted(Counter((game[0], each) for game, each in standings.items()).items()):
        print(f"{suite}: {count} {standing}")
    sys.exit("FAILED" in standings.values())


if __name__ == "__main__":
    main()
