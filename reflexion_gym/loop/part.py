"""`Part`: one strategy as the loop calls it, with its model, its reflector and its window."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NoReturn

from reflexion_gym.core.errors import ConfigError, ReflexionError
from reflexion_gym.core.event_loop import wait_for
from reflexion_gym.core.trial import Trial
from reflexion_gym.loop.role import Role
from reflexion_gym.models.faults import is_fatal_sdk_error
from reflexion_gym.models.model import Model, as_model
from reflexion_gym.strategies.last_attempt import LastAttempt
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.reflexion import Reflexion
from reflexion_gym.strategies.strategy import Strategy, spans_tasks, writes_notes


class Part:
    def __init__(self, strategy: Strategy, reflector: Role | None, model: Any, window: int) -> None:
        self.name, self.spans_tasks, self.writes_notes = strategy.name, spans_tasks(strategy), writes_notes(strategy)
        self.reflects = type(strategy) is Reflexion  # Its notes are `Trial.reflections`.
        self.stays_beside_given_reflections = self.spans_tasks or type(strategy) is LastAttempt
        self._strategy = bound = copy.copy(strategy)
        is_used = strategy.uses_model and not self.reflects
        if is_used and reflector and isinstance(reflector.own_model, Model):
            model = reflector.own_model
        offered = {
            "model": as_model(model, self.name) if is_used and model is not None else _Lacking(self.name, "model"),
            "reflector": reflector or _Lacking(self.name, "reflector"),
            "window": window,
        }
        vars(bound).update({name: value for name, value in offered.items() if getattr(bound, name, None) is None})
        if strategy._needs and isinstance(needed := getattr(bound, strategy._needs), _Lacking):
            needed()
        # Without a Model in reach, a note may have been paid for where we cannot see it.
        self.may_hide_usage = is_used and reflector is None and not isinstance(bound.model, Model)

    def note(self, trial: Trial, past: Past) -> str:
        if self.reflects:  # What the reflector raises is the reflector's error.
            return self._strategy.note(trial, past)
        return self._text(self._strategy.note, f"note on trial {trial.number} of {trial.task_id}", trial, past)

    def recall(self, opening: Trial, past: Past) -> str:
        return str(self._text(self._strategy.recall, "recall", opening, past))

    def _text(self, method: Callable[[Trial, Past], Any], what: str, trial: Trial, past: Past) -> str:
        try:
            text = wait_for(method(trial, past))
        except Exception as error:
            if isinstance(error, ReflexionError) or is_fatal_sdk_error(error):
                raise
            raise ReflexionError(f"The strategy {self.name} raised {error!r:.200} in its {what}.") from error
        if not isinstance(text, str):
            advice = "Return its .text." if hasattr(text, "text") else 'Return a str, or "" for nothing.'
            raise ReflexionError(f"The strategy {self.name} returned {type(text).__name__} as its {what}. {advice}")
        return text


class _Lacking:
    def __init__(self, strategy: str, what: str) -> None:
        self._strategy, self._what = strategy, what

    def __bool__(self) -> bool:
        return False

    def __call__(self, *arguments: Any, **sampling: Any) -> NoReturn:
        raise ConfigError(
            f"The strategy {self._strategy} needs a {self._what}, and has none. Pass {self._what}= (--{self._what}), "
            "and leave its uses_model at True."
        )
