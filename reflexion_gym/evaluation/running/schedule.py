"""Which work may start when. In a stream, a batch of tasks waits for the one before it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.trials import Job
from reflexion_gym.evaluation.running.shared_state import SharedState

_POLL_SECONDS = 0.1


class Work(NamedTuple):
    """Tells a worker to play one job, or with `is_notes` to write the notes that a batch of jobs is about to read.

    `earlier_tasks` is how many tasks of the stream came in earlier batches. Streams before `oldest_stream` are done.
    """

    jobs: Sequence[Job]
    earlier_tasks: int = 0
    is_notes: bool = False
    oldest_stream: int = 0


class _WorkQueue:
    """Groups of work. Those of one group may run side by side, and the next group waits for them all."""

    def __init__(self, repeat: int, groups: Iterator[list[Work]]) -> None:
        self.repeat = repeat
        self.ready = deque(next(groups, ()))
        self.running = 0
        self._groups = groups

    @property
    def is_idle(self) -> bool:
        return not self.running and not self.ready

    def finish_one(self) -> None:
        self.running -= 1
        if self.is_idle:
            self.ready.extend(next(self._groups, ()))


class Schedule:
    """The work that is left in a run, or in `only` these tasks of it.

    `jobs` counts its jobs, and `width` is the most that can run at once.
    """

    def __init__(
        self, manifest: Manifest, shared: SharedState, *, has_closing_notes: bool, only: Collection[str] | None = None
    ) -> None:
        jobs = [job for job in shared.journal.open_jobs(list(manifest.arms)) if only is None or job.task_id in only]
        in_streams = set(shared.journal.open_jobs(manifest.stream_arms)).intersection(jobs)
        independent = [Work([job]) for job in jobs if job not in in_streams]
        self._queues = [
            _WorkQueue(repeat, _batches(manifest, repeat, in_streams, has_closing_notes))
            for repeat in sorted({job.repeat for job in in_streams})
        ]
        self.jobs = len(jobs)
        self.finished = 0
        self.width = min(len(jobs), len(independent) + len(self._queues) * manifest.batch)
        if independent:
            self._queues.append(_WorkQueue(manifest.repeats, iter([independent])))
        self._changed = threading.Condition()
        self._signal = shared.signal

    def take_work(self) -> Iterator[Work]:
        """Yields work for one thread, which must finish each piece before it asks for the next.

        Earlier streams go first, so that few are under way at a time.
        """
        while taken := self._take():
            queue, work = taken
            yield work
            with self._changed:
                if not work.is_notes:
                    self.finished += 1
                queue.finish_one()
                if queue.is_idle:
                    self._queues.remove(queue)
                if not self._queues:
                    self._changed.notify_all()
                elif queue.ready:
                    self._changed.notify(len(queue.ready) - 1)  # This thread takes one itself.

    def _take(self) -> tuple[_WorkQueue, Work] | None:
        with self._changed:
            while self._queues:
                self._signal.raise_if_stopped()
                for queue in self._queues:
                    if queue.ready:
                        queue.running += 1
                        return queue, queue.ready.popleft()._replace(oldest_stream=self._queues[0].repeat)
                self._changed.wait(_POLL_SECONDS)
        return None


def _batches(manifest: Manifest, repeat: int, open_jobs: set[Job], has_closing_notes: bool) -> Iterator[list[Work]]:
    order = [Job(task_id, repeat) for task_id in manifest.order(repeat)]
    for start in range(0, len(order), manifest.batch):
        jobs = [job for job in order[start : start + manifest.batch] if job in open_jobs]
        if not jobs:
            continue
        if has_closing_notes and start:
            yield [Work(jobs, start, is_notes=True)]
        yield [Work([job], start) for job in jobs]
