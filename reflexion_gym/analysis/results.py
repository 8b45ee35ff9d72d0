"""A run's trials and errors, and which of them its figures count."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from reflexion_gym.core.errors import unknown_name
from reflexion_gym.core.rules import within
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
        met = [error for _, error in read_journal(index.path.with_name(ERRORS), _error)]
        self.arms_with_errors = {arm for arm, *_ in met}
        # An error is mended once the trial that it prevented exists.
        self.errors: dict[tuple[str, Job], JsonObject] = {
            (arm, job): row
            for arm, job, number, row in met
            if arm in manifest.arms and job.task_id in manifest.tasks and job.repeat < manifest.repeats
            if number == len(index.chain(arm, job)) + 1 and not self.is_over(arm, job)
        }
        # Another tool may have given its arms different numbers of trials. Figures are at the last that all have.
        self.horizon = min(rules.max_trials or 1 for rules in self.rules.values()) if manifest.imported else None
        self.jobs = list(self._ended_in_all_arms())

    def is_over(self, arm: str, job: Job) -> bool:
        return self.rules[arm].is_over(self.index.chain(arm, job))

    def chains(self, arm: str) -> dict[Job, Chain]:
        """Of the jobs that count, with all trials that were paid for."""
        return {job: self.index.chain(arm, job)[: self.horizon] for job in self.jobs}

    def outcomes(self, arm: str, *, trials: int | None = None, tokens: int | None = None) -> Outcomes:
        """At the end, or after so many trials or tokens."""
        rules, outcomes = self.rules[arm], Outcomes()
        trials = trials or self.horizon
        for job in self.jobs:
            chain = self.index.chain(arm, job)
            seen = chain[:trials] if tokens is None else within(chain[:trials], tokens)
            solved = rules.is_solved(seen)
            is_known = (arm, job) not in self.errors or (solved and rules.oracle)
            outcomes[job] = solved if is_known or len(seen) < len(chain) or len(seen) == trials else None
        return outcomes

    def is_stream(self, arm: str) -> bool:
        return self.manifest.arms[arm].scope == "run"

    def limit(self, arm: str) -> int | None:
        """The trials after which the arm's figures are taken."""
        return self.horizon or self.rules[arm].max_trials

    def last_trial(self, arm: str) -> int:
        """Where its curve ends: at its limit, or at the most trials that it fitted into `tokens_per_task`."""
        rules = self.rules[arm]
        if rules.tokens is None and rules.max_trials:
            return rules.max_trials
        return max((len(rules.counted(chain)) for chain in self.chains(arm).values()), default=0) or 1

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
            for job in (Job(task_id, repeat) for task_id in self.manifest.order(repeat)):
                if not all(self.is_over(arm, job) or (arm, job) in self.errors for arm in self.rules):
                    break
                yield job


class Side(NamedTuple):
    """One arm of one run, in a comparison."""

    results: Results
    arm: str
    label: str


def _error(row: JsonObject) -> tuple[str, Job, int, JsonObject]:
    return row["arm"], Job(row["task_id"], row["repeat"]), int(row["number"]), row
