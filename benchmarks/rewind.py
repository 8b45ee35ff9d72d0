"""What going back to a step saves, on the real ALFWorld games, and what a branch costs.

python -m benchmarks.rewind ALFWORLD

ALFWORLD is that folder of the tests' data. The agent is a script with seeded slips, so this shows the saving in calls
and says nothing of how well a model finds its mistake. On each game that text-davinci-003 won, the agent takes that
model's actions. At each call it may slip: it then repeats a useless command until the stop on loops ends the trial.
The reflector names the step of the slip, and an agent that reads that note does not slip at that point again.

The comparison that decides is the agent's calls in retries, for each game that a retry solved, of `rewind` against
`reflexion`, at a slip rate of 0.1. The goal is a half.
"""

from __future__ import annotations

import argparse
import json
import random
import re
import statistics
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from reflexion_gym import Attempt, ReflexionWrapper, Trial, evaluate, play
from reflexion_gym.plumbing.files.archives import unpack

ARMS = ("rewind", "random-rewind", "reflexion", "retry")
SLIP_RATES = (0.05, 0.1, 0.2)
REPEATS = 3
SLIP = "dance"


class SlippingAgent:
    uses_model = False

    def __init__(self, plans: Mapping[str, Sequence[str]], rate: float) -> None:
        self._plans, self._rate = plans, rate

    def play(self, attempt: Attempt) -> None:
        plan, draws = self._plans[attempt.info["task_id"]], random.Random(attempt.info["seed"])
        kept = re.findall(r"^> (.*)", attempt.observation.partition("already taken these steps")[2], re.MULTILINE)
        warned = set(map(int, re.findall(r"after (\d+) right steps", attempt.info["memory"])))
        for place in range(sum(action != SLIP for action in kept), len(plan)):
            if draws.random() < self._rate and place not in warned:
                while not attempt.done:
                    attempt.act(SLIP)
            if attempt.done:
                return
            attempt.act(plan[place])


def name_the_slip(trial: Trial) -> str:
    actions = [step.action for step in trial.steps]
    place = actions.index(SLIP) if SLIP in actions else 0
    return f"First wrong step: {place + 1}. I slipped after {place} right steps."


def winning_plans(folder: Path, games: Path) -> dict[str, list[str]]:
    """Returns the model's actions by game, for the wins that the stop on loops would not have ended."""
    env = ReflexionWrapper(gym.make("Reflexion-AlfWorld-v0", data=games, split="unseen"), strategy="retry")
    plans = {}
    for row in map(json.loads, (folder / "llm_play.jsonl").read_text().splitlines()):
        task_id = next(each for each in env.pending_task_ids if Path(row["game"]).parent.name in each)
        env.reset(options={"task_id": task_id})
        actions = [step["action"] for step in row["steps"]]
        ending = next((result for result in map(env.step, actions) if result[2] or result[3]), None)
        if ending and ending[4]["success"]:
            plans[task_id] = actions
    return plans


def print_calls(plans: Mapping[str, Sequence[str]], games: Path, rate: float, out: Path) -> None:
    run = evaluate(
        "alfworld",
        env_args={"data": games},
        agent=SlippingAgent(plans, rate),
        reflector=name_the_slip,
        arms=ARMS,
        task_ids=list(plans),
        repeats=REPEATS,
        workers=1,
        progress=False,
        out=out,
    )
    print(f"Slip rate {rate}: {len(plans)} games, {REPEATS} repeats")
    by_arm: dict[str, list[Trial]] = {arm: [] for arm in ARMS}
    for trial in run.trials:
        by_arm[trial.arm].append(trial)
    for arm, trials in by_arm.items():
        retries = [trial for trial in trials if trial.number > 1]
        print(
            f"  {arm:14} solved {sum(trial.passed for trial in trials)}; calls for each solved game: "
            f"{_calls_for_each_win(trials):.1f} in all, {_calls_for_each_win(retries):.1f} in retries"
        )


def _calls_for_each_win(trials: Sequence[Trial]) -> float:
    return sum(len(trial.steps) - trial.kept_steps for trial in trials) / sum(trial.passed for trial in trials)


class TimingAgent:
    """Times a branch before each step of a game, and then that step."""

    def __init__(self, plans: Mapping[str, Sequence[str]]) -> None:
        self._plans = plans
        self.branches: list[float] = []
        self.steps: list[float] = []

    def play(self, attempt: Attempt) -> None:
        for action in self._plans[attempt.info["task_id"]]:
            start = time.perf_counter()
            attempt.branch()
            self.branches.append(time.perf_counter() - start)
            start = time.perf_counter()
            attempt.act(action)
            self.steps.append(time.perf_counter() - start)


def print_cost_of_a_branch(plans: Mapping[str, Sequence[str]], games: Path, out: Path) -> None:
    bare: Any = gym.make("Reflexion-AlfWorld-v0", data=games, split="unseen")
    bare_steps = []
    for task_id, actions in plans.items():
        bare.reset(options={"task_id": task_id})
        for action in actions:
            start = time.perf_counter()
            bare.step(action)
            bare_steps.append(time.perf_counter() - start)
    in_evaluate, in_the_wrapper = TimingAgent(plans), TimingAgent(plans)
    settings: dict[str, Any] = {"arms": ["retry"], "task_ids": list(plans), "workers": 1, "progress": False}
    evaluate("alfworld", env_args={"data": games}, agent=in_evaluate, out=out, **settings)
    bare.unwrapped.task_ids = tuple(plans)
    env = ReflexionWrapper(bare, strategy="retry")
    for _ in plans:
        play(env, in_the_wrapper)
    step = statistics.median(bare_steps)
    print(f"A step of the bare env: {1e6 * step:.0f} microseconds")
    for name, agent in (("evaluate", in_evaluate), ("the wrapper", in_the_wrapper)):
        branch, act = statistics.median(agent.branches), statistics.median(agent.steps)
        print(f"A branch in {name}: {branch / step:.1f} steps of the bare env, or {branch / act:.1f} of the agent's")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("alfworld", type=Path)
    folder = parser.parse_args().alfworld
    with tempfile.TemporaryDirectory() as scratch:
        games = unpack(folder / "games-put.tar.xz", Path(scratch, "games"))
        plans = winning_plans(folder, games)
        print_cost_of_a_branch(plans, games, Path(scratch, "branches"))
        for rate in SLIP_RATES:
            print_calls(plans, games, rate, Path(scratch, str(rate)))


if __name__ == "__main__":
    main()
