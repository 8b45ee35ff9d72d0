"""Model replies on disk, so that a resumed trial pays for nothing twice.

Plain files, one per job, since databases and locks misbehave on network file systems.
"""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.usage import Completion
from reflexion_gym.store.calls import extras_in, extras_of
from reflexion_gym.store.journal import encode_line
from reflexion_gym.store.manifest import Manifest
from reflexion_gym.store.records import Job, as_object, usage_in

_FORMAT = "v1"


class StoredReply(NamedTuple):
    key: str
    model: str | None  # the fingerprint of a user's own model
    completion: Completion
    seconds: float


class Replies(dict[tuple[str, str | None], StoredReply]):
    """One job's, by key and model."""

    trust_unmarked = False  # Formats 1 and 2 stored no fingerprint, so only their own runs may use such a reply.

    def find(self, key: str, model: str | None) -> StoredReply | None:
        return self.get((key, model)) or (self.get((key, None)) if self.trust_unmarked else None)


class ReplyCache:
    """Writes to the first of the run's cache folders, and reads from all."""

    def __init__(self, run_folder: Path, manifest: Manifest) -> None:
        self._folders = [run_folder / folder / _FORMAT for folder in manifest.cache_folders]
        self._folders[0].mkdir(parents=True, exist_ok=True)
        self._trust_unmarked = manifest.first_format < 3
        self._same = {each: edition.fingerprints for edition in manifest.editions for each in edition.fingerprints}

    def load(self, job: Job) -> Replies:
        replies = Replies()
        replies.trust_unmarked = self._trust_unmarked
        for folder in self._folders:
            with contextlib.suppress(OSError):
                for line in (folder / _file_name(job)).read_bytes().split(b"\n"):
                    with contextlib.suppress(ValueError, LookupError, TypeError):  # A torn line is just a miss.
                        row = json.loads(line)
                        completion = Completion(row["text"], usage_in(row), *extras_in(row), row.get("thought", False))
                        for model in self._same.get(row.get("model"), [row.get("model")]):
                            replies[row["key"], model] = StoredReply(row["key"], model, completion, row["seconds"])
        return replies

    def store(self, job: Job, reply: StoredReply) -> None:
        key, model, completion, seconds = reply
        said = {"text": completion.text, "usage": as_object(completion.usage), **extras_of(completion)}
        said |= {"thought": True} if completion.thought else {}
        with open(self._folders[0] / _file_name(job), "ab") as file:
            # The first newline ends any torn line.
            file.write(b"\n" + encode_line({"key": key, "model": model, **said, "seconds": seconds}))


def _file_name(job: Job) -> str:
    return f"{text_hash(job.task_id)}-{job.repeat}.jsonl"
