"""ReAct (Yao et al., 2023): think, act, observe, repeat."""

from __future__ import annotations

from reflexion_gym.agents.sampling import temperature_for
from reflexion_gym.core.replies import labelled_action, own_turn
from reflexion_gym.core.roles import Info, Message
from reflexion_gym.core.usage import Reply
from reflexion_gym.models.fitting import complete_within_context
from reflexion_gym.models.model import ModelLike, as_model

_WITHOUT_INSTRUCTIONS = """\
You are solving a task step by step. Each turn, reply with exactly two lines and then stop:
Thought: one short sentence
Action: one command"""
# Worked examples show whole episodes, and without this a model may write one too, inventing its observations.
_FIRST_TURN = "\n\nReply with your first Thought and Action only, then stop and wait for the observation."


class ReActAgent:
    """Plays any env by its `info["instructions"]`, as one chat per episode.

    Each prompt extends the one before, so servers can cache it. If the chat outgrows the model's context,
    the oldest steps are left out; the task and the memory never are.
    """

    prompt = _WITHOUT_INSTRUCTIONS + _FIRST_TURN

    def __init__(self, model: ModelLike | None) -> None:
        self.model = as_model(model, "The react agent")
        self._opening: list[Message] = []
        self._steps: list[tuple[str, str]] = []
        self._last_reply = ""
        self._omitted = 0

    def __call__(self, observation: str, info: Info) -> str:
        if info.get("step") == 0 or not self._opening:
            self._opening = [
                {"role": "system", "content": info.get("instructions") or _WITHOUT_INSTRUCTIONS},
                {"role": "user", "content": observation + _FIRST_TURN},
            ]
            self._steps, self._omitted, steps = [], 0, []
        else:
            steps = [*self._steps, (self._last_reply, observation)]
        completion, self._omitted = complete_within_context(
            lambda omit: self.model(self._messages(steps, omit), temperature=temperature_for(info)),
            len(steps) - 1,  # Without the latest step the model would not know what it is answering.
            self._omitted,
        )
        # Kept only now, so that a call that raised can simply be made again.
        self._steps, self._last_reply = steps, own_turn(completion.text)
        command = None if "command" in info else labelled_action(self._last_reply)
        # An env that reports no command does not pick one out of a reply either.
        return self._last_reply if command is None else Reply(command, trace=self._last_reply)

    def _messages(self, steps: list[tuple[str, str]], omit: int) -> list[Message]:
        system, task = self._opening
        if omit:
            task = {**task, "content": f"{task['content']}\n\n(Your first {omit} steps are not shown.)"}
        messages = [system, task]
        for reply, observation in steps[omit:]:
            messages.append({"role": "assistant", "content": reply or "(no reply)"})
            messages.append({"role": "user", "content": f"Observation: {observation}"})
        return messages
