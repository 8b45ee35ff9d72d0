"""`ReplyFiles`: model replies on disk, so that a resumed trial pays for nothing twice.

They are plain files, one per job, since databases and locks misbehave on network file systems.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.reply_cache import ANY_MODEL, Replies, StoredReply
from reflexion_gym.core.trial_json import JsonObject, as_object, usage_in
from reflexion_gym.core.usage import Completion
from reflexion_gym.evaluation.records.calls import reply_details, reply_details_in
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.trials import Job
from reflexion_gym.plumbing.files.journal import encode_line

_FORMAT = "v1"


class ReplyFiles:
    """The folders in which replies are stored.

    Args:
        folders: New replies go into the first, and all are read.
        same_models: Groups of fingerprints that the user has declared to be one model, with `assume_same`.
        lacks_fingerprints: Whether the run began in format 1 or 2, which stored a reply without its model's
            fingerprint. Only such a run may use those replies for a model of the user's own.
    """

    def __init__(
        self, folders: Iterable[Path], same_models: Iterable[Sequence[str]], *, lacks_fingerprints: bool = False
    ) -> None:
        self._folders = [folder / _FORMAT for folder in folders]
        self._same_models: dict[str | None, Sequence[str]] = {each: group for group in same_models for each in group}
        if lacks_fingerprints:
            self._same_models[None] = [ANY_MODEL]

    def create(self) -> None:
        self._folders[0].mkdir(parents=True, exist_ok=True)

    def load(self, job: Job) -> Replies:
        replies: Replies = {}
        for folder in self._folders:
            for reply in _replies_in(_file_of(job, folder)):
                replies[reply.key, reply.model] = reply
                for model in self._same_models.get(reply.model, ()):
                    replies[reply.key, model] = reply
        return replies

    def store(self, job: Job, reply: StoredReply) -> None:
        with open(_file_of(job, self._folders[0]), "ab") as file:
            file.write(b"\n" + encode_line(_to_json(reply)))  # The first newline ends a line that a crash cut short.


def reply_files_of(run_folder: Path, manifest: Manifest) -> ReplyFiles:
    """Returns the folders in which this run stores its replies."""
    return ReplyFiles(
        (run_folder / folder for folder in manifest.cache_folders),
        (version.fingerprints for version in manifest.code_versions),
        lacks_fingerprints=manifest.quirks.replies_lack_fingerprints,
    )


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
        with contextlib.suppress(ValueError, LookupError, TypeError):  # A line that was cut short is skipped.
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
