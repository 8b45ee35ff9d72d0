"""How the time to read a reply grows with its length, for ordinary replies and for the most awkward that we know.

python -m benchmarks.reading_speed
"""

from __future__ import annotations

import time
from typing import Any

import gymnasium as gym

from reflexion_gym import Outcome, TaskEnv
from reflexion_gym.envs.code.programs import program_in

SHORT, LONG = 100_000, 1_000_000
# Each is repeated to the length.
PIECES = [
    "Thought: the shelf is untried, so I go there.\n",
    *("a", " ", "\n", "*", "`", "(", "[", "{", "<", '"', "a. ", "a(", "a["),
    *("<think>", "<thinking> ", " <thinking>", "</thought>", "[THINK]x[/THINK]", "analysis", "```\n", "'<|im_end|>'"),
    *("<action>", "<answer>a</answer>", "<search><answer>", "<a>\nObservation: x\n</a>", "\n<code>"),
    *("Action: ", "Act: x\n", "Answer: x\n", ". Command: ", "\\boxed{", "\\boxed{\\text{"),
    *('{"a": ', '{"a": 1}\n', '[{"name": "x"},', "<tool_call>", "<function=a><parameter=b>", "search(query="),
]


class Echo(TaskEnv[str]):
    def load_tasks(self, split: str, data: Any) -> dict[str, str]:
        return {"only": "Go."}

    def start(self, task: str) -> str:
        return task

    def act(self, command: str) -> Outcome:
        return Outcome("")


def seconds(env: Any, reply: str) -> float:
    env.reset(seed=0)
    start = time.process_time()
    if hasattr(env, "_brief"):  # Its own limit is 200,000 characters, and running a program is no part of reading.
        program_in(reply, env._brief)
    else:
        env.step(reply)
    return time.process_time() - start


def main() -> None:
    names = ("AlfWorld", "HotPotQA", "WebShop", "HumanEval")
    envs: dict[str, Any] = {name: gym.make(f"Reflexion-{name}-v0", split="sample").unwrapped for name in names} | {
        "own env": Echo()
    }
    for name, env in envs.items():
        env.act = lambda command: Outcome("")
        times = {piece: [seconds(env, (piece * (size // len(piece)))) for size in (SHORT, LONG)] for piece in PIECES}
        short, long = map(sum, zip(*times.values(), strict=True))
        steepest = max((piece for piece in PIECES if times[piece][1] > 0.1), key=lambda p: times[p][1] / times[p][0])
        print(
            f"{name}: 1 MB takes {long / short:.1f} times as long as 100 kB, and at most "
            f"{times[steepest][1] / times[steepest][0]:.1f} times ({steepest!r}). "
            f"The slowest takes {max(each[1] for each in times.values()):.2f} s.",
            flush=True,
        )


if __name__ == "__main__":
    main()
