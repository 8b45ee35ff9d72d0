"""Which work may start when. In a stream, a batch of tasks waits for the one before it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from reflexion_gym.experiment.ledger import Ledger
from reflexion_gym.store.manifest import Manifest
from reflexion_gym.store.records import Job

_POLL_SECONDS = 0.1


class Work(NamedTuple):
    """To play one job, or with `is_notes` to write the notes that a batch of jobs is about to read.

    `seen` is how many tasks of the stream came in earlier batches. The streams before `oldest` are finished.
    """

    jobs: Sequence[Job]
    seen: int = 0
    is_notes: bool = False
    oldest: int = 0


class _Lane:
    """Groups of work. Those of one group may run side by side, and the next group waits for them all."""

    def __init__(self, repeat: int, groups: Iterator[list[Work]]) -> None:
        self.repeat, self._groups, self.running = repeat, groups, 0
        self.ready = deque(next(groups, ()))

    def finish_one(self) -> None:
        self.running -= 1
        if not self.running and not self.ready:
            self.ready.extend(next(self._groups, ()))


class Schedule:
    def __init__(self, manifest: Manifest, ledger: Ledger, *, has_closing_notes: bool) -> None:
        jobs = ledger.open_jobs(list(manifest.arms))
        in_streams = set(ledger.open_jobs(manifest.stream_arms))
        free = [Work([job]) for job in jobs if job not in in_streams]
        self._lanes = [
            _Lane(repeat, _batches(manifest, repeat, in_streams, has_closing_notes))
            for repeat in sorted({job.repeat for job in in_streams})
        ]
        self.jobs, self.finished = len(jobs), 0
        self.width = min(len(jobs), len(free) + len(self._lanes) * manifest.batch)  # the most that can run at once
        self._lanes += [_Lane(manifest.repeats, iter([free]))] if free else []
        self._changed, self._ledger = threading.Condition(), ledger

    def work_through(self, do: Callable[[Work], None]) -> None:
        """Any number of threads may call it. Earlier streams go first, so that few are under way at a time."""
        while taken := self._take():
            lane, work = taken
            do(work)
            with self._changed:
                self.finished += not work.is_notes
                lane.finish_one()
                if not lane.running and not lane.ready:
                    self._lanes.remove(lane)
                self._changed.notify(len(lane.ready) - 1 if lane.ready else 0 if self._lanes else self.width)

    def _take(self) -> tuple[_Lane, Work] | None:
        with self._changed:
            while self._lanes:
                self._ledger.sleep(0)
                if lane := next((lane for lane in self._lanes if lane.ready), None):
                    lane.running += 1
                    return lane, lane.ready.popleft()._replace(oldest=self._lanes[0].repeat)
                self._changed.wait(_POLL_SECONDS)
        return None


def _batches(manifest: Manifest, repeat: int, open_jobs: set[Job], has_closing_notes: bool) -> Iterator[list[Work]]:
    order = [Job(task_id, repeat) for task_id in manifest.order(repeat)]
    for seen in range(0, len(order), manifest.batch):
        if jobs := [job for job in order[seen : seen + manifest.batch] if job in open_jobs]:
            if has_closing_notes and seen:
                yield [Work(jobs, seen, is_notes=True)]
            yield [Work([job], seen) for job in jobs]
