"""The immutable record of one episode."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar

from reflexion_gym.core.transcript import format_feedback, format_steps

EndReason = Literal["finished", "step-limit", "loop", "abandoned", "gave-up", "cut-off", "unknown"]


class _ReadOnlyDict(dict[str, Any]):
    """A dict that cannot be changed. Unlike `MappingProxyType`, it survives pickle, deepcopy and JSON."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A trial's context cannot be changed.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


@dataclass(frozen=True, slots=True)
class Step:
    """One action and its result. `action` is the agent's whole text, `command` what the env made of it.

    `understood` is `None` where the env does not say. `cut_off` marks a reply that hit the model's token limit.
    `diff` is the env's `info["diff"]`: on a trial's last step, what the agent changed in its files.
    `dropped_calls` are the reply's tool calls that the env left out, as it takes only one.
    """

    action: str
    command: str
    observation: str
    reward: float | None = None
    feedback: str | None = None
    trace: str = ""
    understood: bool | None = field(default=None, compare=False)
    cut_off: bool = field(default=False, compare=False)
    diff: str = field(default="", compare=False, repr=False)
    dropped_calls: int = field(default=0, compare=False, repr=False)


def _restore_step(step: Step, state: list[Any]) -> None:
    """Restores a pickled step. An earlier release pickled fewer fields."""
    whole = Step(*state)
    for name in Step.__match_args__:
        object.__setattr__(step, name, getattr(whole, name))


Step.__setstate__ = _restore_step  # type: ignore[attr-defined]  # Python 3.10 would replace a method of the class.


@dataclass(frozen=True, slots=True)
class Verdict:
    """The evaluator's opinion of a trial. It decides on retries, and it can be wrong."""

    passed: bool
    score: float | None = None
    feedback: str = ""


class MemoryItem(NamedTuple):
    """A piece of a memory's text, such as one lesson, and the ids of the trials that it came from."""

    text: str
    origins: tuple[str, ...]


@dataclass(frozen=True)
class Recall:
    """What one strategy gave a trial: its `note` on the trial before, its part of the `memory`, and the `items`."""

    strategy: str
    note: str
    memory: str
    items: tuple[MemoryItem, ...] = field(default=(), compare=False, repr=False)

    def __setstate__(self, state: Any) -> None:
        """Restores a pickled one. An earlier release pickled a list of the first three fields."""
        vars(self).update(state if isinstance(state, dict) else zip(self.__match_args__, state, strict=False))


@dataclass(frozen=True)
class Trial:
    """One episode on one task.

    `observation` is the opening, without the injected memory. `context` holds public facts about the task.
    `reflections` are all those written for the task before this trial. `success` and `score` are the ground
    truth; they are `None` in a blinded trial. `verdict` is `None` only in the trial that an evaluator is given.
    `memory` is the whole text that stood in front of the opening, and
    `recalls` say which strategy gave what. `note` is set only in the past that a strategy is shown.
    `closing_notes` are, by strategy, the notes on a task's last trial that were written for later tasks.
    `id` is unique within its run or store, `parent` is the id of the trial that it retries, and `started` is its time
    in ISO 8601, where that is known. These three play no part in whether two trials are equal.
    `solution` is the task's right answer. Only a learner in `learn` sees one, on a training task's last trial.
    """

    task_id: str
    number: int
    instructions: str
    observation: str
    context: Mapping[str, Any] = field(default_factory=dict, hash=False)
    reflections: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    end_reason: EndReason = "finished"
    verdict: Verdict | None = None
    success: bool | None = None
    score: float | None = None
    memory: str = ""
    recalls: tuple[Recall, ...] = ()
    note: str = ""
    closing_notes: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    id: str = field(default="", compare=False, repr=False)
    parent: str | None = field(default=None, compare=False, repr=False)
    started: str | None = field(default=None, compare=False, repr=False)
    solution: str | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "context", _ReadOnlyDict(self.context))
        object.__setattr__(self, "reflections", tuple(self.reflections))
        object.__setattr__(self, "steps", tuple(self.steps))
        object.__setattr__(self, "recalls", tuple(self.recalls))

    @property
    def answer(self) -> str:
        """The last command."""
        return self.steps[-1].command if self.steps else ""

    @property
    def passed(self) -> bool:
        """Whether the evaluator passed it."""
        return self.verdict is not None and self.verdict.passed

    @property
    def transcript(self) -> str:
        """The opening, the steps and the verdict, as text for a prompt."""
        result = f"Result: {'The attempt passed.' if self.passed else format_feedback(self)}" if self.verdict else ""
        return "\n".join(filter(None, [self.observation.strip(), format_steps(self), result]))


AnyTrial = TypeVar("AnyTrial", bound=Trial)


def changed(trial: AnyTrial, **fields: Any) -> AnyTrial:
    """Returns what `dataclasses.replace` would, for fields that are in their final form. It skips `__init__`."""
    copy = object.__new__(type(trial))
    vars(copy).update(vars(trial), **fields)
    return copy


def blinded(trial: Trial) -> Trial:
    """Returns the trial without anything that only the env can know."""
    steps = tuple(replace(step, reward=None, feedback=None) for step in trial.steps)
    return changed(trial, steps=steps, success=None, score=None)
