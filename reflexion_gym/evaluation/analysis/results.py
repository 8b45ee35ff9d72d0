"""A run's trials and errors, and which of them its figures count."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reflexion_gym.core.errors import unknown_name
from reflexion_gym.core.rules import Rules, within
from reflexion_gym.core.usage import Usage
from reflexion_gym.evaluation.analysis.past_errors import ArmJob, PastErrors
from reflexion_gym.evaluation.records.index import FAILED_ATTEMPT, Chain, Index, task_score
from reflexion_gym.evaluation.records.manifest import Measure
from reflexion_gym.evaluation.records.trials import Job, RunTrial

# One task's trials in order, by repeat and arm.
TaskTrials = dict[tuple[int, str], list[RunTrial]]
# Whether each job was solved, or `None` where an error has left that open.
Outcomes = dict[Job, bool | None]
# The least and the most that each job may have reached, from 0 to 1. They differ only where an error left that open.
Bounds = dict[Job, tuple[float, float]]

_LONGEST_FLAT_CURVE = 100
_NO_EVALUATOR = ("none", "reflexion_gym.loop.evaluators.none:NoEvaluator")


class Results:
    """The trials and errors of a run, from which all its figures are worked out.

    Attributes:
        jobs: The tasks and repeats that the figures count, which are those that every arm has finished.
        errors: The errors that no resume has mended, by arm and job.
        refused: Those of them that no resume can mend, such as a prompt that is too long. They count as failures.
        common_trials: For an imported run, the most trials that every arm has. Its figures count only those.
        units: For each task, the first task of its group. Statistics take a group as one.
        has_usable_scores: Whether all scores are from 0 to 1. If not, a task's score is 1 for a success and else 0.
        has_scores: Whether the scores say more than success does.
        measure: What the run's findings are about.
    """

    def __init__(self, index: Index) -> None:
        self.index = index
        self.manifest = manifest = index.manifest
        self.rules = {arm: manifest.rules(arm) for arm in manifest.arms}
        self.jobs_per_arm = sum(map(manifest.repeats_of, manifest.tasks))
        self.past_errors = PastErrors(index)
        self.errors = self.past_errors.open
        self.common_trials = min(rules.max_trials or 1 for rules in self.rules.values()) if manifest.imported else None
        self.jobs = list(self._ended_in_all_arms())
        self.units = manifest.units
        self.refused = self.past_errors.refused
        self.has_usable_scores = all(0 <= entry.score <= 1 for entry in index.entries)
        self.has_scores = self.has_usable_scores and any(
            0 < entry.score < 1 or (manifest.measure == "score" and entry.score != entry.success)
            for entry in index.entries
        )
        self.measure: Measure = (manifest.measure or "score") if self.has_scores else "success"

    @property
    def has_only_outcomes(self) -> bool:
        """Whether it was imported without transcripts."""
        return self.manifest.imported and not any(entry.steps for entry in self.index.entries)

    def is_over(self, arm: str, job: Job) -> bool:
        return self.rules[arm].is_over(self.chain(arm, job))

    def played_as(self, arm: str, job: Job) -> ArmJob:
        """Returns where the arm's trials on the job are recorded. An arm that ran once has the same in every repeat."""
        return arm, Job(job.task_id, 0) if self.manifest.arms[arm].ran_once else job

    def chain(self, arm: str, job: Job) -> Chain:
        return self.index.chain(*self.played_as(arm, job))

    def jobs_of(self, arm: str) -> list[Job]:
        """Returns the jobs that the arm's own figures count."""
        return [job for job in self.jobs if not job.repeat] if self.manifest.arms[arm].ran_once else self.jobs

    def planned_jobs(self, arm: str) -> int:
        return len(self.manifest.tasks) if self.manifest.arms[arm].ran_once else self.jobs_per_arm

    def chains(self, arm: str) -> dict[Job, Chain]:
        """Returns the arm's trials on each job that counts, including those beyond `tokens_per_task`."""
        return {job: self.index.chain(arm, job)[: self.common_trials] for job in self.jobs_of(arm)}

    def outcomes(self, arm: str, *, trials: int | None = None, tokens: int | None = None) -> Outcomes:
        """Returns each job's outcome at the end, or after so many trials or tokens."""
        bounds = self.bounds(arm, "success", trials=trials, tokens=tokens)
        return {job: bool(least) if least == most else None for job, (least, most) in bounds.items()}

    def scores(self, arm: str, *, trials: int | None = None) -> dict[Job, float | None]:
        """Returns each job's score, or `None` where an error has left it open."""
        bounds = self.bounds(arm, "score", trials=trials)
        return {job: least if least == most else None for job, (least, most) in bounds.items()}

    def bounds(self, arm: str, measure: Measure, *, trials: int | None = None, tokens: int | None = None) -> Bounds:
        """Returns what each job has reached at the end, or after so many trials or tokens. A success is 1."""
        rules, bounds = self.rules[arm], Bounds()
        trials = trials or self.common_trials
        value_of = task_score if measure == "score" and self.has_scores else _success
        for job in self.jobs:
            key = self.played_as(arm, job)
            chain = self.index.chain(*key)
            if key in self.refused:
                chain = [*chain, FAILED_ATTEMPT]
            seen = _cut(chain, trials, tokens)
            least = most = value_of(rules, seen)
            if lost := self.past_errors.thrown_away.get(key):
                with_losses = _cut(_with_losses(chain, lost)[: rules.max_trials], trials, tokens)
                least, most = sorted((least, value_of(rules, with_losses)))
            if key in self.errors and key not in self.refused and len(seen) == len(chain) != trials:
                least, most = least if rules.oracle else 0, 1
            bounds[job] = least, most
        return bounds

    def counting(self, arm: str, trials: int | None = None) -> str:
        """Returns the label of the arm's figures, at its limit or after so many trials. One attempt is pass@1."""
        return "pass@1" if 1 in (trials, self.limit(arm)) else self.manifest.arms[arm].measure

    def is_judged(self, arm: str) -> bool:
        """Returns whether the arm's verdicts are opinions. The evaluator `none` only asks for another trial."""
        return self.manifest.arms[arm].evaluator.name not in _NO_EVALUATOR

    def broken_attempts(self, arm: str) -> list[Usage | None]:
        """Returns what the attempts cost that errors broke off, on the jobs that count."""
        return [usage for job in self.jobs for usage in self.past_errors.spent.get((arm, job), ())]

    def is_stream(self, arm: str) -> bool:
        return self.manifest.arms[arm].scope == "run"

    def repeats_are_units(self, arm: str) -> bool:
        """Returns whether the tasks of one repeat share a memory that was learnt, and so are not independent."""
        return self.is_stream(arm) or self.manifest.arms[arm].trained_per_repeat

    def limit(self, arm: str) -> int | None:
        """Returns how many trials of a task the arm's figures count, or `None` if only tokens end a task."""
        return self.common_trials or self.rules[arm].max_trials

    def last_trial(self, arm: str) -> int:
        """Returns where the arm's curve ends: at its limit or, if that is far or unset, at its longest task."""
        rules = self.rules[arm]
        if rules.tokens is None and rules.max_trials and rules.max_trials <= _LONGEST_FLAT_CURVE:
            return rules.max_trials
        return max((len(rules.counted(chain)) for chain in self.chains(arm).values()), default=0) or 1

    def openings(self, task_ids: Iterable[str]) -> dict[str, str]:
        """Reads the first observation of each of these tasks that any arm has played."""
        firsts = {
            job.task_id: chain[0] for chains in self.index.chains.values() for job, chain in chains.items() if chain
        }
        return {task_id: self.index.read(firsts[task_id]).observation for task_id in task_ids if task_id in firsts}

    def trials_on(self, task_id: str, arm: str | None = None) -> TaskTrials:
        """Reads the whole trials of one task from disk, in every repeat, and in every arm or only in `arm`."""
        return {
            (repeat, name): list(map(self.index.read, self.index.chain(name, Job(task_id, repeat))))
            for repeat in range(self.manifest.repeats_of(task_id))
            for name in (self.manifest.arms if arm is None else [self.side(arm).arm])
        }

    def error_message(self, arm: str, job: Job) -> str | None:
        error = self.errors.get(self.played_as(arm, job))
        return error.message if error else None

    def side(self, arm: str, label: str | None = None) -> Side:
        if arm not in self.manifest.arms:
            raise unknown_name("arm", arm, self.manifest.arms)
        return Side(self, arm, label or arm)

    def _ended_in_all_arms(self) -> Iterable[Job]:
        """Yields the jobs up to the first that is unfinished in any arm. Later ones may have ended by being easy."""
        for repeat in range(self.manifest.repeats):
            for job in (Job(task_id, repeat) for task_id in self.manifest.order(repeat)):
                if repeat >= self.manifest.repeats_of(job.task_id):
                    continue
                if not all(self.is_over(arm, job) or self.played_as(arm, job) in self.errors for arm in self.rules):
                    break
                yield job


class Side(NamedTuple):
    """One arm of one run, in a comparison."""

    results: Results
    arm: str
    label: str


def _success(rules: Rules, chain: Chain) -> float:
    return int(rules.is_solved(chain))


def _cut(chain: Chain, trials: int | None, tokens: int | None) -> Chain:
    return chain[:trials] if tokens is None else within(chain[:trials], tokens)


def _with_losses(chain: Chain, lost: Sequence[int]) -> Chain:
    """Returns the chain with a failure put in front of each of these trials, for the attempt that was thrown away."""
    played = []
    for number, entry in enumerate(chain, 1):
        played += [FAILED_ATTEMPT] * lost.count(number)
        played.append(entry)
    return played
