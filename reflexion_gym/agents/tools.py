"""An agent that plays by its model's native tool calling."""

from __future__ import annotations

from typing import Any

from reflexion_gym.agents.chat import reply_in, step_messages, with_gap
from reflexion_gym.agents.sampling import temperature_for
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.roles import Message
from reflexion_gym.core.usage import Completion, Reply
from reflexion_gym.models.fitting import complete_within_context
from reflexion_gym.models.messages import assistant_message, with_reasoning
from reflexion_gym.models.model import ModelLike, as_model

_NOT_RUN = "This call was not carried out. Make one call at a time."


class ToolAgent:
    """Offers the env's `tool_schemas` to its model, and sends each call to the env as an action.

    It owns its loop, so use it in `evaluate` or with `play(env, agent)`. If the chat outgrows the model's context,
    the oldest steps are left out.
    """

    prompt = "Act by calling the tools, one call in each turn. A call takes the place of any `Action:` line."

    def __init__(self, model: ModelLike | None) -> None:
        self.model = as_model(model, "The tools agent")

    def play(self, attempt: Any) -> None:
        if not attempt.tool_schemas:
            raise ConfigError("The tools agent needs an env with tool_schemas. Give the env some, or use react.")
        instructions = f"{attempt.info.get('instructions', '')}\n\n{self.prompt}".strip()
        task, steps, omitted = attempt.observation, list[list[Message]](), 0

        def messages_without(omit: int) -> list[Message]:
            messages = [{"role": "system", "content": instructions}, {"role": "user", "content": with_gap(task, omit)}]
            return messages + [message for step in steps[omit:] for message in step]

        while not attempt.done:
            sampling = {"tools": attempt.tool_schemas, "temperature": temperature_for(attempt.info)}
            completion, omitted = complete_within_context(
                self.model, messages_without, len(steps) - 1, omitted, **sampling
            )
            trace = completion.text if completion.tool_calls else ""
            observation = attempt.act(Reply(reply_in(completion), trace=trace, cut_off=completion.cut_off))
            steps.append(_exchange(completion, observation))


def _exchange(completion: Completion, observation: str) -> list[Message]:
    calls = completion.tool_calls
    if not calls:
        said, heard = step_messages(completion.text, observation)
        return [with_reasoning(said, completion), heard]
    answers = [
        {"role": "tool", "tool_call_id": call.id, "content": _NOT_RUN if position else observation}
        for position, call in enumerate(calls)
    ]
    return [with_reasoning(assistant_message(completion.text, calls), completion), *answers]
