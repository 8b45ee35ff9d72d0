"""A run's trials and errors, and which of them its figures count."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from reflexion_gym.core.errors import unknown_name
from reflexion_gym.loop.rules import within
from reflexion_gym.store.index import Chain, Index
from reflexion_gym.store.journal import JsonObject, read_journal
from reflexion_gym.store.manifest import ERRORS
from reflexion_gym.store.records import Job, RunTrial

# One task's trials in order, by repeat and arm.
TaskTrials = dict[tuple[int, str], list[RunTrial]]
# Whether each job was solved, or `None` where an error has left that open.
Outcomes = dict[Job, bool | None]


class Results:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.manifest = manifest = index.manifest
        self.rules = {arm: manifest.rules(arm) for arm in manifest.arms}
        self.jobs_per_arm = len(manifest.tasks) * manifest.repeats
        # An error is mended once the trial that it prevented exists.
        self.errors: dict[tuple[str, Job], JsonObject] = {
            (arm, job): row
            for _, (arm, job, number, row) in read_journal(index.path.with_name(ERRORS), _error)
            if arm in manifest.arms and job.task_id in manifest.tasks and job.repeat < manifest.repeats
            if number == len(index.chain(arm, job)) + 1 and not self.is_over(arm, job)
        }
        self.jobs = list(self._ended_in_all_arms())

    def is_over(self, arm: str, job: Job) -> bool:
        return self.rules[arm].is_over(self.index.chain(arm, job))

    def chains(self, arm: str) -> dict[Job, Chain]:
        """Of the jobs that count, with all trials that were paid for."""
        return {job: self.index.chain(arm, job) for job in self.jobs}

    def outcomes(self, arm: str, *, trials: int | None = None, tokens: int | None = None) -> Outcomes:
        """At the end, or after so many trials or tokens."""
        rules, outcomes = self.rules[arm], Outcomes()
        for job, chain in self.chains(arm).items():
            seen = chain[:trials] if tokens is None else within(chain, tokens)
            solved = rules.is_solved(seen)
            is_known = (arm, job) not in self.errors or (solved and rules.oracle)
            outcomes[job] = solved if is_known or len(seen) < len(chain) or len(seen) == trials else None
        return outcomes

    def last_trial(self, arm: str) -> int:
        """The arm's limit or, where it has none, the most trials that it fitted into a task."""
        rules = self.rules[arm]
        return (
            rules.max_trials or max((len(rules.counted(chain)) for chain in self.chains(arm).values()), default=0) or 1
        )

    def trials_on(self, task_id: str, arm: str | None = None) -> TaskTrials:
        """In every repeat and arm, or in one arm. Only they are read from disk."""
        return {
            (repeat, name): list(map(self.index.read, self.index.chain(name, Job(task_id, repeat))))
            for repeat in range(self.manifest.repeats)
            for name in (self.manifest.arms if arm is None else [self.side(arm).arm])
        }

    def error_message(self, arm: str, job: Job) -> str | None:
        return self.errors.get((arm, job), {}).get("message")

    def side(self, arm: str, label: str | None = None) -> Side:
        if arm not in self.manifest.arms:
            raise unknown_name("arm", arm, self.manifest.arms)
        return Side(self, arm, label or arm)

    def _ended_in_all_arms(self) -> Iterable[Job]:
        """Up to the first job that is still open in any arm. Later ones ended early by being easy."""
        for repeat in range(self.manifest.repeats):
            for job in (Job(task_id, repeat) for task_id in self.manifest.tasks):
                if all(self.is_over(arm, job) or (arm, job) in self.errors for arm in self.rules):
                    yield job
                elif not self.manifest.imported:  # We do not know in which order another tool ran them.
                    break


class Side(NamedTuple):
    """One arm of one run, in a comparison."""

    results: Results
    arm: str
    label: str


def _error(row: JsonObject) -> tuple[str, Job, int, JsonObject]:
    return row["arm"], Job(row["task_id"], row["repeat"]), int(row["number"]), row
