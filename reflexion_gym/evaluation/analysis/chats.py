"""An agent's side of a trial as chats."""

from __future__ import annotations

from reflexion_gym.core.roles import Message
from reflexion_gym.evaluation.records.migrations import built_in_agents_chat
from reflexion_gym.evaluation.records.records import RunTrial
from reflexion_gym.models.messages import assistant_message
from reflexion_gym.replies.replies import own_reasoning

Chat = list[Message]


def recorded_chats(trial: RunTrial, agent: str, *, keep_memory: bool) -> list[Chat]:
    """Each chat that the agent had with a `Model`. There are none if its memory cannot be found to take it out."""
    if trial.calls is None:
        chat = built_in_agents_chat(trial, agent, trial.memory if keep_memory else "")
        return [chat] if chat else []
    calls = [call for call in trial.calls if call.role == "agent"]
    chats = [
        [*call.messages, assistant_message(own_reasoning(call.reply), call.tool_calls)]
        for position, call in enumerate(calls)
        if not any(_continues(later.messages, call.messages) for later in calls[position + 1 :])
    ]
    if keep_memory or not (memory := trial.memory.strip()):
        return chats
    stripped = [[_without(memory, message) for message in chat] for chat in chats]
    return stripped if all(new != old for new, old in zip(stripped, chats, strict=True)) else []


def observed_chat(trial: RunTrial, *, keep_memory: bool) -> Chat:
    """What the agent was shown and what it did, for where its own messages are not at hand."""
    chat = [{"role": "system", "content": trial.instructions}] if trial.instructions else []
    chat.append({"role": "user", "content": (trial.memory if keep_memory else "") + trial.observation})
    for step in trial.steps:
        chat.append({"role": "assistant", "content": step.action})
        chat.append({"role": "user", "content": f"Observation: {step.observation}"})
    return chat[:-1]


def _continues(later: tuple[Message, ...], earlier: tuple[Message, ...]) -> bool:
    return later[: len(earlier)] == earlier and any(each["role"] == "assistant" for each in later[len(earlier) :])


def _without(memory: str, message: Message) -> Message:
    if not isinstance(text := message.get("content"), str):
        return message
    return {**message, "content": text.replace(f"{memory}\n\n", "").replace(memory, "")}
