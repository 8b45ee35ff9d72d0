"""A model that is a function of the user's own."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from reflexion_gym.core.call_context import CallContext, current_context, in_context
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.metering import UsageCollector
from reflexion_gym.core.roles import ChatModel, Message
from reflexion_gym.core.usage import Completion, whole_usage
from reflexion_gym.models.settings import ModelSettings


class FunctionProvider:
    """Calls the user's function, and passes it only the sampling parameters that it takes.

    Args:
        function: Takes the messages, and returns a text or a `Completion`.
        settings: The model's settings.
    """

    def __init__(self, function: ChatModel, settings: ModelSettings) -> None:
        self._function, self._settings = function, settings
        parameters = inspect.signature(function).parameters
        open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        self._accepted = None if open_ended else set(parameters)

    def complete(self, messages: Sequence[Message], sampling: Mapping[str, Any]) -> Completion:
        accepted = {name: value for name, value in sampling.items() if self._accepted is None or name in self._accepted}
        outer = current_context()
        inner = UsageCollector(outer.meter)  # If it calls a Model in turn, that call counts, and counts once.
        try:
            with in_context(CallContext(inner, outer.pacer)):
                answer = self._function(messages, **accepted)
            if not isinstance(answer, Completion | str):
                raise ConfigError(f"A model must return a Completion or a str, not {type(answer).__name__}.")
        except BaseException:
            for usage in inner.spent:
                outer.meter.charge(usage)
            raise
        if isinstance(answer, str):
            answer = Completion(str(answer), getattr(answer, "usage", None), cut_off=getattr(answer, "cut_off", False))
        return dataclasses.replace(answer, usage=self._settings.priced(whole_usage(answer.usage, inner.spent)))
