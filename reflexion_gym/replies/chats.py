"""Chat messages as a trial's task or answer."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.roles import Message
from reflexion_gym.core.trial import Step

Chat = Sequence[Mapping[str, Any]]


def checked_chat(given: object, name: str) -> list[Message]:
    """Returns the messages as plain dicts. An SDK's own message objects serve too.

    Args:
        given: What the user gave as a chat.
        name: The argument's name, for the error's message.
    """
    listed: Sequence[Any] = given if isinstance(given, list | tuple) else [None]
    messages = [each.model_dump(exclude_none=True) if hasattr(each, "model_dump") else each for each in listed]
    if not messages or not all(isinstance(each, Mapping) and "role" in each for each in messages):
        raise ConfigError(f'{name} must be text, or chat messages such as [{{"role": "user", "content": "Hello"}}].')
    return [dict(each) for each in messages]


def task_in(task: object) -> str:
    """Returns the task's text. Of a chat, that is the user's last message.

    Args:
        task: A text or a chat.
    """
    if not isinstance(task, str):
        messages = checked_chat(task, "task")
        task = text_of(messages[_last_of_the_user(messages)])
    if not task.strip():
        raise ConfigError("task must be the task's text, and is empty.")
    return task


def with_memory(messages: Sequence[Message], memory: str) -> list[Message]:
    """Returns a copy of the chat, with the memory in front of the user's last message.

    Args:
        messages: The chat.
        memory: The memory's text, which may be empty.
    """
    chat, place = [dict(each) for each in messages], _last_of_the_user(messages)
    content = chat[place]["content"]
    if memory:
        chat[place]["content"] = (
            memory + content if isinstance(content, str) else [{"type": "text", "text": memory}, *content]
        )
    return chat


def steps_in(answer: object) -> tuple[Step, ...]:
    """Returns a step for each reply of the assistant. Messages before its first reply are left out.

    Args:
        answer: One reply as text, or a chat.
    """
    if isinstance(answer, str):
        return (Step(str(answer), str(answer), "", trace=getattr(answer, "trace", "")),)
    turns: list[tuple[str, list[str]]] = []
    for message in checked_chat(answer, "answer"):
        if message["role"] == "assistant":
            turns.append((text_of(message), []))
        elif turns and message["role"] != "system":
            turns[-1][1].append(text_of(message))
    if not turns:
        raise ConfigError("answer has no message of the assistant. Add its reply.")
    return tuple(Step(said, said, "\n\n".join(heard)) for said, heard in turns)


def text_of(message: Mapping[str, Any]) -> str:
    """Returns a message's text and tool calls as one text.

    Args:
        message: A message in OpenAI's form or in Anthropic's.
    """
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    calls = [each.get("function", each) for each in message.get("tool_calls") or ()]
    written = [*map(_text_of_part, parts), *(_call(each.get("name"), each.get("arguments")) for each in calls)]
    return "\n".join(filter(None, written))


def _text_of_part(part: Any) -> str:
    if not isinstance(part, Mapping):
        return "" if part is None else str(part)
    if part.get("type") == "tool_use":
        return _call(part.get("name"), part.get("input"))
    return text_of(part) if part.get("type") == "tool_result" else str(part.get("text") or "")


def _call(name: object, arguments: object) -> str:
    return f"{name}({arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)})"


def _last_of_the_user(messages: Sequence[Message]) -> int:
    places = [place for place, message in enumerate(messages) if message["role"] == "user"]
    if not places:
        raise ConfigError("task has no message of the user. Add one.")
    return places[-1]
