"""Model replies on disk, so that a resumed trial pays for nothing twice.

Plain files, one per job, since databases and locks misbehave on network file systems.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from reflexion_gym.evaluation.arms import text_hash
from reflexion_gym.evaluation.journal import Row, encode_row
from reflexion_gym.evaluation.plan import Job

_FORMAT = "v1"


class ReplyCache:
    """Writes to the first folder and reads from all."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = [folder / _FORMAT for folder in folders]
        self._folders[0].mkdir(parents=True, exist_ok=True)

    def load(self, job: Job) -> dict[str, Row]:
        replies = {}
        for folder in self._folders:
            with contextlib.suppress(OSError):
                for line in (folder / _file_name(job)).read_bytes().split(b"\n"):
                    with contextlib.suppress(ValueError, LookupError, TypeError):  # A torn line is just a miss.
                        reply = json.loads(line)
                        replies[reply["key"]] = reply
        return replies

    def store(self, job: Job, reply: Row) -> None:
        with open(self._folders[0] / _file_name(job), "ab") as file:
            file.write(b"\n" + encode_row(reply))  # The first newline ends any torn line.


def _file_name(job: Job) -> str:
    return f"{text_hash(job.task_id)}-{job.repeat}.jsonl"
