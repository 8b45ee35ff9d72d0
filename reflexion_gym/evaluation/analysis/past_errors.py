"""`PastErrors`: a run's errors, sorted by whether a resume has mended them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

from reflexion_gym.core.usage import FREE, Usage
from reflexion_gym.evaluation.records.error_records import ErrorRecord
from reflexion_gym.evaluation.records.index import Index
from reflexion_gym.evaluation.records.trials import Job

ArmJob = tuple[str, Job]


class PastErrors:
    """A run's errors, and what the attempts cost that they broke off.

    A resume goes on with a broken attempt if its replies are in the cache, and else plays it anew. If the error may
    have been the agent's own fault, playing anew is a second chance, which figures must not count as a plain success.

    Attributes:
        arms: The arms that have met any error.
        open: The errors whose trial does not exist yet.
        refused: Those of them that count as failures, since the model would turn the prompt down again.
        mended: For each arm, how many errors were followed by their trial.
        thrown_away: The numbers of the trials that were such a second chance.
        spent: The usage of the broken attempts that is in no trial.
    """

    def __init__(self, index: Index) -> None:
        self._index = index
        self._first_offsets: dict[tuple[str, int], float] = {}
        self.arms: set[str] = set()
        self.open: dict[ArmJob, ErrorRecord] = {}
        self.mended = Counter[str]()  # by arm
        self.thrown_away: dict[ArmJob, list[int]] = defaultdict(list)
        self.spent: dict[ArmJob, list[Usage | None]] = defaultdict(list)
        manifest = index.manifest
        for error in index.read_errors():
            if error.arm in manifest.arms and error.job.task_id in manifest.tasks:
                self._add(error)
        for key, error in self.open.items():
            self.spent[key].append(error.attempt.usage)
        longest = {arm: max(map(len, index.chains[arm].values()), default=0) for arm in self.arms}
        self.refused = {key: error for key, error in self.open.items() if self._is_final(error, longest[error.arm])}

    def _is_final(self, error: ErrorRecord, most_trials_of_arm: int) -> bool:
        """Returns whether the prompt was at fault. If no other got through, a setting may be, which can be mended."""
        if error.refusal == "too long":
            return bool(self._index.entries)
        return error.refusal == "refused" and most_trials_of_arm >= error.number

    def _add(self, error: ErrorRecord) -> None:
        manifest, key = self._index.manifest, (error.arm, error.job)
        chain = self._index.chain(*key)
        self.arms.add(error.arm)
        if error.number <= len(chain):
            self._add_mended(error)
        elif error.job.repeat < manifest.repeats and not manifest.rules(error.arm).is_over(chain):
            earlier = self.open.get(key)
            if earlier is not None and not earlier.attempt.replies:
                self.spent[key].append(earlier.attempt.usage)
            if error.number == len(chain) + 1:
                self.open[key] = error

    def _add_mended(self, error: ErrorRecord) -> None:
        key = error.arm, error.job
        self.mended[error.arm] += 1
        if error.attempt.replies:
            trial = self._index.read(self._index.chain(*key)[error.number - 1])
            if error.attempt.goes_on_in(trial.calls or ()):
                return
        if error.attempt.usage != FREE:
            self.spent[key].append(error.attempt.usage)
        if error.kind == "lost" and self._others_had_finished(error):
            self.thrown_away[key].append(error.number)

    def _others_had_finished(self, error: ErrorRecord) -> bool:
        """Returns whether the arm had finished any trial of this number by the next resume.

        If not, the error struck every attempt alike, as a mistyped name does, and playing them anew favours none.
        """
        entries = self._index.entries
        later = self._index.manifest.starts[error.start + 1 :]
        end = entries[later[0].trials].offset if later and later[0].trials < len(entries) else math.inf
        key = error.arm, error.number
        if key not in self._first_offsets:
            chains = self._index.chains[error.arm].values()
            self._first_offsets[key] = min(
                each[error.number - 1].offset for each in chains if len(each) >= error.number
            )
        return self._first_offsets[key] < end
