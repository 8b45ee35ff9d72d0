"""`Skill`, a frozen memory, and the making of one from what strategies have learnt."""

from __future__ import annotations

import functools
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from reflexion_gym.core.errors import ConfigError, DataError, ReflexionWarning
from reflexion_gym.core.naming import opening_digest, text_hash
from reflexion_gym.core.transcript import shortened
from reflexion_gym.core.trial import MemoryItem, Recall, Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.skills.content import (
    DroppedText,
    Label,
    Original,
    SkillContent,
    SkillItem,
    Source,
    task_digest,
)
from reflexion_gym.strategies.skills.file_format import read_skill, write_skill
from reflexion_gym.strategies.skills.pool import Example, ExamplePool
from reflexion_gym.strategies.strategy import Recollection, Strategy

if TYPE_CHECKING:
    from reflexion_gym.models.embeddings import EmbeddingsLike

MAX_CHARACTERS = 100_000
_ROOM_FOR_EXAMPLES = 32_000
FILES_OUT_OF_REACH = (
    "This skill has scripts or references, and the agent gets only its text. An agent in a workspace gets them "
    "all. For another agent, put what it needs into the text, or hand it skill.files yourself."
)
_LEARNED_HERE = "This skill was learnt on a task that is now played, so results are too high. Use other tasks."
_SHORTEST_EXAMPLE = 200  # that is worth showing, once it has lost its middle
_AROUND_AN_EXAMPLE = 10  # for the blank line before it and the mark of its gap
_FIRST_LOOKS = 12
_MOST_OPENINGS = 500


class SkillTooLong(ConfigError):
    """A skill's text is past the bound."""


class Skill(Strategy):
    """A frozen memory. It tells a trial something, and learns nothing more.

    A text of more than 100,000 characters is refused. Examples get 32,000 more, and lose their middle if need be.

    Args:
        text: What every task is told.
        pools: Examples, of which each task is shown the closest after the text.

    Attributes:
        items: The pieces of the text. Each has its `text`, and as `origins` the ids of the trials that it came from.
            A tested rule also has how many training tasks it `fixed` and `broke`, and on how many it was `tried`.
        dropped: The parts of your file that `learn` took out, each with its `text`, its `reason` and those counts.
        files: The scripts and references of a `SKILL.md`, as bytes by their paths.
        sources: The task of each trial that the skill was learnt from.
        evidence: What its test found, or `None` if it is untested. If you edit a skill, it is marked as untested.

    Examples:
        >>> Skill("Write state names in lower case.").text_for("how large is Texas")
        'Write state names in lower case.'
    """

    name = "skill"
    scope = "none"
    uses_model = False

    text: str
    items: tuple[SkillItem, ...]
    dropped: tuple[DroppedText, ...]
    files: Mapping[str, bytes]
    _original: Original | None
    _label: Label | None
    pools: tuple[ExamplePool, ...]
    sources: Mapping[str, Source]
    evidence: Mapping[str, Any] | None

    def __init__(self, text: str = "", *, pools: Iterable[ExamplePool] = ()) -> None:
        if not isinstance(text, str):
            raise ConfigError(f"A Skill takes a text, not {type(text).__name__}. For a file, use Skill.load(path).")
        items = text.items if isinstance(text, Recollection) else ()
        text = str(text).replace("\r\n", "\n").replace("\r", "\n").strip()
        if len(text) > MAX_CHARACTERS:
            raise SkillTooLong(f"A skill has at most {MAX_CHARACTERS:,} characters, not {len(text):,}. Shorten it.")
        vars(self).update(
            text=text,
            items=tuple(SkillItem(*item) for item in items if item.text in text),
            pools=tuple(pool for pool in pools if pool.examples),
            sources={},
            evidence=None,
            files={},
            dropped=(),
            _original=None,
            _label=None,
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, by: EmbeddingsLike | None = None) -> Skill:
        """Reads a skill. No code of it is run.

        Args:
            path: A folder with a `SKILL.md`, a lessons file, or any other Markdown file.
            by: The measure of likeness, if the examples were recalled by a function or a server of your own.
        """
        content = read_skill(Path(path).expanduser(), by)
        try:
            return skill_of(content)
        except SkillTooLong as error:
            raise DataError(f"{path}: {error}") from None

    def save(self, path: str | os.PathLike[str], *, description: str | None = None) -> Path:
        """Writes a folder in the Agent Skills format, and returns it. A file that a person wrote is never replaced.

        Args:
            path: The folder, which also gives the skill its name. In `"skills/{name}"`, the skill's own name is put in.
            description: Tells an agent program when to use the skill. By default it is made from the training tasks.
        """
        return write_skill(Path(path).expanduser(), self._content, description)

    @property
    def diff(self) -> str:
        """What `learn` has changed in the file that it was given, as a unified diff."""
        return self._content.diff()

    def text_for(self, opening: str) -> str:
        """Returns what a task is told.

        Args:
            opening: The task's first observation.
        """
        if self.files:
            warnings.warn(FILES_OUT_OF_REACH, ReflexionWarning, stacklevel=2)
        return told(self, opening)

    def recall(self, opening: Trial, past: Past) -> str:
        if self.was_learned_on(opening.task_id, opening.observation, opening.context):
            warnings.warn(_LEARNED_HERE, ReflexionWarning, stacklevel=1)
        return self._recollection(opening.observation)

    def freeze(self, past: Past) -> Skill:
        return self

    def was_learned_on(self, task_id: str, opening: str, context: Mapping[str, Any]) -> bool:
        """Returns whether the skill was learnt on this task.

        Args:
            task_id: The task's id. For a game it must match too, since two games can open alike.
            opening: The task's first observation.
            context: The env's facts about the task.
        """
        if not self.sources:
            return False
        if task_id in self._task_ids_by_digest.get("", ()):  # A source that was written by hand has only an id.
            return True
        known_as = opening_digest(opening), _within_its_group(opening, context), context.get("question_digest")
        if not self._openings.isdisjoint(known_as):
            return True
        if "task_digest" not in context:
            return task_id in self._task_ids_by_digest.get(task_digest(opening, context), ())
        # A source without an `opening` has the digest of the env, of an import or of a store.
        digests = task_digest(opening, context), task_digest(opening, {}), text_hash(opening)[:8]
        return any(digest in self._task_ids_by_digest for digest in digests)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides what a task is told."""
        return self._content.digest()

    @property
    def is_empty(self) -> bool:
        return not self.text and not self.pools

    @property
    def _measures(self) -> list[object]:
        return [getattr(pool.by, "spec", pool.by) for pool in self.pools]

    @property
    def _content(self) -> SkillContent:
        history = self.sources, self.evidence, self.files, self.dropped, self._original, self._label
        return SkillContent(self.text, self.items, self.pools, *history)

    @functools.cached_property
    def _task_ids_by_digest(self) -> dict[str, set[str]]:
        ids: dict[str, set[str]] = {}
        for source in self.sources.values():
            ids.setdefault(source.digest, set()).add(source.task_id)
        return ids

    @functools.cached_property
    def _openings(self) -> frozenset[str]:
        return frozenset(source.opening for source in self.sources.values() if source.opening)

    def _recollection(self, opening: str) -> Recollection:
        paragraphs, items = list[str](), [MemoryItem(item.text, item.origins) for item in self.items]
        for pool in self.pools:
            room = _ROOM_FOR_EXAMPLES - len(_joined([*paragraphs, pool.heading, pool.closing]))
            if shown := _fitted(pool.closest(opening), room):
                paragraphs += [pool.heading, *(item.text for item in reversed(shown)), pool.closing]
                items += shown
        return Recollection(_joined([self.text, *paragraphs]), items=items)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("A Skill cannot be changed. Make a new one, as in Skill(text).")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Skill) and (self.fingerprint, self._measures) == (other.fingerprint, other._measures)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        examples = sum(len(pool.examples) for pool in self.pools)
        return f"<Skill of {len(self.text):,} characters and {examples:,} examples>"


SkillLike = Skill | str | os.PathLike[str]


def as_skill(skill: SkillLike) -> Skill:
    if not isinstance(skill, Skill | str | os.PathLike):
        raise ConfigError(f"skill must be a Skill or its path, not {type(skill).__name__}.")
    return skill if isinstance(skill, Skill) else Skill.load(skill)


def skill_of(content: SkillContent) -> Skill:
    """Returns the skill with this content. An item that its text no longer has is left out."""
    skill = Skill(content.text, pools=content.pools)
    vars(skill).update(
        items=tuple(item for item in content.items if item.text in skill.text),
        sources=content.sources,
        evidence=content.evidence,
        files=content.files,
        dropped=tuple(content.dropped),
        _original=content.original,
        _label=content.label,
    )
    # Worked out now, since each trial gets a copy of the skill.
    vars(skill).update(
        _task_ids_by_digest=skill._task_ids_by_digest, _openings=skill._openings, fingerprint=skill.fingerprint
    )
    return skill


def told(skill: Skill, opening: str) -> str:
    return str(skill._recollection(opening))


def content_of(skill: Skill) -> SkillContent:
    return skill._content


def with_history(skill: Skill, **changes: Any) -> Skill:
    """Returns the skill with other fields of its `SkillContent`, such as its `sources` or its `evidence`."""
    return skill_of(skill._content._replace(**changes))


def combined(skills: Sequence[Skill], sources: Mapping[str, Source]) -> Skill:
    """Returns one skill with the texts, pools, files and sources of all, and with these sources too."""
    content = SkillContent(
        _joined(each.text for each in skills),
        [item for each in skills for item in each.items],
        [pool for each in skills for pool in each.pools],
        {trial_id: source for each in skills for trial_id, source in each.sources.items()} | dict(sources),
        files={path: data for each in skills for path, data in each.files.items()},
    )
    return skill_of(content)


def _fitted(examples: Sequence[Example], room: int) -> list[MemoryItem]:
    """Returns the examples within so many characters. Short ones stay whole, and long ones share what is left."""
    lengths = [len(example.text) + len("\n\n") for example in examples]
    if sum(lengths) <= room:
        return [MemoryItem(example.text, example.origins) for example in examples]
    closest = examples[: max(0, room // (_SHORTEST_EXAMPLE + _AROUND_AN_EXAMPLE))]
    texts: dict[int, str] = {}
    for position in sorted(range(len(closest)), key=lengths.__getitem__):
        texts[position] = shortened(closest[position].text, room // (len(closest) - len(texts)) - _AROUND_AN_EXAMPLE)
        room -= len(texts[position]) + len("\n\n")
    return [MemoryItem(texts[position], example.origins) for position, example in enumerate(closest)]


def _joined(paragraphs: Iterable[str]) -> str:
    return "\n\n".join(filter(None, paragraphs))


def frozen_by_asking(recall: Callable[[Trial], Recall], past: Past) -> Skill:
    """Returns the skill of a strategy that has no `freeze`, from what it recalls for the tasks that it has seen.

    If that is one text for all, it is the skill. Else a new task is told what the one most like it would be told.
    """
    openings = list({trial.observation: _opening_of(trial) for trial in past}.values())[-_MOST_OPENINGS:]
    openings = openings or [Trial("", 1, "", "")]
    first_looks = [recall(opening) for opening in openings[:: max(1, len(openings) // _FIRST_LOOKS)]]
    if len({each.memory for each in first_looks}) == 1:
        return Skill(Recollection(first_looks[0].memory, items=first_looks[0].items))
    recalls = {opening.observation: recall(opening) for opening in openings}
    examples = [
        (opening, each.memory, [origin for item in each.items for origin in item.origins])
        for opening, each in recalls.items()
    ]
    return Skill(pools=[ExamplePool(examples, count=1)])


def sources_of(trials: Iterable[Trial]) -> dict[str, Source]:
    """Returns the task of each trial, by the trial's id."""
    sources, tasks_by_opening = {}, defaultdict[str, set[str]](set)
    for trial in trials:
        opening = _within_its_group(trial.observation, trial.context)
        tasks_by_opening[opening].add(trial.task_id)
        digest = task_digest(trial.observation, trial.context)
        sources[trial.id] = Source(trial.task_id, digest, None, opening if _is_known_by_its_opening(trial) else None)
    # Where most tasks open alike, as in "Guess my number", the opening tells nothing.
    most = max(1, sum(map(len, tasks_by_opening.values())) / 2)
    return {
        trial_id: source._replace(opening=None) if len(tasks_by_opening[source.opening or ""]) > most else source
        for trial_id, source in sources.items()
    }


def _within_its_group(opening: str, context: Mapping[str, Any]) -> str:
    """Returns a hash of the opening. Tasks that their env puts in different groups differ, even if they read alike."""
    return opening_digest(opening + str(context.get("group_digest", "")))


def _is_known_by_its_opening(trial: Trial) -> bool:
    """Two games may open alike and go on differently. A question cannot, and of an import we know nothing else."""
    is_one_question = len(trial.steps) == 1 and trial.end_reason == "finished"
    is_imported = trial.end_reason == "unknown"
    return bool(trial.observation.strip()) and (is_one_question or is_imported or "task_digest" in trial.context)


def _opening_of(trial: Trial) -> Trial:
    return Trial(trial.task_id, 1, trial.instructions, trial.observation, trial.context)
