"""`MemoryStore`."""

from __future__ import annotations

import datetime
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from reflexion_gym.core.budget import Budget
from reflexion_gym.core.errors import ConfigError, require_count, require_dollars, require_flag, unknown_name
from reflexion_gym.core.log import new_trial_id
from reflexion_gym.core.naming import text_hash, time_now
from reflexion_gym.core.trial import Recall, Trial, Verdict
from reflexion_gym.loop.bound_strategy import BoundStrategy
from reflexion_gym.loop.role import Role, build_role
from reflexion_gym.memory import control, jsonl, recording
from reflexion_gym.memory.database import Database, NotADatabase
from reflexion_gym.memory.evidence import MemorySummary
from reflexion_gym.memory.holdout import Holdout, require_share
from reflexion_gym.memory.items import Item, Recalled, item_of, marked_as_data
from reflexion_gym.memory.noting import NotesWritten, NoteWriter
from reflexion_gym.memory.past import StoredPast, entries_of
from reflexion_gym.memory.rows import DEFAULT_NAMESPACE, Namespace, locked_trial, namespace_id, namespace_now
from reflexion_gym.memory.schema import PENDING, READY, SET_ASIDE
from reflexion_gym.models.model import Model, ModelLike, as_model, has_no_price
from reflexion_gym.plumbing.event_loop import in_thread
from reflexion_gym.registry.strategies import strategy_factories
from reflexion_gym.replies.chats import Chat, steps_in, task_in
from reflexion_gym.strategies.named import StrategyLike, name_of, strategies_of, wants_reflector
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.skills.skill import Skill, combined, sources_of
from reflexion_gym.strategies.strategy import Strategy

_USUAL_STRATEGY = "examples"


class MemoryStore:
    """Memory for a running service. Threads, processes and hosts may share it. docs/memory.md is the guide.

    Args:
        location: An SQLite file, which is made if need be, or a `postgresql://` URL, which needs the extra `postgres`.
        strategy: A name, a `Strategy` or a list of them. By default it is the one that the store was last used with,
            and for a new store `examples`.
        model: The model that writes the notes. Recalling and recording need none.
        reflector: The reflector of a strategy that asks for one, as a function or a registered name.
        window: How many of the latest reflections such a strategy shows.
        holdout: The share of requests that get no memory, so that `summary` can compare.
        seed: Seeds the draw of those requests.
        review: Whether what is learnt is recalled only after `approve`.

    Examples:
        >>> import tempfile
        >>> store = MemoryStore(f"{tempfile.mkdtemp()}/memory.db")
        >>> trial_id = store.record(store.recall("Where is my parcel?"), "Ask for the order's number.")
        >>> store.feedback(trial_id, True)
        >>> store.recall("My parcel is late.").items[0].origins == (trial_id,)
        True
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        strategy: StrategyLike | None = None,
        model: ModelLike | None = None,
        reflector: Any = "llm",
        window: int = 3,
        holdout: float = 0.0,
        seed: int = 0,
        review: bool = False,
    ) -> None:
        given = None if strategy is None else strategies_of(strategy)
        self._review, self._window = require_flag("review", review), require_count("window", window)
        share, seed = require_share(holdout), require_count("seed", seed, 0)
        self._model, self._reflector = model, reflector
        self._database = _opened(location)
        self._holdout = Holdout(self._database, share, seed)
        self._strategies = self._last_used() if given is None else given
        self._has_told_its_strategy = not given
        self._readers = [BoundStrategy(each, _NO_REFLECTOR, _NO_MODEL, self._window) for each in self._strategies]

    def recall(self, task: str | Chat, *, namespace: str = DEFAULT_NAMESPACE) -> Recalled:
        """Returns what the memory has for a task.

        Args:
            task: The task's text, or chat messages, of which the user's last is the task.
            namespace: The part of the store to use. Namespaces never see each other.
        """
        return self._recall(task_in(task), namespace, held_out=None)

    def record(self, recalled: Recalled, answer: str | Chat) -> str:
        """Stores what the agent did, and returns the trial's id. Recording the same recall again changes nothing.

        Args:
            recalled: What `recall` returned for this request.
            answer: The agent's answer, as text or as chat messages.
        """
        if not isinstance(recalled, Recalled):
            raise ConfigError(f"record takes what recall returned, and not {type(recalled).__name__}.")
        steps = [
            replace(step, observation=step.observation.replace(recalled.text.strip(), "")) for step in steps_in(answer)
        ]
        trial = replace(_opening(recalled.task), steps=tuple(steps), id=recalled.trial_id, started=time_now())
        self._add(trial, recalled.recalls, self._circumstances(recalled, trial))
        return trial.id

    def feedback(self, trial_id: str, passed: bool, text: str = "") -> None:
        """Says how a trial went, at any time and from any process. It replaces earlier feedback, and its lessons.

        Args:
            trial_id: The id that `record` returned.
            passed: Whether the answer was right.
            text: A comment, which strategies read.
        """
        if not isinstance(passed, bool | np.bool_) or not isinstance(text, str):
            raise ConfigError(
                f"feedback takes an id, True or False, and perhaps a text, not {passed!r:.40} and {text!r:.40}."
            )
        with self._database.writing() as db:
            if (found := locked_trial(db, trial_id)) is None:
                raise control.unknown_id(trial_id)
            recording.give_verdict(db, *found, Verdict(bool(passed), None, text))

    async def arecall(self, task: str | Chat, *, namespace: str = DEFAULT_NAMESPACE) -> Recalled:
        """Does what `recall` does, for async code.

        Args:
            task: The task's text, or chat messages, of which the user's last is the task.
            namespace: The part of the store to use. Namespaces never see each other.
        """
        return await in_thread(lambda: self.recall(task, namespace=namespace))

    async def arecord(self, recalled: Recalled, answer: str | Chat) -> str:
        """Does what `record` does, for async code.

        Args:
            recalled: What `recall` returned for this request.
            answer: The agent's answer, as text or as chat messages.
        """
        return await in_thread(lambda: self.record(recalled, answer))

    async def afeedback(self, trial_id: str, passed: bool, text: str = "") -> None:
        """Does what `feedback` does, for async code.

        Args:
            trial_id: The id that `record` returned.
            passed: Whether the answer was right.
            text: A comment, which strategies read.
        """
        await in_thread(lambda: self.feedback(trial_id, passed, text))

    def write_notes(
        self,
        *,
        namespace: str | None = None,
        limit: int | None = None,
        max_cost: float | None = None,
        max_tokens_total: int | None = None,
        backlog: int = 0,
        retry: bool = False,
    ) -> NotesWritten:
        """Writes the notes that are due. It is the only method that asks a model.

        A note is due for each trial that was recorded with this strategy and has feedback.

        Args:
            namespace: Only this namespace. By default it takes all.
            limit: The most notes to write.
            max_cost: It stops with the note that reaches this many US dollars.
            max_tokens_total: It stops with the note that reaches this many tokens.
            backlog: How many of the latest other trials to add, as after a change of strategy.
            retry: Whether to add the notes that were set aside.
        """
        key = None if namespace is None else namespace_id(namespace)
        most_notes = _count_or_none("limit", limit)
        budget = Budget(max_cost, _count_or_none("max_tokens_total", max_tokens_total))
        writers = self._writers(max_cost)
        with self._database.writing() as db:
            control.add_to_what_is_due(db, writers.values(), key, require_count("backlog", backlog, 0), retry)
        return NoteWriter(self._database, writers, key, self._review).write(most_notes, budget)

    def items(self, *, namespace: str = DEFAULT_NAMESPACE, search: str = "", state: str = READY) -> list[Item]:
        """Returns the items that can be recalled.

        Args:
            namespace: The part of the store to use. Namespaces never see each other.
            search: Only the items that have all these words.
            state: With `"pending"` it returns those that wait for review. With `"set aside"` it returns the notes that
                kept failing, each with its error as the text.
        """
        if state not in (READY, PENDING, SET_ASIDE):
            raise unknown_name("state", state, (READY, PENDING, SET_ASIDE))
        key = namespace_id(namespace)
        with self._database.reading() as db:
            waiting = [] if state == READY else control.waiting(db, key, list(map(entries_of, self._readers)), state)
        found = self._items_in(key) if state == READY else waiting
        return [item for item in found if all(word in item.text.casefold() for word in search.casefold().split())]

    def approve(self, item_id: str) -> None:
        """Lets an item that waits for review be recalled. To turn one down, `delete` it.

        Args:
            item_id: An id from `items(state="pending")`.
        """
        with self._database.writing() as db:
            control.approve(db, item_id)

    def delete(self, some_id: str) -> None:
        """Deletes a trial or an item, with all that was derived from it. A deleted lesson does not come back.

        Args:
            some_id: The id of the trial or the item.
        """
        control.delete(self._database, some_id, self._items_in)

    def forget(self, *, namespace: str | None = None, before: datetime.date | str | None = None) -> int:
        """Deletes a namespace, or old trials, or the old trials of one namespace. Returns how many trials.

        Args:
            namespace: The namespace. By default `before` applies to all.
            before: Only the trials that are older than this date or time, which is in UTC unless it has a zone.
        """
        if namespace is None and before is None:
            raise ConfigError("Say what to forget, with namespace= (--namespace), before= (--before) or both.")
        return control.forget(self._database, None if namespace is None else namespace_id(namespace), before)

    def namespaces(self) -> list[str]:
        """Returns the names of the namespaces that have been used and not forgotten."""
        with self._database.reading() as db:
            return sorted(
                json.loads(row.name) for row in db.all("SELECT name FROM memory_namespaces WHERE name IS NOT NULL")
            )

    def summary(self, *, namespace: str | None = None) -> MemorySummary:
        """Compares the requests that got memory with those that were held out.

        Args:
            namespace: Only this namespace. By default it takes all.
        """
        with self._database.reading() as db:
            return control.summary(db, None if namespace is None else namespace_id(namespace))

    def skill(self, *, namespace: str = DEFAULT_NAMESPACE) -> Skill:
        """Returns the memory, frozen. It is a copy, which later deletions do not reach.

        Args:
            namespace: The part of the store to use. Namespaces never see each other.
        """
        pasts = list(self._pasts(self._namespace(namespace_id(namespace)), ""))
        skills = [reader.freeze(past) for reader, past in pasts if reader.scope != "task"]
        return combined(skills, sources_of(trial for _, past in pasts for trial in past))

    def close(self) -> None:
        """Closes its connections. A later call opens new ones."""
        self._database.close()

    def __enter__(self) -> MemoryStore:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __deepcopy__(self, memo: object) -> MemoryStore:
        return self

    def __repr__(self) -> str:
        return f"MemoryStore({self._database.name!r}, strategy={name_of(self._strategies)!r})"

    def _recall(self, task: str, name: str, held_out: bool | None) -> Recalled:
        namespace = self._namespace(namespace_id(name))
        held_out = self._holdout.draw() if held_out is None else held_out
        recalls = () if held_out else self._recalls(namespace, task)
        items = tuple(item for recall in recalls for item in _items_of(namespace.id, recall))
        text, share = marked_as_data(recalls), self._holdout.share
        return Recalled(text, items, task, name, held_out, new_trial_id(), share, recalls, namespace.deletions)

    def _recalls(self, namespace: Namespace, task: str) -> tuple[Recall, ...]:
        recalls = []
        for reader, past in self._pasts(namespace, task):
            opening = _opening(task)
            if reader.scope == "task":
                opening = replace(opening, number=len(past) + 1, reflections=past.reflections())
            recalls.append(reader.recall(opening, past, ""))
        return tuple(recall for recall in recalls if recall.memory)

    def _noted_by(self) -> dict[str, str]:
        return {each.name: each.scope for each in self._readers if each.writes_notes}

    def _circumstances(self, recalled: Recalled, trial: Trial) -> recording.Circumstances:
        holdout = recalled.holdout if trial.number == 1 else None  # Only a first attempt counts in the summary.
        return recording.Circumstances(
            recalled.namespace, self._noted_by(), self._review, holdout, recalled.held_out, recalled.deletions
        )

    def _add(self, trial: Trial, recalls: Sequence[Recall], given: recording.Circumstances) -> None:
        with self._database.writing() as db:
            recording.add_trial(db, trial, recalls, given)
            if not self._has_told_its_strategy:
                db.run("UPDATE memory_store SET strategy = :name", name=name_of(self._strategies))
        self._has_told_its_strategy = True

    def _namespace(self, key: str) -> Namespace:
        with self._database.reading() as db:
            return namespace_now(db, key)

    def _pasts(self, namespace: Namespace, task: str) -> Iterator[tuple[BoundStrategy, StoredPast]]:
        return ((reader, StoredPast(self._database, namespace, reader, task)) for reader in self._readers)

    def _items_in(self, key: str) -> list[Item]:
        found: list[Item] = []
        for reader, past in self._pasts(self._namespace(key), ""):
            if reader.scope == "task":
                with self._database.reading() as db:
                    found += control.notes_as_items(db, key, entries_of(reader))
            elif reader.scope == "run":
                skill = reader.freeze(past)
                found += _items_of(key, Recall(reader.name, "", skill.text, skill.items))
                found += (item_of(key, each.text, each.origins) for pool in skill.pools for each in pool.examples)
        return list({item.id: item for item in found if item.text}.values())

    def _writers(self, max_cost: float | None, fallback_model: Any = None) -> dict[str, BoundStrategy]:
        strategies = [each for each, reader in zip(self._strategies, self._readers, strict=True) if reader.writes_notes]
        given = fallback_model if self._model is None else self._model
        model = None if given is None or not strategies else as_model(given, "write_notes")
        if max_cost is not None:
            require_dollars("max_cost", max_cost)
        if max_cost is not None and model is not None and has_no_price(model):
            raise ConfigError(f"max_cost needs a price, and none is known for {model.spec}. Use max_tokens_total.")
        wanted = wants_reflector(strategies, self._reflector, model)
        reflector = build_role("reflector", self._reflector, model) if wanted else None
        return {each.name: BoundStrategy(each, reflector, model, self._window) for each in strategies}

    def _last_used(self) -> Sequence[Any]:
        with self._database.reading() as db:
            name = db.first("SELECT strategy FROM memory_store").strategy or _USUAL_STRATEGY
        # Only a registered name, since any other could make us import whatever the database says.
        return strategies_of(name) if set(name.split("+")) <= strategy_factories().keys() else [_Unknown(name)]


def _opened(location: str | os.PathLike[str]) -> Database:
    try:
        return Database(location)
    except NotADatabase as error:
        path = error.path
    jsonl.migrate(path)
    return Database(location)


def _opening(task: str) -> Trial:
    return Trial(f"task/{text_hash(task)}", 1, "", task, {"task_digest": text_hash(task)[:8]})


def _items_of(namespace: str, recall: Recall) -> list[Item]:
    """A strategy that names no items has given one."""
    return [item_of(namespace, *item) for item in recall.items] or [item_of(namespace, recall.memory, ())]


def _count_or_none(name: str, value: int | None) -> int | None:
    return None if value is None else require_count(name, value)


def _refuse(*arguments: Any) -> NoReturn:
    raise ConfigError("In a MemoryStore, a strategy may ask a model only in its note, and not in its recall.")


class _Unknown(Strategy):
    """Stands for a user's own strategy that was not passed. Feedback and a summary need none."""

    name = "unknown"
    scope = "run"

    def __init__(self, name: str) -> None:
        self._last_name = name

    def note(self, trial: Trial, past: Past) -> str:
        return self.recall(trial, past)

    def recall(self, opening: Trial, past: Past) -> str:
        raise ConfigError(
            f"This store was last used with the strategy {self._last_name}. Pass that as strategy= (--strategy)."
        )


_NO_MODEL = Model(_refuse)
_NO_REFLECTOR = Role("reflector", _refuse)
