"""Checking that a strategy gives text, and that it depends on nothing but its arguments."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from reflexion_gym.core.errors import ReflexionError
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.roles import Message
from reflexion_gym.core.rules import Rules
from reflexion_gym.core.trial import Step, Trial, Verdict
from reflexion_gym.loop.building import build_loop
from reflexion_gym.loop.trial_loop import DueNote, TrialLoop
from reflexion_gym.models.model import Model, ModelLike, as_model
from reflexion_gym.strategies.resolving import StrategyLike, strategies_of
from reflexion_gym.strategies.strategy import Strategy

_ODD_TEXT = "{0} {x} %s \\ ' \" \u00e9 \u4e2d \U0001f600\n\n" + "long " * 2000
# Each task's opening, and how each of its trials ends. A trial that was given up has no steps.
_TASKS = (
    ("Name a prime above 20.", ("passed",)),
    ("Put a mug on the desk.", ("failed", "failed", "passed")),
    ("Name a prime above 50.", ("gave-up", "failed", "failed")),
    (_ODD_TEXT, ("failed", "passed")),
    ("", ("failed", "gave-up", "passed")),
    ("Put a pen on the desk.", ("failed", "passed")),
)
_STATE = (
    "It keeps state, or draws on chance or the clock, so a resume or another worker would change the results. "
    "Work everything out from `past`, and seed any randomness from the trial."
)


def check_strategy(strategy: StrategyLike, *, model: ModelLike | None = None) -> None:
    """Checks that a strategy returns text, and always returns the same for the same trials.

    It takes the strategy through a few made-up tasks. It replaces the strategy's model, so no real model is called.

    Args:
        strategy: A `Strategy`, its name, or a list of them.
        model: The replacement for the strategy's model. Pass one if the strategy needs replies in a certain format. It
            must always give the same reply to the same messages.

    Raises:
        AssertionError: With the first rule that the strategy breaks.
    """
    stand_in = as_model(_reply if model is None else model, "check_strategy")
    try:
        for part in strategies_of(strategy):
            if isinstance(getattr(part, "model", None), Model):
                vars(part)["model"] = stand_in
            _check_part(part, stand_in)
    except ReflexionError as error:
        raise AssertionError(str(error)) from error


def _check_part(strategy: Strategy, model: Model) -> None:
    """Plays the tasks, then repeats every call in reverse order as a resumed run would, and compares the results."""
    reflector = _Reflector()
    loop = _loop(strategy, model, (), reflector, None)
    calls: list[tuple[str, Callable[[], object], object]] = []
    for position, (observation, endings) in enumerate(_TASKS):
        task_id = f"task-{position}"
        for ending in endings:
            for due in loop.notes_due(task_id):
                loop.keep_note(due, note := due.write())
                calls.append(("note", functools.partial(_text_of, due), note.text))
            opening = loop.begin(task_id, observation, {}, {}).opening
            resume = functools.partial(
                _memory_on_resume, strategy, model, list(loop.memory), opening, loop.history.stream
            )
            calls.append(("recall", resume, opening.memory))
            loop.record(_ended(opening, ending))
    if reflector.was_asked and strategy.scope == "task" and not any(trial.memory for trial in loop.memory):
        raise AssertionError(
            f"{strategy.name} pays for reflections and shows none. `opening.reflections` has only the notes that are "
            "the reflector's own words, so read any others from `past`."
        )
    for method, again, first in reversed(calls):
        if (second := again()) != first:
            raise AssertionError(
                f"{strategy.name}.{method} gave {first!r:.80} and then {second!r:.80} for the same trials. {_STATE}"
            )


class _Reflector:
    was_asked = False

    def __call__(self, trial: Trial) -> str:
        self.was_asked = True
        return f"A reflection on trial {trial.number}."


def _text_of(due: DueNote) -> str:
    return due.write().text


def _memory_on_resume(strategy: Strategy, model: Model, history: Sequence[Trial], opening: Trial, stream: str) -> str:
    loop = _loop(strategy, model, history, _Reflector(), stream)
    return loop.begin(opening.task_id, opening.observation, {}, {}).opening.memory


def _loop(
    strategy: Strategy, model: Model, history: Sequence[Trial], reflector: _Reflector, stream: str | None
) -> TrialLoop:
    return build_loop(
        [strategy],
        Rules(3),
        evaluator=lambda trial: trial.verdict,
        reflector=reflector,
        window=3,
        model=model,
        history=history,
        name_trial=lambda task_id, number: f"{task_id}/{number}",
        stream=stream,
    )


def _ended(opening: Trial, ending: str) -> Trial:
    if ending == "gave-up":
        return replace(opening, end_reason="gave-up", verdict=Verdict(False, 0.0))
    actions = ["look", f"answer {opening.number}"][-opening.number :]
    steps = tuple(Step(action, action, "Nothing happens.") for action in actions)
    verdict = Verdict(True) if ending == "passed" else Verdict(False, feedback="Wrong.")
    return replace(opening, steps=steps, verdict=verdict)


def _reply(messages: Sequence[Message]) -> str:
    return f"A reply, {text_hash(json.dumps(list(messages)))}."
