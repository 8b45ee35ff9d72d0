"""Model replies on disk, so that a resumed trial pays for nothing twice.

They are plain files, one per job, since databases and locks misbehave on network file systems.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial_json import JsonObject, as_object, usage_in
from reflexion_gym.core.usage import Completion
from reflexion_gym.evaluation.records.calls import reply_details, reply_details_in
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.records import Job
from reflexion_gym.plumbing.files.journal import encode_line

_FORMAT = "v1"


class StoredReply(NamedTuple):
    """A paid reply. `model` is the fingerprint of a user's own model, and `None` for any other."""

    key: str
    model: str | None
    completion: Completion
    started: str | None
    seconds: float
    body: Mapping[str, Any] | None = None  # as in `OpenCall`


class Replies(dict[tuple[str, str | None], StoredReply]):
    """The stored replies of one job, by key and model."""

    trust_unmarked = False  # Formats 1 and 2 stored no fingerprint, so only their own runs may use such a reply.

    def find(self, key: str, model: str | None) -> StoredReply | None:
        if (key, model) not in self and self.trust_unmarked:
            return self.get((key, None))
        return self.get((key, model))


class ReplyCache:
    """A run's cache folders. It writes to the first, and reads from all."""

    def __init__(self, run_folder: Path, manifest: Manifest) -> None:
        self._folders = [run_folder / folder / _FORMAT for folder in manifest.cache_folders]
        self._trust_unmarked = manifest.first_format < 3
        self._same_models: dict[str | None, Sequence[str | None]] = {
            fingerprint: version.fingerprints for version in manifest.editions for fingerprint in version.fingerprints
        }

    def create(self) -> None:
        self._folders[0].mkdir(parents=True, exist_ok=True)

    def load(self, job: Job) -> Replies:
        replies = Replies()
        replies.trust_unmarked = self._trust_unmarked
        for folder in self._folders:
            for reply in _replies_in(_file_of(job, folder)):
                for model in self._same_models.get(reply.model) or [reply.model]:
                    replies[reply.key, model] = reply
        return replies

    def store(self, job: Job, reply: StoredReply) -> None:
        with open(_file_of(job, self._folders[0]), "ab") as file:
            file.write(b"\n" + encode_line(_to_json(reply)))  # The first newline ends any torn line.


def _file_of(job: Job, folder: Path) -> str:
    return os.path.join(folder, f"{text_hash(job.task_id)}-{job.repeat}.jsonl")


def _replies_in(path: str) -> list[StoredReply]:
    try:
        with open(path, "rb") as file:
            lines = file.read().split(b"\n")
    except (FileNotFoundError, NotADirectoryError):
        return []
    replies = []
    for line in lines:
        with contextlib.suppress(ValueError, LookupError, TypeError):  # A torn line is just a miss.
            replies.append(_from_json(json.loads(line)))
    return replies


def _to_json(reply: StoredReply) -> JsonObject:
    completion = reply.completion
    row = {"key": reply.key, "model": reply.model, "text": completion.text, "usage": as_object(completion.usage)}
    rare = {name: value for name, value in (("thought", completion.thought), ("body", reply.body)) if value}
    return {**row, **reply_details(completion), **rare, "started": reply.started, "seconds": reply.seconds}


def _from_json(row: JsonObject) -> StoredReply:
    completion = Completion(row["text"], usage_in(row), thought=row.get("thought", False), **reply_details_in(row))
    return StoredReply(row["key"], row.get("model"), completion, row.get("started"), row["seconds"], row.get("body"))
