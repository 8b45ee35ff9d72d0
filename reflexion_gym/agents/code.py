"""An agent that answers a programming task with one reply."""

from __future__ import annotations

from reflexion_gym.agents.chat import reply_in, temperature_for
from reflexion_gym.core.roles import Info, Message
from reflexion_gym.core.usage import marked_if
from reflexion_gym.models.model import ModelLike, as_model

# After a long memory, models forget the instructions and think aloud through several versions.
_REMINDER = "\n\nReply with one code block, and nothing else."


class CodeAgent:
    """Answers a programming task with one call of its model.

    It sends the env's instructions and the observation, and returns the whole reply. The env finds the program in it.

    Args:
        model: The model that it calls: a model's name, a `Model`, or a function of the messages.
    """

    prompt = "Solve the task. Reply with the complete program in one fenced code block."

    def __init__(self, model: ModelLike | None) -> None:
        self.model = as_model(model, "The code agent")

    def __call__(self, observation: str, info: Info) -> str:
        """Asks the model for a program.

        Args:
            observation: The task, with any memory in front of it.
            info: The env's `info`, whose `instructions` become the system prompt.
        """
        messages = self._opening_messages(
            observation, {**info, "instructions": info.get("instructions") or self.prompt}
        )
        completion = self.model(messages, temperature=temperature_for(info))
        return marked_if(completion.cut_off, reply_in(completion))

    @classmethod
    def _opening_messages(cls, observation: str, info: Info) -> list[Message]:
        return [
            {"role": "system", "content": info.get("instructions") or cls.prompt},
            {"role": "user", "content": observation + (_REMINDER if info.get("memory") else "")},
        ]

    @classmethod
    def _read(cls, reply: str, info: Info, asked: str) -> tuple[str, str]:
        return reply, reply
