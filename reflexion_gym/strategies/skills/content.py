"""What a skill holds, whichever file it came from."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import MemoryItem
from reflexion_gym.strategies.skills.pool import ExamplePool


class Source(NamedTuple):
    """A task that a skill was learnt from. By `digest` it is known again under another id.

    `fixed` says whether the note on that task was followed by a success, where that is known. `opening` is a hash of
    its first observation, if that alone tells the task from others. By that it is known in any env.
    """

    task_id: str
    digest: str
    fixed: bool | None = None
    opening: str | None = None


class SkillContent(NamedTuple):
    """All that a skill holds."""

    text: str
    items: Sequence[MemoryItem] = ()
    pools: Sequence[ExamplePool] = ()
    sources: Mapping[str, Source] = {}
    evidence: Mapping[str, Any] | None = None

    def digest(self) -> str:
        """Returns a hash of all that decides what a task is told."""
        pools = [
            [pool.count, pool.heading, pool.closing, likeness_of(pool), [example[:2] for example in pool.examples]]
            for pool in self.pools
        ]
        return text_hash(json.dumps([self.text, pools]))


def likeness_of(pool: ExamplePool) -> dict[str, Any] | None:
    """Returns what a file may say of the pool's measure. An address or a function must be given again on loading."""
    if pool.by is None:
        return None
    spec = getattr(pool.by, "spec", pool.by)
    return {"spec": spec} if isinstance(spec, str) else {"function": True}


def task_digest(opening: str, context: Mapping[str, Any]) -> str:
    """Returns the env's own digest of the task's content, or else one of its opening text."""
    of_opening = hashlib.sha256(" ".join(opening.split()).encode(errors="replace")).hexdigest()[:8]
    return str(context.get("task_digest") or of_opening)
