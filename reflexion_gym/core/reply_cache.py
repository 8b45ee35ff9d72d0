"""`ReplyCache`: finds the stored reply to a request, so that nothing is paid for twice."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from reflexion_gym.core.usage import Completion

if TYPE_CHECKING:
    from reflexion_gym.core.fingerprints import Fingerprints
    from reflexion_gym.core.metering import Request

ANY_MODEL = "*"  # takes the place of the fingerprint, for a reply that was stored before replies had one


class StoredReply(NamedTuple):
    """A reply that was paid for.

    Args:
        key: The request's digest, and the number of times that it had been made before.
        model: The fingerprint of the model if it is a function of the user's, and else `None`.
        completion: The reply.
        started: When the request was sent.
        seconds: How long the reply took.
        body: The server's whole answer, for a program that asked through the proxy.
    """

    key: str
    model: str | None
    completion: Completion
    started: str | None = None
    seconds: float = 0.0
    body: Mapping[str, Any] | None = None


Replies = dict[tuple[str, str | None], StoredReply]  # by key and model


class Slot(NamedTuple):
    """The place of one call's reply in a cache. `sample` counts the equal requests before it."""

    digest: str
    sample: int
    model: str | None

    @property
    def key(self) -> str:
        return reply_key(self.digest, self.sample)


def reply_key(digest: str, sample: int) -> str:
    """Returns the key of a stored reply. It must never change, or stored replies would be paid for again."""
    return f"{digest}-{sample}"


class ReplyCache:
    """Hands out each stored reply once. So a request that is made twice gets two samples, as it would from a model.

    Args:
        replies: The replies so far. New ones are added to it, so several caches can share it.
        digest_of: Returns what equal requests have in common.
        fingerprints: Tells the user's own models apart, since two functions may have the same name.
    """

    def __init__(
        self, replies: Replies, digest_of: Callable[[Request], str], fingerprints: Fingerprints | None = None
    ) -> None:
        self._replies = replies
        self._digest_of = digest_of
        self._fingerprints = fingerprints
        self._samples: dict[str, int] = {}  # by digest, how many slots were ever taken
        self._released: dict[str, set[int]] = {}
        self._lock = threading.Lock()

    def take_slot(self, request: Request) -> Slot:
        """Returns the first slot for this request that no other call has."""
        digest, model = self._digest_of(request), None
        if request.function is not None and self._fingerprints is not None:
            model = self._fingerprints.of_model(request.function)
        with self._lock:
            if released := self._released.get(digest):
                sample = min(released)
                released.remove(sample)
            else:
                sample = self._samples.get(digest, 0)
                self._samples[digest] = sample + 1
        return Slot(digest, sample, model)

    def release(self, slot: Slot) -> None:
        """Frees the slot of a call that failed, so that its next try is stored where a resume will look for it."""
        with self._lock:
            self._released.setdefault(slot.digest, set()).add(slot.sample)

    def find(self, slot: Slot) -> StoredReply | None:
        key = slot.key
        return self._replies.get((key, slot.model)) or self._replies.get((key, ANY_MODEL))

    def add(self, reply: StoredReply) -> None:
        self._replies[reply.key, reply.model] = reply
