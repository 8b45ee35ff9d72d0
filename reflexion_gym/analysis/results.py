"""A run's trials and errors, and which of them its figures count."""

from __future__ import annotations

from reflexion_gym.core.errors import unknown_name
from reflexion_gym.store.index import Chain, Index
from reflexion_gym.store.journal import JsonObject, read_journal
from reflexion_gym.store.manifest import ERRORS
from reflexion_gym.store.records import Job, RunTrial

# One task's trials in order, by repeat and arm.
TaskTrials = dict[tuple[int, str], list[RunTrial]]


class Results:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.manifest = manifest = index.manifest
        self.jobs_per_arm = len(manifest.tasks) * manifest.repeats
        # An error is mended once the trial that it prevented exists.
        self.errors: dict[tuple[str, Job], JsonObject] = {
            (arm, job): row
            for _, (arm, job, number, row) in read_journal(index.path.with_name(ERRORS), _error)
            if arm in manifest.arms and job.task_id in manifest.tasks and job.repeat < manifest.repeats
            if number == len(index.chain(arm, job)) + 1 and not self.is_over(arm, job)
        }
        self.counted = {arm: self._countable(arm) for arm in manifest.arms}

    def is_over(self, arm: str, job: Job) -> bool:
        return self.manifest.rules(arm).is_over(self.index.chain(arm, job))

    def broken_off(self, arm: str) -> dict[Job, Chain]:
        """The trials that came before an error."""
        return {job: self.index.chain(arm, job) for name, job in self.errors if name == arm}

    def trials_on(self, task_id: str, arm: str | None = None) -> TaskTrials:
        """In every repeat and arm, or in one arm. Only they are read from disk."""
        if arm is not None and arm not in self.manifest.arms:
            raise unknown_name("arm", arm, self.manifest.arms)
        return {
            (repeat, name): list(map(self.index.read, self.index.chain(name, Job(task_id, repeat))))
            for repeat in range(self.manifest.repeats)
            for name in (self.manifest.arms if arm is None else [arm])
        }

    def error_message(self, arm: str, job: Job) -> str | None:
        return self.errors.get((arm, job), {}).get("message")

    def _countable(self, arm: str) -> dict[Job, Chain]:
        """The finished chains before the first that is still open. Later ones finished early by being easy."""
        counted = {}
        for repeat in range(self.manifest.repeats):
            for job in (Job(task_id, repeat) for task_id in self.manifest.tasks):
                if self.is_over(arm, job):
                    counted[job] = self.index.chain(arm, job)
                elif (arm, job) not in self.errors:
                    break
        return counted


def _error(row: JsonObject) -> tuple[str, Job, int, JsonObject]:
    return row["arm"], Job(row["task_id"], row["repeat"]), int(row["number"]), row
