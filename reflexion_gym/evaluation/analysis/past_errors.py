"""`PastErrors`: a run's errors, and what resumes have made of them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

from reflexion_gym.core.usage import FREE, Usage
from reflexion_gym.evaluation.records.error_records import ErrorRecord
from reflexion_gym.evaluation.records.index import Index
from reflexion_gym.evaluation.records.manifest import ERRORS
from reflexion_gym.evaluation.records.records import Job
from reflexion_gym.plumbing.files.journal import read_journal

ArmJob = tuple[str, Job]


class PastErrors:
    """An error is `open` until the trial that it prevented exists, and from then on `mended`.

    A resume takes an attempt up again if its replies are in the cache. Any other is played anew. If the agent had lost
    it, that is a second chance, and `thrown_away` has the number of its trial. `spent` is what broken attempts cost.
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
        for _, error in read_journal(index.path.with_name(ERRORS), ErrorRecord.from_json):
            if error.arm in manifest.arms and error.job.task_id in manifest.tasks:
                self._add(error)
        for key, error in self.open.items():
            self.spent[key].append(error.attempt.usage)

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
        later = self._index.manifest.sittings[error.sitting + 1 :]
        end = entries[later[0].trials].offset if later and later[0].trials < len(entries) else math.inf
        key = error.arm, error.number
        if key not in self._first_offsets:
            chains = self._index.chains[error.arm].values()
            self._first_offsets[key] = min(
                each[error.number - 1].offset for each in chains if len(each) >= error.number
            )
        return self._first_offsets[key] < end
