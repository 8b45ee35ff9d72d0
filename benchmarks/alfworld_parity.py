"""Plays the same commands in the native and the stock engine and compares every byte. Needs the extra `alfworld`.

    python -m benchmarks.alfworld_parity GAMES... [--generated 100] [--jobs 2] [--cache FOLDER]

GAMES are folders or archives of game files. In each game the walk follows the expert to one step short of the
win, wanders with invalid commands mixed in, and lets the expert finish from wherever that leads.
"""

from __future__ import annotations

import argparse
import functools
import hashlib
import json
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from reflexion_gym import ReflexionError
from reflexion_gym.envs.alfworld.env import AlfWorldEnv
from reflexion_gym.envs.alfworld.official import list_games, open_data


def open_env(path: str, engine: str) -> AlfWorldEnv:
    return AlfWorldEnv(data=path, engine=engine, strict=True, max_steps=10_000)


def invalid_command(rng: random.Random, admissible: list[str], earlier: list[str]) -> str:
    """Mostly near misses. Some turn out to be valid, which is as good a test."""
    command = rng.choice(admissible)
    words = rng.choice(earlier or admissible).split()
    thing, place = " ".join(words[1:3]), " ".join(words[-2:])
    misses = [" ".join(words), command.upper(), command + ".", command[:-2], "", "help", f"examine {thing}"]
    misses += [f"put {thing} in/on {place}", f"move {thing} to {place}", f"heat {thing} with {place}"]
    return rng.choice(misses)


def plan_walk(path: str, seed: str, wander: int) -> list[str]:
    rng = random.Random(seed)
    env = open_env(path, "native")
    _, info = env.reset()
    commands: list[str] = []

    def play(command: str) -> None:
        info.update(env.step(command)[4])
        commands.append(command)

    for command in ["look", *env.solution()[:-1]]:
        play(command)
    for _ in range(wander):
        admissible = info["admissible_commands"]
        # Rare verbs are preferred, or nearly every command would be a "go to".
        verbs = sorted({command.split()[0] for command in admissible})
        weights = [{"help": 0.1, "inventory": 0.3, "go": 2, "take": 2, "slice": 4}.get(verb, 1) for verb in verbs]
        verb = rng.choices(verbs, weights)[0]
        valid = rng.choice([command for command in admissible if command.startswith(verb)])
        play(invalid_command(rng, admissible, commands) if rng.random() < 0.15 else valid)
        if info["success"]:
            return commands
    try:
        return commands + env.solution()
    except ReflexionError:  # A dead end: the player holds something that fits nowhere in the room.
        return plan_walk(path, seed + "+", wander)


def trace(path: str, engine: str, commands: list[str]) -> list[list[Any]]:
    """The observation, the admissible commands and `won`, at the start and after each command."""
    with open_env(path, engine) as env:
        results: list[Any] = [env.reset(), *(env.step(command) for command in commands)]
    return [[result[0], result[-1]["admissible_commands"], result[-1]["success"]] for result in results]


def stock_trace(path: str, commands: list[str], cache: Path | None) -> list[list[Any]]:
    if cache is None:
        return trace(path, "textworld", commands)
    saved = cache / hashlib.sha256(Path(path).read_bytes() + json.dumps(commands).encode()).hexdigest()
    if not saved.exists():
        saved.write_text(json.dumps(trace(path, "textworld", commands)))
    return list(json.loads(saved.read_text()))


def compare(path: str, wander: int = 30, cache: Path | None = None) -> tuple[list[str], str | None]:
    """The commands played, and the first difference if there is one."""
    commands = plan_walk(path, "/".join(Path(path).parts[-3:]) if "trial" in path else Path(path).name, wander)
    native, stock = trace(path, "native", commands), stock_trace(path, commands, cache)
    for step, (ours, theirs) in enumerate(zip(native, stock, strict=True)):
        if ours != theirs:
            return commands, f"{path} after {commands[:step]}:\n  native {ours}\n  stock  {theirs}"
    return commands, None if stock[-1][2] else f"{path}: the expert did not win"


def export_generated(count: int, folder: Path) -> list[str]:
    """Saves generated games, and checks that each file plays like the game it came from."""
    env = AlfWorldEnv(split="generated", num_tasks=count)
    paths = [str(folder / f"{number}.tw-pddl") for number in range(count)]
    for path in paths:
        opening, _ = env.reset()
        env.save_game(path)
        commands = ["help", *env.solution()]
        played = [opening, *(env.step(command)[0] for command in commands)]
        if played != [state[0] for state in trace(path, "native", commands)]:
            raise AssertionError(f"{path} differs from the game that it was saved from")
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*")
    parser.add_argument("--generated", type=int, default=0, help="also export and compare so many generated games")
    parser.add_argument("--wander", type=int, default=30, help="random steps per game")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--cache", type=Path, help="keep the stock engine's answers here, for a quick second run")
    args = parser.parse_args()
    if args.cache:
        args.cache.mkdir(parents=True, exist_ok=True)
    differences = 0
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(args.jobs) as pool:
        sets = {name: [game.source for game in list_games(open_data(name)).values()] for name in args.games}
        if args.generated:
            sets["generated"] = export_generated(args.generated, Path(folder))
        for name, paths in sets.items():
            verbs: Counter[str] = Counter()
            different = 0
            for commands, difference in pool.map(
                functools.partial(compare, wander=args.wander, cache=args.cache), paths
            ):
                verbs.update(command.partition(" ")[0] for command in commands)
                if difference:
                    different += 1
                    print(difference, flush=True)
            print(f"{name}: {len(paths)} games, {verbs.total() + len(paths)} states, {different} games differ")
            print(f"  commands: {dict(verbs.most_common(16))}", flush=True)
            differences += different
    sys.exit(differences > 0)


if __name__ == "__main__":
    main()
