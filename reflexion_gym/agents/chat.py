"""What `react` and `cot` share: one chat with a model per episode."""

from __future__ import annotations

from abc import ABC, abstractmethod

from reflexion_gym.agents.sampling import temperature_for
from reflexion_gym.core.roles import Info, Message
from reflexion_gym.core.usage import Reply
from reflexion_gym.models.fitting import complete_within_context
from reflexion_gym.models.model import ModelLike, as_model
from reflexion_gym.text.replies import own_turn, split_answer, stated_answer


class ChatAgent(ABC):
    """Each prompt extends the one before, so servers can cache it. If the chat outgrows the model's context,
    the oldest steps are left out; the task and the memory never are.
    """

    _name: str
    _default_instructions: str
    _first_turn: str
    _own_part = staticmethod(own_turn)

    def __init__(self, model: ModelLike | None) -> None:
        self.model = as_model(model, f"The {self._name} agent")
        self._opening: list[Message] = []
        self._steps: list[tuple[str, str]] = []
        self._last_reply = ""
        self._omitted = 0

    @abstractmethod
    def _action(self, reply: str, info: Info) -> str:
        """What the env gets of the model's reply."""

    def __call__(self, observation: str, info: Info) -> str:
        if info.get("step") == 0 or not self._opening:
            self._opening = self._opening_messages(observation, info)
            self._steps, self._omitted, steps = [], 0, []
        else:
            steps = [*self._steps, (self._last_reply, observation)]
        completion, self._omitted = complete_within_context(
            lambda omit: self.model(self._messages(steps, omit), temperature=temperature_for(info)),
            len(steps) - 1,  # Without the latest step the model would not know what it is answering.
            self._omitted,
        )
        # Kept only now, so that a call that raised can simply be made again.
        self._steps, self._last_reply = steps, self._own_part(completion.text)
        return self._action(self._last_reply, info)

    @classmethod
    def _opening_messages(cls, observation: str, info: Info) -> list[Message]:
        return [
            {"role": "system", "content": info.get("instructions") or cls._default_instructions},
            {"role": "user", "content": observation + cls._first_turn},
        ]

    def _messages(self, steps: list[tuple[str, str]], omit: int) -> list[Message]:
        system, task = self._opening
        if omit:
            task = {**task, "content": f"{task['content']}\n\n(Your first {omit} steps are not shown.)"}
        messages = [system, task]
        for reply, observation in steps[omit:]:
            messages.append({"role": "assistant", "content": reply or "(no reply)"})
            messages.append({"role": "user", "content": f"Observation: {observation}"})
        return messages


def picks_out_commands(info: Info) -> bool:
    """Whether the env finds the command in a whole reply. One that reports no command does not."""
    return "command" in info and not info.get("unparsed")


def answer_alone(reply: str) -> str:
    """For an env that takes an action as it is. The reasoning goes into the trace."""
    answer = split_answer(reply)[1]
    stated = stated_answer(answer) if answer is not None else stated_answer(reply) if "```" in reply else reply
    return reply if stated == reply else Reply(stated, trace=reply)
