"""What came of running a program against tests."""

from __future__ import annotations

from typing import NamedTuple

from reflexion_gym.envs.code.sandbox.guest.crossing.channel import LARGEST_MESSAGE
from reflexion_gym.envs.code.sandbox.host import Limits


class Failure(NamedTuple):
    """Why a test failed. `cause` is our own text. `detail` may quote the program, and so reveal hidden arguments."""

    cause: str
    detail: str = ""


class Report(NamedTuple):
    """The result of a run. `results` has `None` for each passed test, and is cut short if the program ended early."""

    load_failure: Failure | None
    results: list[Failure | None]

    @property
    def first_failure(self) -> Failure | None:
        return self.load_failure or next(filter(None, self.results), None)


WRONG = "gave a wrong result"
LARGEST_MB = LARGEST_MESSAGE >> 20


def failure_of_early_end(cause: str, limits: Limits) -> Failure:
    """Returns the failure of a program that ended before its tests did."""
    causes = {
        "cpu": f"exceeded the limit of {limits.cpu_seconds} s of CPU time",
        "hoarding": f"ran out of CPU time while growing towards the memory limit of {limits.memory_mb} MB",
        "waiting": "exceeded the time limit while sleeping or waiting",
        "memory": f"exceeded the memory limit of {limits.memory_mb} MB",
        "output": "exceeded the limit on output and files",
        "process": "tried to start a child process, which is not allowed",
        "threads": "started too many threads",
        "protocol": "tampered with the channel for its results",
        "agrees": "gave an object that agrees with whatever it is compared with",
        "too-large": f"gave back more than the limit of {LARGEST_MB} MB at once",
        "tests-too-large": f"was to get more than the limit of {LARGEST_MB} MB at once",
        "unfit": "used a value that cannot pass between it and the tests",
        "crash": "crashed, by a stack overflow or an invalid memory access",
        "killed": "was killed",
    }
    return Failure(causes.get(cause, "called exit instead of returning a result"))
